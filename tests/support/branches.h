// A small ONNX model with Inception's shape, for the tests of the model layer.
#pragma once

#include <convoy/model.h>

enum { TEST_BRANCHES_CHANNELS = 8, TEST_BRANCHES_FEATURES = 3 * TEST_BRANCHES_CHANNELS };

// The float32 input is [N, CHANNELS, H, W], with N, H and W open. The outputs are [N, FEATURES, H, W] and its mean over
// H and W. Each of the `modules`, "a" and then "b" and so on, has a slow branch and two quick ones, whose convolutions
// are named as "a/slow", "a/slower", "a/quick" and "a/pooled" are. `seed` picks the weights.
convoy_status test_branches_load(int modules, uint64_t seed, const convoy_model_options *options, convoy_model **model);

// The device that CONVOY_TEST_DEVICE names, with tuning off, so that every plan makes the same choices.
convoy_model_options test_branches_options(void);

static inline convoy_shape test_branches_shape(int64_t batch, int64_t height, int64_t width) {
    return (convoy_shape){4, {batch, TEST_BRANCHES_CHANNELS, height, width}};
}
