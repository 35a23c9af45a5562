#!/usr/bin/env bash
# Installs the last commit as users do, from outside the checkout: with go install,
# from a tarball, and as a dependency of another module. Needs Debian's
# g++-aarch64-linux-gnu on amd64.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
module=github.com/sluice/sluice
commit=$(git -C "$repo" rev-parse HEAD)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
step() { echo "-- $* (at ${SECONDS}s)"; }

step "the tarball"
git clone -q "$repo" clone
git -C clone checkout -q -B main "$commit"
tar -xzf "$(clone/scripts/dist.sh "$work")"
sluice-*/bin/sluice --version | grep -v '(devel)'
sluice-*/bin/sluice smoke --device host | grep '^OK'
sluice-*/bin/sluice-fake smoke --device cuda:0 | grep '^OK'

step "the tarball for arm64"
GOARCH=arm64 clone/scripts/dist.sh arm64 | xargs tar -C arm64 -xzf
readelf -h arm64/sluice-*/bin/sluice | grep AArch64

# The module's address leads to the clone. Its copy goes in a cache of its own,
# which takes other modules from the usual one.
proxy=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$work/clone.insteadOf GIT_CONFIG_VALUE_0=https://$module
export GOPROXY=$proxy GOPRIVATE=$module GOMODCACHE=$work/modules GOFLAGS='-modcacherw -trimpath' GOBIN=$work/bin

step "go install"
go install "$module/cmd/sluice@$commit"
bin/sluice --version | grep -v '(devel)'
bin/sluice smoke --device host | grep '^OK'

step "another module"
cp -r clone/scripts/testdata/outside .
cd outside
go mod init example.com/outside
# It imports every public package, so that a file which vendoring drops is missed.
{
	echo 'package outside'
	sed -n "s|^\(.*\): package .*|import _ \"$module/\1\"|p" ../clone/api/go.txt | sed 's|/sluice/sluice"|/sluice"|'
} >all.go
go get "$module@$commit"
go mod tidy
go build ./...
go test -tags fake ./...

step "the same, vendored"
go mod vendor
export GOPROXY=off GOMODCACHE=$work/none
go test -count=1 -mod=vendor -tags fake ./...
# With -trimpath the build cache answers for the C files, and would hide a missing header.
GOFLAGS= go test -mod=vendor -tags fake ./...
step "all installs work"
