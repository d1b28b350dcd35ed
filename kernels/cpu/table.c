#include "kernels/cpu/layer.h"

#define NAMED(name) .name = CV_FOR_BUILD(cv_cpu_##name)

const cv_cpu_kernels CV_FOR_BUILD(cv_cpu_kernels) = {
    .lanes = LANES,
    .tile_pixels = {0, TILE_PIXELS(1), TILE_PIXELS(2), TILE_PIXELS(3), PANEL_VECTORS > 3 ? TILE_PIXELS(4) : 0},
    .can_transform_taps = CAN_TRANSFORM_TAPS,
    .can_finish_bfloats = CAN_FINISH_BFLOATS,
    NAMED(pointwise),
    NAMED(reduce),
    NAMED(normalize),
    NAMED(gather),
    NAMED(resample),
    NAMED(sample),
    NAMED(scan),
    NAMED(chain),
    NAMED(winograd),
    NAMED(pack),
    NAMED(gradient),
    NAMED(gradient_finish),
    NAMED(attention),
};
