// The GPU, the tensors that all cases share, and the two ways of timing.
#pragma once

#include "device/device.h"

enum { RIG_BATCHES = 3 };

typedef struct rig {
    cv_device *device;
    convoy_stream stream;
    convoy_event *marks[RIG_BATCHES + 1];
    void *images, *weights, *gradients; // random, and never written
    void *output, *workspace;
    size_t workspace_bytes;
} rig;

// Each tensor has room for `elements`. It lasts until the program ends.
convoy_status rig_open(rig *r, convoy_device device, int64_t elements);

// Queues one call on the rig's stream.
typedef struct work {
    convoy_status (*queue)(const rig *r, const void *what);
    const void *what;
} work;

// The device's time for one of many calls in a captured graph. Far above `rival`, it is only that of a single call.
convoy_status rig_time_device(const rig *r, work w, double rival, double *microseconds);
// How much longer the host takes over a call than over the driver's launch of an empty kernel.
convoy_status rig_time_host(const rig *r, work w, double *microseconds);

// The two ends of an output.
enum { EXCERPT_ELEMENTS = 1 << 15 };
typedef struct excerpt {
    float values[2][EXCERPT_ELEMENTS];
} excerpt;

// Runs the work on a poisoned output of `elements`.
convoy_status rig_take_excerpt(const rig *r, work w, int64_t elements, excerpt *taken);
bool excerpts_agree(const excerpt *a, const excerpt *b);
