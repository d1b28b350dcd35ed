#!/usr/bin/env bash
# Usage: fuzz.sh NAME [LIBFUZZER_OPTION...]. Builds tests/fuzz/fuzz_NAME.c under ASan and UBSan and runs it, on the
# seeds that tests/fuzz/seed_NAME.py writes, if there is one. The corpus and any findings stay in build/fuzz.
set -euo pipefail
build=build/fuzz corpus=build/fuzz/corpus/$1
cmake -S . -B $build --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_C_COMPILER=clang \
    -DCONVOY_TESTS=ON -DCONVOY_SANITIZE=address,undefined,fuzzer-no-link -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_FLAGS_DEBUG='-O1 -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION'
cmake --build $build --parallel "$(nproc)" --target "fuzz_$1"
mkdir -p "$corpus"
if [[ -e tests/fuzz/seed_$1.py ]]; then
    cmake -S . -B build --log-level=WARNING -DCONVOY_TESTS=ON
    cmake --build build --parallel "$(nproc)" --target convoy_python # the seeds are the Python tests' models
    python3 "tests/fuzz/seed_$1.py" "$corpus"
fi
"$build/tests/fuzz_$1" "$corpus" -artifact_prefix=$build/ -verbosity=0 -print_funcs=0 -timeout=60 -print_final_stats=1 \
    "${@:2}" 2>&1 |
    sed '/^###### Recommended dictionary/,/^###### End/d'
