#include "base/numbers.h"
#include "device/gpu/hip/rocm.h"
#include "device/gpu/library.h"
#include "device/gpu/miopen/miopen.h"

#include <stdlib.h>

enum { OLDEST_MAJOR = 3 }; // ROCm 6.0's

cv_miopen_functions cv_miopen;

// clang-format off
static const cv_symbol symbols[] = {
#define AT(member, symbol) {#symbol, offsetof(cv_miopen_functions, member), false},
#define COMMON(name, symbol, result, parameters) AT(name, symbol)
#define FORWARD(name, symbol, result, parameters) AT(directions[CV_VENDOR_FORWARD].name, symbol)
#define DATA(name, symbol, result, parameters) AT(directions[CV_VENDOR_BACKWARD_DATA].name, symbol)
#define WEIGHTS(name, symbol, result, parameters) AT(directions[CV_VENDOR_BACKWARD_WEIGHTS].name, symbol)
    CV_MIOPEN_FUNCTIONS(COMMON)
    CV_MIOPEN_DIRECTION_FUNCTIONS(FORWARD, Forward)
    CV_MIOPEN_DIRECTION_FUNCTIONS(DATA, BackwardData)
    CV_MIOPEN_DIRECTION_FUNCTIONS(WEIGHTS, BackwardWeights)
};
// clang-format on

// The outcome of the one attempt to open it.
static int opened_version;
static cv_text tried;

static bool try_file(void *unused, const char *path) {
    (void)unused;
    if (!cv_library_open(path, symbols, CV_COUNT(symbols), &cv_miopen, &tried)) return false;
    size_t major = 0, minor = 0, patch = 0;
    cv_miopen.version(&major, &minor, &patch);
    if (major >= OLDEST_MAJOR)
        opened_version = (int)(major * 10000 + minor * 100 + patch);
    else
        cv_text_append(&tried, "\n  %s: its version is %zu.%zu", path, major, minor);
    return opened_version;
}

static void open_once(void) {
    const char *named = getenv("CONVOY_MIOPEN");
    if (named && *named)
        try_file(NULL, named);
    else
        cv_rocm_find("libMIOpen.so.1", try_file, NULL);
}

convoy_status cv_miopen_open(int *version) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_once);
    *version = opened_version;
    if (opened_version) return CONVOY_OK;
    return CV_FAIL(
        CONVOY_ERROR_UNSUPPORTED,
        "MIOpen was not found: install ROCm's miopen-hip, or set CONVOY_MIOPEN to its libMIOpen.so. Tried:%s",
        tried.data ? tried.data : "");
}

convoy_status cv_miopen_status(cv_miopen_result result, const char *doing) {
    if (result == CV_MIOPEN_SUCCESS) return CONVOY_OK;
    return CV_FAIL(result == CV_MIOPEN_ALLOCATION_FAILED ? CONVOY_ERROR_OUT_OF_MEMORY : CONVOY_ERROR_DEVICE,
                   "MIOpen could not %s (error %d: %s)", doing, result, cv_miopen.error_string(result));
}
