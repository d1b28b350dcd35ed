#!/usr/bin/env bash
# Usage: bundle.sh BUILD_FOLDER. Gathers the command, the libraries and the test programs in BUILD_FOLDER/bundle, with
# the shared libraries that they need. A machine whose C library is no older runs them from there, as they are.
set -euo pipefail
shopt -s nullglob
bundle=$1/bundle
rm -rf "$bundle"
mkdir "$bundle"

programs=("$1/convoy")
for program in "$1"/tests/test_*; do
    [[ -f $program && -x $program ]] || continue
    programs+=("$program")
    name=${program##*/}
    printf 'add_test(%s ./%s)\nset_tests_properties(%s PROPERTIES SKIP_RETURN_CODE 77)\n' "$name" "$name" "$name"
done > "$bundle/CTestTestfile.cmake"

cp "${programs[@]}" "$1/libconvoy.so" "$1/libconvoy.a" "$bundle"
ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|stdc\+\+|gcc_s)\.so/ && !seen[$1]++ { print $3 }' |
    xargs -d '\n' cp -t "$bundle"
echo "Wrote $bundle ($(du -sh "$bundle" | cut -f1))"
