// What a detector found, and the choice among boxes that overlap.
#pragma once

#include <stddef.h>

typedef struct detection {
    int class;
    float score;
    float left, top, right, bottom; // as fractions of the frame
    size_t order;                   // of finding, which settles ties
} detection;

// Start from all zeros, use it for any number of frames, and then free(items).
typedef struct detection_list {
    detection *items;
    size_t count, capacity;
} detection_list;

// Leaves out a box that is not finite, or has no part within the frame.
void detections_add(detection_list *list, detection found);

// Keeps the `most` best, best first, and cuts them to the frame. A box of any class is dropped if its intersection over
// union with a better one exceeds `overlap`.
void detections_select(detection_list *list, float overlap, size_t most);
