#!/usr/bin/env bash
# Usage: test-hip-over-cuda.sh FOLDER MODEL [VERIFY_OPTION...]. On an NVIDIA card, runs the device suite and verifies a
# model through the HIP binding. FOLDER is a build with the tests or a bundle, and the loader must find libnvrtc.so.13.
set -euo pipefail
folder=$(realpath "$1")
libraries=$(find "$folder" -maxdepth 2 -name over_cuda)
export CONVOY_HIP=$libraries/libamdhip64.so.6 CONVOY_HIPRTC=$libraries/libhiprtc.so.6 CONVOY_TEST_DEVICE=hip:0
ctest --test-dir "$folder" --output-on-failure --no-tests=error --tests-regex '^test_device(_memory|_threads)?$'
"$folder/convoy" verify "${@:2}" --device hip:0
