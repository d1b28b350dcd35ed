#!/usr/bin/env bash
# Run from the project's root in an image's first stage. Installs Convoy under /opt/convoy.
set -euo pipefail
source scripts/setup.sh
install_packages "${build_packages[@]}"
cmake -S . -B build -DCMAKE_INSTALL_PREFIX=/opt/convoy
cmake --build build --parallel "$(nproc)"
cmake --install build --strip
