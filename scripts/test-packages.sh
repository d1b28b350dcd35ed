#!/usr/bin/env bash
# Usage: test-packages.sh BUILD_FOLDER [DEVICE]. Runs the tests that need PyTorch or Ray, or that build and install
# packages.
set -euo pipefail
source scripts/setup.sh
set_up packages
make BUILD="$1" test-programs
CONVOY_BUILD=$1 CONVOY_TEST_DEVICE=${2:-} CONVOY_TEST_PACKAGES=1 python -m pytest tests/python/test_{torch_*,ray,guides,packages}.py
