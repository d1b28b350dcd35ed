// Short ways to build test graphs from seeded numbers, and to compare results.
#pragma once

#include "graph/build.h"
#include "graph/reference.h"
#include "support/testing.h"

// It must not move once it is started.
typedef struct test_graph {
    cv_graph graph;
    cv_builder builder;
    test_random random;
} test_graph;

cv_builder *test_graph_start(test_graph *g, uint64_t seed);

void *test_allocate(int64_t bytes); // zeroed, and never null

// Floats from -scale to scale, or small integers.
void test_fill_random(test_random *random, void *data, convoy_dtype dtype, int64_t count, float scale);

int test_input(test_graph *g, convoy_dtype dtype, int rank, const int64_t *dims);
int test_constant(test_graph *g, convoy_dtype dtype, float scale, int rank, const int64_t *dims);
int test_scalar(test_graph *g, convoy_dtype dtype, float number);
int test_per_channel(test_graph *g, int x); // a constant that broadcasts to x along every axis but the second

// Constant weights in x's type, which keep the output as large as the input, and a bias.
int test_conv(test_graph *g, int x, int64_t outputs, cv_window window, int64_t groups);
// The gradient of such a convolution's weights, from x and a new input dy of x's type.
int test_conv_weights(test_graph *g, int x, int64_t outputs, cv_window window, int64_t groups);
int test_pool(test_graph *g, int x, cv_reduction kind, cv_window window);
int test_normalize(test_graph *g, int x, cv_normalization kind, unsigned axes);
int test_relu(test_graph *g, int x);
int test_silu(test_graph *g, int x); // as two nodes
// Along the last two axes.
int test_pad(test_graph *g, int x, int64_t before, int64_t after, float fill);
int test_upsample(test_graph *g, int x, int64_t factor);

// The relative L2 error of dense elements. It is infinite if NaN or infinity differ, or if any integers do.
double test_relative_error(const void *actual, const void *expected, convoy_dtype dtype, int64_t count);
