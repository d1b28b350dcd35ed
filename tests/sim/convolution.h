// The arithmetic behind the stand-ins for cuDNN and MIOpen. It is work on a stream like any other, and can be captured.
#pragma once

#include "device/gpu/api.h"

#include <convoy/base.h>

enum { SIM_X, SIM_W, SIM_Y, SIM_TENSORS };

// Dense, with the axes N, C and three more, of which the last has size 1 in a two-dimensional convolution.
typedef struct sim_tensor {
    int64_t dims[5], strides[5];
} sim_tensor;

typedef struct sim_window {
    int64_t pads[3], strides[3], dilations[3];
} sim_window;

typedef struct sim_convolution {
    void *memory[SIM_TENSORS];
    sim_tensor tensors[SIM_TENSORS];
    sim_window window;
    convoy_dtype dtype;
    int written;
    bool rounds_to_tf32;
} sim_convolution;

cv_gpu_result sim_queue_convolution(const sim_convolution *convolution, cv_gpu_stream stream);
