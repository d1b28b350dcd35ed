// One step of a matrix product on a warp's matrix units, for each type of OPERAND. With EXACT, float32 keeps its
// accuracy.
#pragma once

#include "gpu/conv_input.h"
#include "gpu/filter.h"

// One step of the 16 rows of a tile. The other operand, of 8 rows, is one input_chunk.
struct weight_step {
    cv_chunk halves[2];
};

CV_DEVICE unsigned tf32_high(unsigned bits) { return (bits + 0x1000U) & ~0x1fffU; }
CV_DEVICE unsigned tf32_low(unsigned bits) { return cv_to_bits(cv_from_bits(bits) - cv_from_bits(tf32_high(bits))); }

CV_DEVICE void multiply_step(float (&sums)[4], const weight_step &weights, const input_chunk &x) {
    // Matrix units cut their sums short instead of rounding them, so fp32 accuracy needs the long sum kept outside.
    float part[4] = {};
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const cv_chunk &w = weights.halves[h];
        const unsigned x0 = x.words[2 * h], x1 = x.words[2 * h + 1];
        if constexpr (cv_same<OPERAND, cv_float16>) {
            cv_multiply_halves(sums, w, x0, x1);
        } else if constexpr (cv_same<OPERAND, cv_bfloat16>) {
            cv_multiply_bfloats(sums, w, x0, x1);
        } else if constexpr (!EXACT) {
            cv_multiply_tf32(sums, w, cv_nearest_tf32(x0), cv_nearest_tf32(x1)); // the weights are rounded already
        } else {
            // A float is the sum of two tf32 numbers, and the product of the two small ones is below fp32's last digit.
            cv_chunk high, low;
#pragma unroll
            for (int i = 0; i < 4; i++) high.words[i] = tf32_high(w.words[i]), low.words[i] = tf32_low(w.words[i]);
            cv_multiply_tf32(part, low, tf32_high(x0), tf32_high(x1));
            cv_multiply_tf32(part, high, tf32_low(x0), tf32_low(x1));
            cv_multiply_tf32(part, high, tf32_high(x0), tf32_high(x1));
        }
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (EXACT) sums[i] += part[i];
}
