// The process's GPU driver, and calls into it.
#pragma once

#include "base/status.h"
#include "device/gpu/api.h"

extern cv_driver_functions cv_driver; // filled once cv_driver_open has succeeded

convoy_status cv_driver_open(void);
// Whether the machine offers this process a GPU, usable or not.
bool cv_driver_sees_gpu(void);
// Fails in the child of a process that had opened the driver.
convoy_status cv_driver_check_process(void);

// Turns a driver's result into a status. `doing` completes "the GPU driver could not".
convoy_status cv_driver_status(cv_gpu_result result, const char *doing);

// What a thread had before it entered a context.
typedef struct cv_driver_scope {
    cv_gpu_context context, before;
    cv_gpu_capture_mode capture_mode;
} cv_driver_scope;

// Makes a context current, and relaxes the thread's capture mode: in the default mode an allocation, a query or a wait
// would spoil a capture that any other thread has begun.
convoy_status cv_driver_enter(cv_gpu_context context, cv_driver_scope *scope);
void cv_driver_leave(cv_driver_scope *scope);

// Makes one driver call inside a context, and gives its status.
#define CV_DRIVER_CALL(context, doing, call)                                                                           \
    __extension__({                                                                                                    \
        cv_driver_scope call_scope;                                                                                    \
        convoy_status call_status = cv_driver_enter(context, &call_scope);                                             \
        if (call_status == CONVOY_OK) {                                                                                \
            call_status = cv_driver_status(call, doing);                                                               \
            cv_driver_leave(&call_scope);                                                                              \
        }                                                                                                              \
        call_status;                                                                                                   \
    })

// Destroys a handle. It reports nothing, so that cleaning up after a failure keeps that failure's message.
void cv_driver_release(cv_gpu_context context, cv_gpu_result (*destroy)(void *), void *handle);
