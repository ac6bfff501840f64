#!/usr/bin/env bash
# Usage: scripts/dist.sh FOLDER VERSION OS/ARCH...
# Builds a static archive for each platform, and a file of their checksums.
set -euo pipefail

out=$1 version=$2
shift 2
if [[ ! $version =~ ^[A-Za-z0-9][A-Za-z0-9.+_-]*$ ]]; then
  echo "dist.sh: '$version' cannot be a version; run make dist VERSION=v1.2.3" >&2
  exit 2
fi
mkdir -p "$out"
out=$(cd "$out" && pwd)
cd "$(dirname "$0")/.."
# Go would find it too, unless GOFLAGS has -buildvcs=false.
commit=$(git rev-parse HEAD)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# build OS/ARCH FILE
build() {
  CGO_ENABLED=0 GOOS=${1%/*} GOARCH=${1#*/} go build -trimpath \
    -ldflags "-s -w -X main.version=$version -X main.commit=$commit" -o "$2" ./cmd/cdcrelay
}

build "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" "$stage/cdcrelay"
mkdir "$stage/completions"
"$stage/cdcrelay" completion bash >"$stage/completions/cdcrelay.bash"
"$stage/cdcrelay" completion zsh >"$stage/completions/_cdcrelay"
"$stage/cdcrelay" completion fish >"$stage/completions/cdcrelay.fish"

archives=()
for platform in "$@"; do
  name=cdcrelay_${version}_${platform/\//_}
  build "$platform" "$stage/$name/cdcrelay"
  cp -R CHANGELOG.md LICENSE docs deploy/systemd "$stage/completions" "$stage/$name"
  # Without these, root would unpack files that the builder's user id owns.
  tar --owner=0 --group=0 --numeric-owner -czf "$out/$name.tar.gz" -C "$stage" "$name"
  archives+=("$name.tar.gz")
done

cd "$out"
shasum -a 256 "${archives[@]}" | tee "cdcrelay_${version}_checksums.txt"
