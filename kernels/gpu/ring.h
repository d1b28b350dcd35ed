// What the kernels share in which one warpgroup fills a ring of BUFFERS buffers while others multiply from it.
#pragma once

#include "gpu/warpgroup_intrinsics.h"

struct ring_place {
    int buffer = 0, parity = 0;

    CV_DEVICE void advance(int count = 1) {
        buffer += count % BUFFERS, parity ^= count / BUFFERS % 2;
        if (buffer >= BUFFERS) buffer -= BUFFERS, parity ^= 1;
    }
};

template <int strips, int count>
CV_DEVICE void settle(float (&sums)[strips][count]) {
#pragma unroll
    for (int i = 0; i < strips * count; i++) cv_warpgroup_settle(sums[i / count][i % count]);
}
