// Layers for the tests of the convolution library: seeded tensors on the test device, and their results in float64. It
// uses the public interface alone, and shares no arithmetic with the library.
#pragma once

#include "support/device.h"

#include <convoy/conv.h>

// A tensor with guards around it, and NaN in those and in its gaps.
typedef struct test_tensor {
    convoy_dtype dtype;
    convoy_shape shape;
    int64_t strides[5], count;
    double *values;       // dense and row-major
    uint8_t *image;       // what the block was given
    int64_t start, bytes; // of the first element in the block, and of the block
    void *block, *data;   // on the device
} test_tensor;

typedef struct test_layer {
    convoy_conv_descriptor descriptor;
    convoy_stream stream;
    test_random random;
    bool is_unaligned;
    test_tensor x, weights, bias, residual, dy;
} test_layer;

// A square, padded so that stride 1 keeps its size.
convoy_conv_descriptor test_square(convoy_dtype dtype, int64_t batch, int64_t in_channels, int64_t out_channels,
                                   int64_t size, int64_t taps);

test_layer test_layer_create(convoy_conv_descriptor descriptor, convoy_stream stream, uint64_t seed, bool is_unaligned);
void test_layer_destroy(test_layer *layer);
convoy_conv *test_layer_conv(const test_layer *layer, convoy_conv_options options);

// A call with the layer's inputs, but for the bias and the residual.
convoy_conv_call test_layer_call(const test_layer *layer);

// Makes the output of a direction, and points the call at it. It holds NaN, unless the call is to read it: with a beta,
// or as its residual, which `residual_in_place` makes it.
test_tensor test_output_create(test_layer *layer, convoy_conv_direction direction, convoy_conv_call *call,
                               bool residual_in_place);
// Waits for the stream, and says what is wrong with the output, or gives null. `values` then holds what it found. A
// filter must stand for the layer's weights, and for its bias exactly if the call names that too.
const char *test_output_check(const test_layer *layer, convoy_conv_direction direction, const convoy_conv_call *call,
                              test_tensor *output);
void test_tensor_destroy(test_tensor *tensor);
bool test_tensor_is_unchanged(const test_tensor *tensor, convoy_stream stream);

// Runs a call on a fresh output, which must come out right.
void test_layer_run(test_layer *layer, convoy_conv *conv, convoy_conv_direction direction, convoy_conv_call call);

bool test_is_on_gpu(void);
bool test_is_simulated(void);
