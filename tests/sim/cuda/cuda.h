// What the files of the stand-in for libcuda.so.1 share.
#pragma once

#include "device/gpu/api.h"
#include "device/target.h"
#include "sim/control.h"
#include "sim/sim.h"

#define DECLARE(name, symbol, parameters) SIM_EXPORT cv_gpu_result symbol parameters;
CV_DRIVER_FUNCTIONS(DECLARE)
CV_OPTIONAL_DRIVER_FUNCTIONS(DECLARE)
TEST_SIMULATOR_FUNCTIONS(DECLARE)

enum {
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_UNJOINED = 904,
    CAPTURE_ISOLATION = 905,
    CAPTURED_EVENT = 907,
};

// What a call needs. An UNSAFE one spoils captures unless its thread's mode is relaxed; a RELEASE cannot be made to
// fail.
enum { NOTHING = 0, CONTEXT = 1, UNSAFE = 2 | CONTEXT, RELEASE = 4 };

cv_gpu_result enter_call(const char *name, int needs);
void leave_call(const cv_gpu_result *unused);

// Starts every entry point, and holds sim_lock until it returns.
#define ENTER(needs)                                                                                                   \
    __attribute__((cleanup(leave_call))) const cv_gpu_result entered = enter_call(__func__, needs);                    \
    if (entered) return entered

#define REQUIRE(condition, result)                                                                                     \
    if (!(condition)) return result

cv_gpu_result fault_result(void);
cv_gpu_context current_context(void);
const cv_target *simulated_target(void);
size_t simulated_memory_bytes(void);
void count_objects(int change);

// Spoils the captures that an unsafe call of this thread conflicts with, and gives whether there were any.
bool spoil_captures(void);

// Queues work on a stream, or adds it to the stream's capture. It takes `staged`.
cv_gpu_result submit(cv_gpu_stream handle, const sim_work *work, bool early, void *staged);
// Queues a whole graph behind `*order`, which then moves to its end.
cv_gpu_result submit_graph(cv_gpu_stream handle, const sim_graph *graph, sim_position *order);
bool is_captured(cv_gpu_stream handle);
cv_gpu_result finish_stream(cv_gpu_stream handle);
