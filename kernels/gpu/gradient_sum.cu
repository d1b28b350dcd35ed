// Adds up the partial sums of a weight gradient. LANES neighbouring threads share the splits of four channels.
#include "gpu/gradient.h"

CV_KERNEL(THREADS, 1) gradient_sum(const cv_pointers p, const cv_gradient_sizes sizes) {
    const cv_gradient_sizes g = CV_SIZES_OR(sizes);
    const unsigned row_quads = g.stage.taps_y * g.stage.taps_x * g.tap_channels / 4,
                   quads = g.stage.groups * g.stage.out_channels * row_quads;
    const unsigned quad = (unsigned)cv_block(0) * (THREADS / LANES) + cv_thread() / LANES;
    cv_follow(p);
    float sums[4] = {};
#pragma unroll 4
    for (int split = cv_thread() % LANES; split < g.splits && quad < quads; split += LANES) {
        const auto part = ((const cv_vector<float, 4> *)p.at[CV_AT_PARTIALS])[split * quads + quad];
#pragma unroll
        for (int e = 0; e < 4; e++) sums[e] += part.at[e];
    }
#pragma unroll
    for (int apart = LANES / 2; apart; apart /= 2)
#pragma unroll
        for (int e = 0; e < 4; e++) sums[e] += cv_from_bits(cv_shuffle_xor(cv_to_bits(sums[e]), apart));
    if (quad < quads && cv_thread() % LANES == 0)
        store_gradient(p, g, (int)(quad / row_quads), quad % row_quads * 4, sums);
}
