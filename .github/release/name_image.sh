#!/usr/bin/env bash
# name_image.sh VALUES IMAGE: makes the published image the default in the chart's values file.
set -euo pipefail
values=$1 image=$2
edited=$(sed -e "s|^  repository: podsluice\$|  repository: $image|" \
  -e 's|^  # No image is published\..*|  # The image that was published with this chart.|' "$values")
echo "$edited" > "$values"
