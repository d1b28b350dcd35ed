// The driver's memory, copies and fills.
#include "sim/cuda/cuda.h"

#include <string.h>

static cv_gpu_result allocate(void **memory, size_t bytes, sim_space space) {
    REQUIRE(bytes, CV_GPU_INVALID_VALUE);
    size_t room = simulated_memory_bytes(), used = space == SIM_DEVICE ? sim_bytes_in_use() : 0;
    REQUIRE(used <= room && bytes <= room - used, CV_GPU_OUT_OF_MEMORY);
    *memory = sim_allocate(bytes, space);
    count_objects(1);
    return CV_GPU_SUCCESS;
}

static cv_gpu_result release(void *memory, sim_space space) {
    sim_wait_for_all();
    REQUIRE(sim_free(memory, space), CV_GPU_INVALID_VALUE);
    count_objects(-1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuMemAlloc_v2(cv_gpu_address *memory, size_t bytes) {
    ENTER(UNSAFE);
    return allocate(memory, bytes, SIM_DEVICE);
}

cv_gpu_result cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    ENTER(UNSAFE);
    REQUIRE(flags <= CV_GPU_HOST_PORTABLE, NOT_SUPPORTED);
    return allocate(memory, bytes, SIM_PINNED);
}

cv_gpu_result cuMemFree_v2(cv_gpu_address memory) {
    ENTER(UNSAFE | RELEASE);
    return release(memory, SIM_DEVICE);
}

cv_gpu_result cuMemFreeHost(void *memory) {
    ENTER(UNSAFE | RELEASE);
    return release(memory, SIM_PINNED);
}

// As with the real driver, a pageable source is read before the call returns, and a pageable destination is written.
cv_gpu_result cuMemcpyAsync(cv_gpu_address to, cv_gpu_address from, size_t bytes, cv_gpu_stream stream) {
    ENTER(CONTEXT);
    size_t room, available;
    sim_space destination = sim_locate(to, &room), source = sim_locate(from, &available);
    REQUIRE(to && from && bytes <= room && bytes <= available, CV_GPU_INVALID_VALUE);
    sim_work copy = {.kind = SIM_COPY, .to = to, .from = from, .bytes = bytes};
    if (is_captured(stream)) return submit(stream, &copy, false, NULL);
    void *staged = NULL;
    if (source == SIM_PAGEABLE && destination == SIM_DEVICE)
        copy.from = staged = memcpy(sim_zeroed(bytes), from, bytes);
    cv_gpu_result result = submit(stream, &copy, false, staged);
    bool waits = destination == SIM_PAGEABLE || (destination == SIM_PINNED && source != SIM_DEVICE);
    return result || !waits ? result : finish_stream(stream);
}

cv_gpu_result cuMemsetD8Async(cv_gpu_address memory, unsigned char byte, size_t bytes, cv_gpu_stream stream) {
    ENTER(CONTEXT);
    size_t room;
    REQUIRE(sim_locate(memory, &room) != SIM_PAGEABLE && bytes <= room, CV_GPU_INVALID_VALUE);
    return submit(stream, &(sim_work){.kind = SIM_FILL, .to = memory, .byte = byte, .bytes = bytes}, false, NULL);
}
