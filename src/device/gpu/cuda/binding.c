// NVIDIA's driver.
#include "base/numbers.h"
#include "device/gpu/driver.h"
#include "device/gpu/library.h"
#include "device/gpu/vendor_library.h"

#include <unistd.h>

enum { VERSIONS_PER_MAJOR = 1000 }; // 12030 is CUDA 12.3

static const cv_symbol symbols[] = {
#define REQUIRED(name, symbol, parameters) {#symbol, offsetof(cv_driver, name), false},
#define OPTIONAL(name, symbol, parameters) {#symbol, offsetof(cv_driver, name), true},
    CV_DRIVER_FUNCTIONS(REQUIRED) CV_OPTIONAL_DRIVER_FUNCTIONS(OPTIONAL)};

static cv_driver_state open_driver(cv_driver *driver, cv_text *trouble) {
    cv_text_append(trouble, "no NVIDIA driver was found: install version 525 or later, and start a container with "
                            "--gpus all. Tried:");
    if (!cv_library_open("libcuda.so.1", symbols, CV_COUNT(symbols), driver, trouble))
        return access("/dev/nvidiactl", F_OK) == 0 ? CV_DRIVER_UNUSABLE : CV_DRIVER_NO_GPU;
    trouble->length = 0;
    cv_gpu_result result = driver->initialize(0);
    if (result == CV_GPU_SUCCESS) return CV_DRIVER_READY;
    if (result == CV_GPU_NO_DEVICE)
        cv_text_append(trouble, "the NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES");
    else if (result == CV_GPU_STUB_LIBRARY)
        cv_text_append(trouble, "libcuda.so.1 is the CUDA toolkit's stub: take its folder off LD_LIBRARY_PATH");
    else
        cv_text_append(trouble,
                       "the NVIDIA driver did not start (error %d: %s): check that nvidia-smi works, and restart the "
                       "machine if the driver was updated",
                       result, cv_driver_describe(driver, result));
    return result == CV_GPU_NO_DEVICE || result == CV_GPU_STUB_LIBRARY ? CV_DRIVER_NO_GPU : CV_DRIVER_UNUSABLE;
}

static convoy_status describe(const cv_driver *driver, int handle, int version, cv_gpu_traits *traits) {
    *traits = (cv_gpu_traits){.driver_major = version / VERSIONS_PER_MAJOR, .clock_nanoseconds = 1};
    cv_target *target = &traits->target;
    int major, minor, cache_bytes;
    const struct {
        cv_gpu_device_attribute attribute;
        int *value;
    } wanted[] = {
        {CV_GPU_ARCHITECTURE_MAJOR, &major},
        {CV_GPU_ARCHITECTURE_MINOR, &minor},
        {CV_GPU_CACHE_BYTES, &cache_bytes},
        {CV_GPU_PROCESSORS, &target->processors},
        {CV_GPU_WARP_SIZE, &target->warp_size},
        {CV_GPU_THREADS_PER_PROCESSOR, &target->threads_per_processor},
        {CV_GPU_REGISTERS_PER_PROCESSOR, &target->registers_per_processor},
        {CV_GPU_SHARED_PER_BLOCK, &target->shared_bytes_per_block},
        {CV_GPU_SHARED_PER_PROCESSOR, &target->shared_bytes_per_processor},
    };
    for (int i = 0; i < CV_COUNT(wanted); i++)
        CV_TRY(
            CV_DRIVER_CALL(driver, "describe the GPU", device_attribute(wanted[i].value, wanted[i].attribute, handle)));
    target->cache_bytes = cache_bytes;
    cv_target_set_architecture(target, major * 10 + minor);
    return CONVOY_OK;
}

static bool is_fatal(cv_gpu_result result) {
#define X(name, value, cuda_name) result == (value) ||
    return CV_GPU_FATAL_RESULTS(X) false;
#undef X
}

const cv_binding cv_cuda_binding = {CONVOY_DEVICE_CUDA, open_driver, describe, is_fatal, &cv_cudnn_library};
