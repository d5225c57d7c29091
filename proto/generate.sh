#!/bin/sh
# Lints the .proto files and regenerates the Go code beside them.
# A tool that is missing from $GOBIN (default .ci/cache/bin) is installed there.
set -eu

cd "$(dirname "$0")"
GOBIN=${GOBIN:-$(dirname "$PWD")/.ci/cache/bin}
PATH=$GOBIN:$PATH
export GOBIN PATH

# The generated files name the plugins' versions, so another version counts as missing.
need() {
	package=$1 version=$2
	case $("$GOBIN/${package##*/}" --version 2>/dev/null) in
	*"$version") ;;
	*) go install "$package@v$version" ;;
	esac
}

command -v buf >/dev/null || need github.com/bufbuild/buf/cmd/buf 1.75.0
need google.golang.org/protobuf/cmd/protoc-gen-go 1.36.12
need google.golang.org/grpc/cmd/protoc-gen-go-grpc 1.6.2

buf lint
buf format --diff --exit-code
buf generate
