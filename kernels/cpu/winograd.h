// Winograd's transforms along one axis, for tiles of 2 and 4 outputs and 3 taps. Each reads and writes `step` apart.
#pragma once

#include "kernels/cpu/vector.h"

enum { MAX_TILE = 4, MAX_SIDE = MAX_TILE + 2 };

// Tiles of 4 interpolate at 0, +-near, +-far and infinity. These round less than 1 and 2 do, and are exact in binary.
#define NEAR 0.625F
#define FAR 1.5F
#define SCALE(a, b) (1 / (2 * (a) * (a) * ((a) * (a) - (b) * (b))))
static const float near = NEAR, far = FAR, near2 = NEAR * NEAR, far2 = FAR * FAR;
static const float points[MAX_SIDE] = {0, NEAR, -NEAR, FAR, -FAR};
static const float scales[MAX_SIDE] = {
    1 / (NEAR * NEAR * FAR * FAR), SCALE(NEAR, FAR), SCALE(NEAR, FAR), SCALE(FAR, NEAR), SCALE(FAR, NEAR), 1};

// A transformed tap is the taps' polynomial at a point, times that point's scale.
INLINE vec evaluate_taps(vec g0, vec g1, vec g2, vec point) { return (g2 * point + g1) * point + g0; }

INLINE void transform_inputs(vec *v, int64_t step, int tile) {
    vec d0 = v[0], d1 = v[step], d2 = v[2 * step], d3 = v[3 * step];
    if (tile == 2) {
        v[0] = d0 - d2, v[step] = d1 + d2, v[2 * step] = d2 - d1, v[3 * step] = d3 - d1;
        return;
    }
    vec d4 = v[4 * step], d5 = v[5 * step];
    vec near_even = d4 - far2 * d2, near_odd = d3 - far2 * d1, far_even = d4 - near2 * d2, far_odd = d3 - near2 * d1;
    v[0] = d4 - (near2 + far2) * d2 + near2 * far2 * d0;
    v[step] = near_even + near * near_odd, v[2 * step] = near_even - near * near_odd;
    v[3 * step] = far_even + far * far_odd, v[4 * step] = far_even - far * far_odd;
    v[5 * step] = d5 - (near2 + far2) * d3 + near2 * far2 * d1;
}

INLINE void transform_taps(vec *v, int64_t step, int tile) {
    vec g0 = v[0], g1 = v[step], g2 = v[2 * step];
    if (tile == 2) {
        v[step] = (g0 + g2 + g1) * 0.5F, v[2 * step] = (g0 + g2 - g1) * 0.5F, v[3 * step] = g2;
        return;
    }
    UNROLLED for (int i = 0; i < MAX_SIDE - 1; i++) v[i * step] =
        evaluate_taps(g0, g1, g2, splat(points[i])) * scales[i];
    v[5 * step] = g2;
}

INLINE void transform_sums(vec *v, int64_t step, int tile) {
    vec near_sum = v[step] + v[2 * step], near_difference = v[step] - v[2 * step];
    if (tile == 2) {
        v[0] += near_sum, v[step] = near_difference + v[3 * step];
        return;
    }
    vec far_sum = v[3 * step] + v[4 * step], far_difference = v[3 * step] - v[4 * step];
    v[0] += near_sum + far_sum;
    v[step] = near * near_difference + far * far_difference;
    v[2 * step] = near2 * near_sum + far2 * far_sum;
    v[3 * step] = v[5 * step] + near2 * near * near_difference + far2 * far * far_difference;
}
