// What tests may call in the simulator's driver beyond what Convoy uses, as X(our name, symbol, parameters).
#pragma once

#include "device/gpu/api.h"

enum { TEST_CAPTURE_GLOBAL = 0 };

// `inject` makes one call give `result`: the one after `skipped` more calls of that
// symbol, or with a null symbol of any. `failure_is_pending` tells whether that is still to come. `calls` counts a
// symbol's calls so far, and `objects` the allocations, events, modules and graphs that exist.
// clang-format off
#define TEST_SIMULATOR_FUNCTIONS(X) \
    X(inject, sim_control_inject, (const char *symbol, int skipped, cv_gpu_result result)) \
    X(failure_is_pending, sim_control_failure_is_pending, (void)) \
    X(calls, sim_control_calls, (const char *symbol)) \
    X(objects, sim_control_objects, (void))
// clang-format on
