// The run-time compiler, and its binaries on disk.
#pragma once

#include "device/device.h"
#include "device/gpu/api.h"

typedef struct cv_compiler {
    cv_compiler_functions call;
    char architecture_option[48];
    cv_hash identity; // its version and options
} cv_compiler;

// Finds the newest compiler that builds for an architecture such as 86 and is no newer than CUDA `newest_major`.
convoy_status cv_compiler_open(int architecture, int newest_major, cv_compiler *compiler);

// Gives a kernel's binary, to be freed: from the disk cache, or else compiled and put there.
convoy_status cv_compiler_build(const cv_compiler *compiler, const cv_kernel_source *source, void **binary);
