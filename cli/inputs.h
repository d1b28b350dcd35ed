// Turns --input and --shape into a model's inputs.
#pragma once

#include "options.h"

// Gives each input the shape that --shape or else the model has for it, which may be open.
bool inputs_find_shapes(const settings *given, const convoy_signature *model, convoy_shape *shapes);

// Takes an open batch size as 1, and gives whether that completes the shape.
bool shape_settle_batch(convoy_shape *shape);

// Reads the files into `tensors`, and completes `shapes` from them. An input with no file gets random numbers if
// `invent_missing`, and else is an error.
bool inputs_load(const settings *given, const convoy_signature *model, bool invent_missing, convoy_shape *shapes,
                 host_tensor *tensors);
