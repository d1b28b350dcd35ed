// Finds out what a GPU is and can do.
#include "base/numbers.h"
#include "device/gpu/driver.h"
#include "device/gpu/gpu.h"

#include <stdlib.h>
#include <string.h>

convoy_status cv_gpu_count(int *count) {
    CV_TRY(cv_driver_open());
    CV_TRY(cv_driver_status(cv_driver.device_count(count), "count the GPUs"));
    *count = (int)cv_smaller(*count, CV_MAX_GPUS);
    return CONVOY_OK;
}

static convoy_status read_target(int handle, cv_target *target) {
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
        CV_TRY(cv_driver_status(cv_driver.device_attribute(wanted[i].value, wanted[i].attribute, handle),
                                "describe the GPU"));
    target->cache_bytes = cache_bytes;
    cv_target_set_architecture(target, major * 10 + minor);
    return CONVOY_OK;
}

static convoy_status limit_target(cv_target *target) {
    const char *overlap = getenv("CONVOY_DEPENDENT_LAUNCH"), *architecture = getenv("CONVOY_GPU_LIMIT");
    if (!cv_driver.graph_add_edges || (overlap && strcmp(overlap, "0") == 0)) target->has_dependent_launch = false;
    if (!architecture || !*architecture) return CONVOY_OK;
    cv_target limit;
    if (cv_target_for_architecture(architecture, &limit) != CONVOY_OK)
        return CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "CONVOY_GPU_LIMIT: %s", convoy_last_error());
    target->has_matrix_units &= limit.has_matrix_units;
    target->has_dependent_launch &= limit.has_dependent_launch;
    target->has_warpgroups &= limit.has_warpgroups;
    target->shared_bytes_per_block = (int)cv_smaller(target->shared_bytes_per_block, limit.shared_bytes_per_block);
    target->shared_bytes_per_processor =
        (int)cv_smaller(target->shared_bytes_per_processor, limit.shared_bytes_per_processor);
    return CONVOY_OK;
}

static cv_hash identify(const cv_gpu *gpu, int driver_version) {
    const cv_target *target = &gpu->device.target;
    const int64_t numbers[] = {driver_version,
                               target->processors,
                               target->cache_bytes,
                               target->shared_bytes_per_block,
                               target->shared_bytes_per_processor,
                               target->has_matrix_units,
                               target->has_dependent_launch,
                               target->has_warpgroups};
    return cv_hash_bytes(cv_hash_string(gpu->compiler.identity, gpu->device.description), numbers, sizeof numbers);
}

static convoy_status describe(cv_gpu *gpu, int handle) {
    cv_device *device = &gpu->device;
    int driver_version; // 12030 for CUDA 12.3
    size_t memory_bytes;
    CV_TRY(cv_driver_status(cv_driver.version(&driver_version), "give its version"));
    CV_TRY(cv_driver_status(cv_driver.device_name(device->description, sizeof device->description, handle),
                            "name the GPU"));
    CV_TRY(cv_driver_status(cv_driver.device_memory(&memory_bytes, handle), "measure the GPU's memory"));
    device->memory_bytes = (int64_t)memory_bytes;
    CV_TRY(read_target(handle, &device->target));
    CV_TRY(limit_target(&device->target));
    CV_TRY(cv_compiler_open(cv_target_architecture_number(&device->target), driver_version / 1000, &gpu->compiler));
    device->identity = identify(gpu, driver_version);
    return CONVOY_OK;
}

static convoy_status start(cv_gpu *gpu) {
    cv_device *device = &gpu->device;
    int handle;
    CV_TRY(cv_driver_status(cv_driver.device_get(&handle, device->name.index), "find the GPU"));
    CV_TRY(describe(gpu, handle));
    CV_TRY(cv_driver_status(cv_driver.context_retain(&gpu->context, handle), "make a context"));
    convoy_status status =
        CV_DRIVER_CALL(gpu->context, "find the range of priorities",
                       cv_driver.priority_range(&device->lowest_priority, &device->highest_priority));
    if (status != CONVOY_OK) cv_driver.context_release(handle);
    return status;
}

convoy_status cv_gpu_open(int index, cv_device **device) {
    int count;
    CV_TRY(cv_gpu_count(&count));
    if (index >= count)
        return CV_FAIL(CONVOY_ERROR_NO_DEVICE, "there is no cuda:%d: the driver sees %d GPU%s, numbered from 0", index,
                       count, count == 1 ? "" : "s");
    cv_gpu *gpu = malloc(sizeof *gpu);
    if (!gpu) return CV_OUT_OF_MEMORY();
    *gpu = (cv_gpu){.device = {.backend = &cv_gpu_backend, .name = {CONVOY_DEVICE_CUDA, index}},
                    .kernels_lock = PTHREAD_MUTEX_INITIALIZER,
                    .vendor.lock = PTHREAD_MUTEX_INITIALIZER};
    convoy_status status = start(gpu);
    if (status == CONVOY_OK) {
        *device = &gpu->device;
    } else {
        cv_error_prefix("cuda:%d", index);
        free(gpu);
    }
    return status;
}
