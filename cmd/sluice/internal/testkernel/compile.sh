#!/bin/sh
# Compiles kernels.cu to the PTX file $1, with the tools that .ci/run installs.
#
# A driver compiles PTX for any later card, but refuses PTX that is newer than
# itself. So the compiler is an old one, and the target is its oldest.
set -eu
: "${SLUICE_NVCC_ROOT:?set it to the directory that holds bin/nvcc, as .ci/run does}"
exec "$SLUICE_NVCC_ROOT/bin/nvcc" --ptx --gpu-architecture=compute_50 --Werror all-warnings -o "$1" kernels.cu
