#!/usr/bin/env bash
# Usage: bundle.sh BUILD_FOLDER. Gathers the command, the libraries, the Python package and the test programs in
# BUILD_FOLDER/bundle, with the shared libraries that they need. A machine whose C library is no older runs them
# from there, as they are.
set -euo pipefail
bundle=$1/bundle
rm -rf "$bundle"
mkdir "$bundle"

programs=("$1/convoy" "$1/bench_layers" "$1/bench_loading" "$1/bench_calls")
# Only the unit tests: the simulator's own plant faults, which must never reach a real GPU.
for source in tests/unit/*.c; do
    name=$(basename "$source" .c)
    [[ $name != test_operator_manual ]] || continue # it reads the manual from where it was built
    programs+=("$1/tests/$name")
    printf 'add_test(%s ./%s)\nset_tests_properties(%s PROPERTIES SKIP_RETURN_CODE 77)\n' "$name" "$name" "$name"
done > "$bundle/CTestTestfile.cmake"

cp "${programs[@]}" "$1/libconvoy.so" "$1/libconvoy.a" "$bundle"
if [[ -d $1/sim/over_cuda ]]; then cp -r "$1/sim/over_cuda" "$bundle"; fi # off the loader's path; see docs/amd.md
mkdir "$bundle/python"
rm -rf "$1/python/convoy/__pycache__"
cp -rL "$1/python/convoy" "$bundle/python"
ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|z|pthread|resolv|stdc\+\+|gcc_s)\.so/ && !seen[$1]++ { print $3 }' |
    xargs -d '\n' cp -t "$bundle"
echo "Wrote $bundle ($(du -sh "$bundle" | cut -f1))"
