// A model as a detector: one frame in, boxes out.
#pragma once

#include "detect/decode.h"

#include <convoy/model.h>

enum { DETECTOR_MOST_INPUTS = 2 }; // the frame, and for some models its sizes

// For one thread. Its buffers last from frame to frame.
typedef struct detector {
    convoy_model *model;
    convoy_signature signature;
    int frame_input;
    int64_t frame_sizes[2]; // height and width
    convoy_shape shapes[DETECTOR_MOST_INPUTS];
    const void *inputs[DETECTOR_MOST_INPUTS];
    host_tensor converted_frame;
    convoy_output *outputs;
    host_tensor *converted_outputs, *float_outputs;
    detection_list found;
} detector;

// Gives the input that takes the frame, or fails if the inputs are not a detector's.
bool detector_find_frame(const convoy_model *model, const convoy_tensor_info **input);
// Checks that the model can take a frame of this type and shape.
bool detector_check_frame(const convoy_model *model, convoy_dtype dtype, const convoy_shape *shape);

// Close it after a failure too. All zeros can be closed, and closing leaves all zeros.
bool detector_open(convoy_model *model, detector *self);
void detector_close(detector *self);

// The steps for each frame, whose data must last until the run is over.
bool detector_set_frame(detector *self, const host_tensor *frame);
convoy_status detector_run(detector *self);
// Leaves at most `most` boxes in `found`.
bool detector_decode(detector *self, const detector_type *type, float min_score, size_t most);
