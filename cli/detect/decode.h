// Reads the outputs of the kinds of detector that Frigate knows.
#pragma once

#include "detect/detections.h"
#include "tensor.h"

#define DETECTOR_TYPES "yologeneric, yolox, yolonas, dfine or rfdetr"
#define USUAL_MIN_SCORE 0.4F

typedef struct decoding {
    host_tensor *outputs; // all float32
    int output_count;
    int64_t width, height; // of the frame
    float min_score;
    detection_list *found;
} decoding;

typedef struct detector_type {
    const char *name;
    bool (*find)(const decoding *job); // adds every box that scores above the minimum
    float overlap;                     // as detections_select takes it
    float scale;                       // with `bgr`, how such models take a picture; as in preprocess.h
    bool bgr;
} detector_type;

// Gives null for a name that is not in DETECTOR_TYPES.
const detector_type *detector_type_find(const char *name);
