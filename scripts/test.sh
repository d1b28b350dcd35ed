#!/usr/bin/env bash
# Usage: test.sh BUILD_FOLDER [DEVICE]. Sets up, builds and runs all the tests.
set -euo pipefail
source scripts/setup.sh
set_up test
make BUILD="$1" test-programs
scripts/run-tests.sh "$@"
