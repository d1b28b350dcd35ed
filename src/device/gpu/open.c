#include "device/gpu/gpu.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static convoy_status no_gpu(void) { return CV_FAIL(CONVOY_ERROR_NO_DEVICE, "this build has no GPU back end"); }

bool cv_gpu_is_present(void) { return false; }
convoy_status cv_gpu_count(int *count) { return no_gpu(); }
convoy_status cv_gpu_open(int index, cv_device **device) { return no_gpu(); }
convoy_status cv_kernels_load(cv_device *device, const cv_kernel_source *sources, int count,
                              const cv_progress *progress, cv_kernel **kernels) {
    return count ? no_gpu() : CONVOY_OK;
}
convoy_status cv_kernels_compile(const cv_target *target, const cv_kernel_source *sources, int count,
                                 const cv_progress *progress) {
    return count ? no_gpu() : CONVOY_OK;
}
cv_hash cv_kernels_identity(void) { return (cv_hash){0}; }
