#!/usr/bin/env bash
# Packs the binaries, the C headers and the manual into a tarball in the directory
# given, and prints its path.
set -euo pipefail
mkdir -p "$1"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

export CGO_ENABLED=1
arch=$(go env GOARCH)
if [[ $arch != "$(go env GOHOSTARCH)" ]]; then
	case $arch in
	arm64) triplet=aarch64-linux-gnu ;;
	amd64) triplet=x86_64-linux-gnu ;;
	*) echo "sluice runs on amd64 and arm64, not on $arch" >&2 && exit 1 ;;
	esac
	export CC=${CC:-$triplet-gcc} CXX=${CXX:-$triplet-g++}
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
stage=$work/stage
mkdir -p "$stage"/{bin,include,licenses}
go build -trimpath -buildvcs=auto -o "$stage/bin/" ./cmd/sluice ./cmd/opgen
go build -trimpath -buildvcs=auto -tags fake -o "$stage/bin/sluice-fake" ./cmd/sluice
cp customdevice/sluice_plugin.h memory/hook/sluice_{hook.h,xdnn.hpp} "$stage/include"
cp -r README.md docs "$stage"

# The binaries hold other people's code, whose terms travel with it.
go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/sluice ./cmd/opgen | sort -u |
	while read -r module dir; do
		find "$dir" -maxdepth 1 \( -name 'LICENSE*' -o -name 'NOTICE*' \) -exec install -D -m 644 -t "$stage/licenses/$module" {} +
	done

version=$(go version -m "$stage/bin/sluice" | awk '$1 == "mod" { gsub(/[()]/, ""); print $3 }')
name=sluice-$version-linux-$arch
mv "$stage" "$work/$name"
tar -C "$work" --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"
echo "$out/$name.tar.gz"
