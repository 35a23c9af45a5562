#!/bin/sh
# Checks this machine's accelerator with the programs beside this script, which
# `make gpu-bundle` builds, and writes one report. Run it with -help for more.
exec "$(dirname "$0")/gpucheck" "$@"
