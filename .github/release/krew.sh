#!/usr/bin/env bash
# krew.sh FOLDER HOMEPAGE TAG: adds the Krew archive and manifest to the folder that holds the wheel.
set -euo pipefail
dist=$1 homepage=$2 tag=$3
archive=kubectl-podsluice-$tag.tar.gz
contents=$(mktemp -d)
trap 'rm -rf "$contents"' EXIT
cp "$dist"/podsluice-*.whl constraints.txt .github/release/kubectl-podsluice "$contents"
(cd "$contents" && tar -czf - -- *) > "$dist/$archive"
digest=$(sha256sum "$dist/$archive" | cut -d ' ' -f 1)

cat > "$dist/podsluice.yaml" <<MANIFEST
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: podsluice
spec:
  version: $tag
  homepage: $homepage
  shortDescription: See why paced pods wait, and release them
  description: |
    The command line of podsluice, which paces pod start-up with scheduling gates.
    It shows rollouts, explains and releases waiting pods, and tests policies.
  caveats: |
    It needs Python 3.11 to 3.14, and on a Mac, macOS 15 or later.
    Its first run downloads its dependencies with pip.
  platforms:
MANIFEST
for platform in linux/amd64 linux/arm64 darwin/arm64; do
  cat >> "$dist/podsluice.yaml" <<MANIFEST
    - selector:
        matchLabels: {os: ${platform%/*}, arch: ${platform#*/}}
      uri: $homepage/releases/download/$tag/$archive
      sha256: "$digest"
      bin: kubectl-podsluice
MANIFEST
done
