// Makes a model's input from a picture.
#pragma once

#include "files/picture.h"
#include "tensor.h"

// An element is (level * scale - mean) / std, for a level from 0 to 255. Channels are in the model's order.
typedef struct preprocessing {
    float scale; // 0 for the default: 1/255 for an input of floats, else 1
    float mean[PICTURE_CHANNELS], std[PICTURE_CHANNELS];
    bool bgr;
} preprocessing;

// Stretches the picture to `shape`, whose open sizes become the picture's own, and repeats it over the batch.
bool picture_to_tensor(const picture *image, const preprocessing *steps, convoy_dtype dtype, convoy_shape shape,
                       host_tensor *tensor);
