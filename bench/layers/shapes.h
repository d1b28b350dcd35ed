// Layers of real networks, as fp16 convolutions with the channels last.
#pragma once

#include <convoy/conv.h>

typedef struct layer {
    const char *name;
    int channels, outputs, size, rows, columns, stride, groups, dilation;
} layer;

// The families take turns, so that the first few stand for all.
extern const layer layers[];
extern const int layer_count;

convoy_conv_descriptor layer_descriptor(const layer *l, int batch);
