#!/bin/sh
# Checks this machine's accelerators with the binaries beside this script, which
# `make gpu-bundle` builds. Logs go to the directory given, or to $OUT, or to a
# new temporary one. The time limits add up to less than eight minutes.
set -u
here=$(cd "$(dirname "$0")" && pwd)
logs=${1:-${OUT:-$(mktemp -d)}}
mkdir -p "$logs" && cd "$logs" || exit 1

# Without this, the tests would pass on the host alone.
export SLUICE_REQUIRE_DEVICE=1
failed=

# step NAME SECONDS COMMAND...
step() {
	name=$1 seconds=$2
	shift 2
	echo "== $name"
	timeout -k 5 "$seconds" "$@" >"$name.log" 2>&1 || failed="$failed $name"
	grep -vE '^ *(=== |--- PASS|.*\[rapid\] OK)' "$name.log" | tail -n 40
}

step devices 10 "$here/sluice" devices
step smoke 65 "$here/sluice" smoke --timeout 60s
step bench 25 "$here/sluice" bench
step soak 25 "$here/sluice" soak --duration 10s
step conformance 130 "$here/conformance.test" -test.v -test.timeout 125s -test.run '^TestConformance'
step memory 190 "$here/memory.test" -test.v -test.timeout 185s -rapid.checks 25
step ops 25 "$here/ops.test" -test.v -test.timeout 20s

echo "logs are in $logs"
if [ -n "$failed" ]; then
	echo "FAILED:$failed"
	exit 1
fi
echo "all passed"
