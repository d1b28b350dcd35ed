// The run-time compilers, and their binaries on disk.
#pragma once

#include "device/device.h"
#include "device/gpu/api.h"

#include <limits.h>

typedef struct cv_compiler {
    // Gives the binary, to be freed, of a text that may include the embedded files.
    convoy_status (*compile)(const struct cv_compiler *compiler, const char *name, const char *text, void **binary,
                             size_t *size);
    char architecture_option[48];
    cv_hash identity;                        // its version and options
    cv_compiler_functions call;              // NVRTC's, which also runs in this process
    char file[PATH_MAX], builtins[PATH_MAX]; // for workers
} cv_compiler;

// Finds the newest compiler that builds for the target and is no newer than version `newest_major` of CUDA or ROCm.
convoy_status cv_compiler_open(const cv_target *target, int newest_major, cv_compiler *compiler);
convoy_status cv_nvrtc_open(const cv_target *target, int newest_major, cv_compiler *compiler);
convoy_status cv_hiprtc_open(const cv_target *target, int newest_major, cv_compiler *compiler);

// Gives a kernel's binary, to be freed: from the disk cache, or else compiled and put there.
convoy_status cv_compiler_build(const cv_compiler *compiler, const cv_kernel_source *source, void **binary,
                                size_t *size);
