#!/usr/bin/env bash
# Usage: test-exports.sh BUILD_FOLDER [DEVICE]. Exports networks from PyTorch and holds Convoy to ONNX Runtime on them.
set -euo pipefail
source scripts/setup.sh
set_up exports
make BUILD="$1"
export CONVOY_BUILD=$1 CONVOY_TEST_MODELS=$1/exports CONVOY_TEST_DEVICE=${2:-}
python -m bench.exports "$CONVOY_TEST_MODELS"
if [[ -z ${CONVOY_TEST_DATA:-} ]]; then # scikit-image ships the same public photos
    export CONVOY_TEST_DATA=$CONVOY_TEST_MODELS
    ln -sfnr .venv/lib/python3*/site-packages/skimage/data "$CONVOY_TEST_DATA/photos"
fi
python -m pytest tests/python/test_models.py -k extra_model
