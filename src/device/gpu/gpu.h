// GPUs as devices.
#pragma once

#include "device/backend.h"

// Whether the machine offers this process a GPU, usable or not.
bool cv_gpu_is_present(void);
convoy_status cv_gpu_count(int *count);
convoy_status cv_gpu_open(int index, cv_device **device);
