// A descriptor, checked and put in the terms of the graph.
#pragma once

#include "graph/graph.h"

#include <convoy/conv.h>

// A convolution along one axis is one along two, with a single row.
typedef struct cv_conv_geometry {
    cv_tensor x, weights, y;
    cv_op op; // forward, without an epilogue
    convoy_activation activation;
    float negative_slope;
} cv_conv_geometry;

convoy_status cv_conv_geometry_of(const convoy_conv_descriptor *descriptor, cv_conv_geometry *geometry);

// The elements from a tensor's first to its last, gaps included.
int64_t cv_conv_span(const cv_tensor *tensor);

// Fails unless the strides give each element a place of its own. `field` is the descriptor's.
convoy_status cv_conv_check_writable(const cv_tensor *tensor, const char *field);
