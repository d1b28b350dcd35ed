#!/usr/bin/env bash
# Usage: test-amd.sh BUILD_FOLDER [CHIP...]. Runs every kernel's cases on each kind of simulated AMD chip, or on those
# named. The folder must have been built with the tests.
set -euo pipefail
build=$1
shift
(($#)) || set -- gfx942 gfx1100 gfx1201 gfx1030 gfx90c
for chip; do
    for test in test_operators test_tensor_convs test_conv_properties; do
        echo "== $test on $chip"
        SIM_AMD_ARCHITECTURE=$chip tests/sim/run "$build" "$build/tests/$test"
    done
done
