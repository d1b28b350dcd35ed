// The bytes of a buffer that a strided view covers.
#pragma once

#include "graph/tensor.h"

// Runs of `run` bytes, the first at `start`, repeated along each axis.
typedef struct cv_region {
    int64_t start, end, run;
    int axis_count;
    int64_t counts[CONVOY_MAX_RANK], strides[CONVOY_MAX_RANK]; // strides are positive, and in bytes
} cv_region;

// `offset` is where the element whose coordinates are all 0 lies, in bytes.
cv_region cv_region_of_view(const cv_tensor *tensor, int64_t offset);

static inline cv_region cv_region_of_bytes(int64_t bytes) { return (cv_region){.end = bytes, .run = bytes}; }

// False only if no byte is in both. It tells apart slices of one tensor along any axis, whatever the layout.
bool cv_regions_may_overlap(const cv_region *a, const cv_region *b);
