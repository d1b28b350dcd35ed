#include "device/gpu/driver.h"

#include "base/numbers.h"
#include "device/gpu/library.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

cv_driver_functions cv_driver;

static const cv_symbol symbols[] = {
#define REQUIRED(name, symbol, parameters) {#symbol, offsetof(cv_driver_functions, name), false},
#define OPTIONAL(name, symbol, parameters) {#symbol, offsetof(cv_driver_functions, name), true},
    CV_DRIVER_FUNCTIONS(REQUIRED) CV_OPTIONAL_DRIVER_FUNCTIONS(OPTIONAL)};

// The outcome of the one attempt to open the driver.
static bool opened, sees_gpu, forked;
static cv_text trouble;

static const char *describe(cv_gpu_result result) {
    const char *text = NULL;
    return cv_driver.error_string(result, &text) == CV_GPU_SUCCESS && text ? text : "unknown error";
}

static void note_fork(void) { forked = true; }

static void open_once(void) {
    cv_text_append(&trouble, "no NVIDIA driver was found: install version 525 or later, and start a container with "
                             "--gpus all. Tried:");
    if (!cv_library_open("libcuda.so.1", symbols, CV_COUNT(symbols), &cv_driver, &trouble)) {
        sees_gpu = access("/dev/nvidiactl", F_OK) == 0;
        return;
    }
    trouble.length = 0;
    cv_gpu_result result = cv_driver.initialize(0);
    opened = result == CV_GPU_SUCCESS;
    sees_gpu = result != CV_GPU_NO_DEVICE && result != CV_GPU_STUB_LIBRARY;
    if (opened)
        pthread_atfork(NULL, NULL, note_fork);
    else if (result == CV_GPU_NO_DEVICE)
        cv_text_append(&trouble, "the NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES");
    else if (result == CV_GPU_STUB_LIBRARY)
        cv_text_append(&trouble, "libcuda.so.1 is the CUDA toolkit's stub: take its folder off LD_LIBRARY_PATH");
    else
        cv_text_append(&trouble,
                       "the NVIDIA driver did not start (error %d: %s): check that nvidia-smi works, and restart the "
                       "machine if the driver was updated",
                       result, describe(result));
}

bool cv_driver_sees_gpu(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_once);
    return sees_gpu;
}

convoy_status cv_driver_open(void) {
    if (cv_driver_sees_gpu() && opened) return cv_driver_check_process();
    CV_TRY(cv_text_status(&trouble));
    return CV_FAIL(CONVOY_ERROR_NO_DEVICE, "%s", trouble.data);
}

convoy_status cv_driver_check_process(void) {
    if (!forked) return CONVOY_OK;
    return CV_FAIL(CONVOY_ERROR_NO_DEVICE, "a GPU cannot be used after a fork from a process that had opened one: "
                                           "fork first, or start a new program (\"spawn\" in Python)");
}

static bool is_fatal(cv_gpu_result result) {
#define X(name, value, cuda_name) result == (value) ||
    return CV_GPU_FATAL_RESULTS(X) false;
#undef X
}

convoy_status cv_driver_status(cv_gpu_result result, const char *doing) {
    if (result == CV_GPU_SUCCESS) return CONVOY_OK;
    if (is_fatal(result))
        return CV_FAIL(CONVOY_ERROR_DEVICE_LOST,
                       "the GPU is lost until this process restarts (error %d: %s; seen while trying to %s)", result,
                       describe(result), doing);
    return CV_FAIL(result == CV_GPU_OUT_OF_MEMORY ? CONVOY_ERROR_OUT_OF_MEMORY : CONVOY_ERROR_DEVICE,
                   "the GPU driver could not %s (error %d: %s)", doing, result, describe(result));
}

static cv_gpu_result enter(cv_gpu_context context, cv_driver_scope *scope) {
    *scope = (cv_driver_scope){.context = context, .capture_mode = CV_GPU_CAPTURE_RELAXED};
    cv_gpu_result result = cv_driver.context_get(&scope->before);
    if (result == CV_GPU_SUCCESS && scope->before != context) result = cv_driver.context_set(context);
    if (result == CV_GPU_SUCCESS) cv_driver.exchange_capture_mode(&scope->capture_mode);
    return result;
}

convoy_status cv_driver_enter(cv_gpu_context context, cv_driver_scope *scope) {
    CV_TRY(cv_driver_check_process());
    return cv_driver_status(enter(context, scope), "make its context current");
}

void cv_driver_leave(cv_driver_scope *scope) {
    cv_driver.exchange_capture_mode(&scope->capture_mode);
    if (scope->before != scope->context) cv_driver.context_set(scope->before);
}

void cv_driver_release(cv_gpu_context context, cv_gpu_result (*destroy)(void *), void *handle) {
    cv_driver_scope scope;
    if (!handle || forked || enter(context, &scope) != CV_GPU_SUCCESS) return;
    destroy(handle);
    cv_driver_leave(&scope);
}
