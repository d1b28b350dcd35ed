#!/usr/bin/env bash
# Usage: wheel.sh FOLDER. Builds a wheel there that carries the shared libraries which the command needs, and on Debian
# or Ubuntu their licences. It needs the tools in requirements-wheel.txt on the PATH.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python -m pip wheel --quiet --no-deps --wheel-dir "$work/plain" .
auditwheel repair --wheel-dir "$work/repaired" "$work"/plain/*.whl 2> "$work/log" || { cat "$work/log" >&2 && exit 1; }
python -m wheel unpack --dest "$work/tree" "$work"/repaired/*.whl > /dev/null
tree=$(echo "$work"/tree/*)

if command -v dpkg-query > /dev/null; then
    licences=$(echo "$tree"/*.dist-info)/licenses
    # The copies have a hash in their names. protobuf-c and xxHash are compiled in.
    mapfile -t patterns < <(ls "$tree"/*.libs | sed -E 's|(.*)-[0-9a-f]{8}(\..*)|*/\1\2|')
    packages=$(dpkg-query --search "${patterns[@]}" | cut -d: -f1)
    for package in $packages libprotobuf-c-dev libxxhash-dev; do
        cp "/usr/share/doc/$package/copyright" "$licences/$package"
    done
fi
mkdir -p "$1"
python -m wheel pack --dest-dir "$1" "$tree"
