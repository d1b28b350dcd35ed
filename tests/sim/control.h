// What tests may call in libcuda.so.1 beyond what Convoy uses, as X(our name, symbol, parameters).
#pragma once

#include "device/gpu/api.h"

enum { TEST_CAPTURE_GLOBAL = 0 };

// The real driver has these too.
// clang-format off
#define TEST_DRIVER_FUNCTIONS(X) \
    X(begin_capture, cuStreamBeginCapture_v2, (cv_gpu_stream, cv_gpu_capture_mode)) \
    X(end_capture, cuStreamEndCapture, (cv_gpu_stream, cv_gpu_graph *))

// Only the simulator has these. `inject` makes one call give `result`: the one after `skipped` more calls of that
// symbol, or with a null symbol of any. `failure_is_pending` tells whether that is still to come. `calls` counts a
// symbol's calls so far, and `objects` the allocations, events, modules and graphs that exist.
#define TEST_SIMULATOR_FUNCTIONS(X) \
    X(inject, sim_control_inject, (const char *symbol, int skipped, cv_gpu_result result)) \
    X(failure_is_pending, sim_control_failure_is_pending, (void)) \
    X(calls, sim_control_calls, (const char *symbol)) \
    X(objects, sim_control_objects, (void))
// clang-format on
