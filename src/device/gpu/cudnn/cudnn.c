// Loads cuDNN, and runs its plans.
#include "device/gpu/cudnn/cudnn.h"

#include "base/numbers.h"
#include "device/gpu/library.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAJOR = 9, VERSIONS_PER_MAJOR = 10000 };

cv_cudnn_functions cv_cudnn;

static const cv_symbol symbols[] = {
#define X(name, symbol, result, parameters) {#symbol, offsetof(cv_cudnn_functions, name), false},
    CV_CUDNN_FUNCTIONS(X)
#undef X
};

// The outcome of the one attempt to open it.
static int opened_version;
static cv_text tried;

// The loader gives a library of this name that the process already has, wherever that came from, before it searches.
static void open_once(void) {
    const char *named = getenv("CONVOY_CUDNN"), *path = named && *named ? named : "libcudnn.so.9";
    if (!cv_library_open(path, symbols, CV_COUNT(symbols), &cv_cudnn, &tried)) return;
    size_t version = cv_cudnn.version();
    if (version / VERSIONS_PER_MAJOR == MAJOR)
        opened_version = (int)version;
    else
        cv_text_append(&tried, "\n  %s: its version is %zu", path, version);
}

convoy_status cv_cudnn_open(int *version) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_once);
    *version = opened_version;
    if (opened_version) return CONVOY_OK;
    return CV_FAIL(
        CONVOY_ERROR_UNSUPPORTED,
        "cuDNN 9 was not found: put it on the loader's path, or set CONVOY_CUDNN to its libcudnn.so.9. Tried:%s",
        tried.data ? tried.data : "");
}

convoy_status cv_cudnn_status(cv_cudnn_result result, const char *format, ...) {
    if (result == CV_CUDNN_STATUS_SUCCESS) return CONVOY_OK;
    char doing[96], reason[512] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doing, sizeof doing, format, arguments);
    va_end(arguments);
    cv_cudnn.last_error(reason, sizeof reason);
    cv_error_set("cuDNN could not %s (error %d: %s) %s", doing, result, cv_cudnn.error_string(result), reason);
    cv_log(CONVOY_LOG_DEBUG, "%s", convoy_last_error());
    bool lacks_memory = result == CV_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                        result == CV_CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return lacks_memory ? CONVOY_ERROR_OUT_OF_MEMORY : CONVOY_ERROR_DEVICE;
}

static convoy_status handle_create(void **handle) { return cv_cudnn_status(cv_cudnn.handle_create(handle), "start"); }

static convoy_status handle_set_stream(void *handle, void *stream) {
    return cv_cudnn_status(cv_cudnn.set_stream(handle, stream), "use a stream");
}

static convoy_status execute(void *handle, void *plan, const cv_pointers *pointers) {
    cv_cudnn_descriptor pack;
    CV_TRY(cv_cudnn_status(cv_cudnn.create(CV_CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack), "list a call's pointers"));
    convoy_status status = cv_cudnn_describe_pointers(pack, pointers);
    if (status == CONVOY_OK) status = cv_cudnn_status(cv_cudnn.execute(handle, plan, pack), "run a convolution");
    cv_cudnn.destroy(pack);
    return status;
}

const cv_vendor_library cv_cudnn_library = {cv_cudnn_open, handle_create, handle_set_stream,
                                            cv_cudnn_plan, execute,       NULL};
