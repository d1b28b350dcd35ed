// The process's GPU drivers, and calls into them. A driver is named by its kind of device, CUDA or HIP.
#pragma once

#include "device/gpu/binding.h"

convoy_status cv_driver_open(convoy_device_kind kind, const cv_driver **driver);
// Whether the machine offers this process a GPU of that kind, usable or not.
bool cv_driver_sees_gpu(convoy_device_kind kind);
// Fails in the child of a process that had opened a driver.
convoy_status cv_driver_check_process(void);

const char *cv_driver_describe(const cv_driver *driver, cv_gpu_result result);
// Turns a driver's result into a status. `doing` completes "the GPU driver could not".
convoy_status cv_driver_status(const cv_driver *driver, cv_gpu_result result, const char *doing);
// Makes one driver call, such as `graph_create(&graph, 0)`, and gives its status.
#define CV_DRIVER_CALL(driver, doing, call) cv_driver_status(driver, (driver)->call, doing)

typedef struct cv_context {
    const cv_driver *driver;
    cv_gpu_context handle;
} cv_context;

// What a thread had before it entered a context.
typedef struct cv_driver_scope {
    cv_context context;
    cv_gpu_context before;
    cv_gpu_capture_mode capture_mode;
} cv_driver_scope;

// Makes a context current, and relaxes the thread's capture mode: in the default mode an allocation, a query or a wait
// would spoil a capture that any other thread has begun.
convoy_status cv_driver_enter(cv_context context, cv_driver_scope *scope);
void cv_driver_leave(cv_driver_scope *scope);

// Gives the status that `work` has inside a context.
#define CV_IN_CONTEXT(context, work)                                                                                   \
    __extension__({                                                                                                    \
        cv_driver_scope call_scope;                                                                                    \
        convoy_status call_status = cv_driver_enter(context, &call_scope);                                             \
        if (call_status == CONVOY_OK) {                                                                                \
            call_status = (work);                                                                                      \
            cv_driver_leave(&call_scope);                                                                              \
        }                                                                                                              \
        call_status;                                                                                                   \
    })

#define CV_CONTEXT_CALL(context, doing, call) CV_IN_CONTEXT(context, CV_DRIVER_CALL((context).driver, doing, call))

// Destroys a handle. It reports nothing, so that cleaning up after a failure keeps that failure's message.
void cv_driver_release(cv_context context, cv_gpu_result (*destroy)(void *), void *handle);
