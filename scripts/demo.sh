#!/usr/bin/env bash
# Usage: demo.sh BUILD_FOLDER DEVICE. Classifies a photo with a trained ResNet-50.
set -euo pipefail
source scripts/setup.sh
set_up demo
make BUILD="$1"

model=$1/demo/resnet50.onnx labels=$1/demo/labels.txt photo=$1/demo/cat.png
if [[ ! -e $model ]]; then
    echo "Downloading microsoft/resnet-50 (100 MB) from Hugging Face, and writing it as $model"
    python scripts/pretrained.py microsoft/resnet-50 "$model" --labels "$labels"
fi
cp .venv/lib/python3*/site-packages/skimage/data/chelsea.png "$photo"

command=("$1/convoy" run "$model" --device "$2" --input "$photo" --labels "$labels"
    --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225)
printf '\n%s\n' "${command[*]}"
"${command[@]}"
