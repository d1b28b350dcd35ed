// MIOpen, once it is loaded, and its descriptors.
#pragma once

#include "device/gpu/miopen/api.h"
#include "device/gpu/vendor_library.h"

extern cv_miopen_functions cv_miopen; // filled once cv_miopen_open has succeeded

// The version is 30300 for 3.3.0.
convoy_status cv_miopen_open(int *version);
// Turns a result into a status. `doing` completes "MIOpen could not".
convoy_status cv_miopen_status(cv_miopen_result result, const char *doing);

typedef struct cv_miopen_problem {
    cv_miopen_tensor tensors[CV_VENDOR_TENSORS];
    cv_miopen_window window;
} cv_miopen_problem;

// Gives CONVOY_ERROR_UNSUPPORTED, with the reason, for what MIOpen cannot do. Clear the problem after a failure too.
convoy_status cv_miopen_describe(const cv_vendor_conv *conv, cv_miopen_problem *problem);
void cv_miopen_clear(cv_miopen_problem *problem);
