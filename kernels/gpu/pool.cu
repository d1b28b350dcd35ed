// A mean, or the MAXIMUM, over windows on up to three axes. The fill is what an empty window gives.
#include "gpu/taps.h"

CV_KERNEL(THREADS, 1) pool(const cv_pointers p, const CV_SIZES_ARGUMENT(cv_tap_sizes) sizes) {
    const cv_tap_sizes s = CV_SIZES_OR(sizes);
    const cv_place place = cv_own_place(s);
    // A tap's weight says whether it counts towards a mean.
    auto find = [&](cv_count number) {
        cv_tap tap = {0, 1, true};
#pragma unroll
        for (int a = AXES - 1; a >= 0; a--) {
            const cv_tap_axis &axis = s.axes[a];
            const cv_index at = place.at[CV_COORDINATE + a] * (cv_index)axis.stride - (cv_index)axis.pad_before +
                                cv_take(number, axis.taps) * (cv_index)axis.dilation;
            const bool inside = (cv_count)at < (cv_count)axis.size;
            tap.move(axis, at, COUNTS_PADDING ? at < (cv_index)(axis.size + axis.pad_after) : inside, inside);
        }
        return tap;
    };

    cv_number results[WIDTH];
    long long positions[WIDTH];
    float counted = 0;
#pragma unroll
    for (int e = 0; e < WIDTH; e++) results[e] = cv_fill(s), positions[e] = -1;
    cv_visit_taps<true>(p, s, place, cv_tap_count(s), find, [&](const cv_tap &tap, const cv_tap_run &x) {
        counted += tap.weight;
#pragma unroll
        for (int e = 0; e < WIDTH; e++) {
            if constexpr (!MAXIMUM) {
                results[e] += x[e];
            } else if constexpr (!POSITIONS) {
                results[e] = tap.exists ? cv_term_max(results[e], x[e]) : results[e];
            } else if (tap.exists && (positions[e] < 0 || cv_beats<true>(x[e], results[e]))) {
                results[e] = x[e];
                positions[e] = place.at[CV_THIRD] + e * s.space.lanes[CV_THIRD].step + tap.position;
            }
        }
    });
#pragma unroll
    for (int e = 0; e < WIDTH && !MAXIMUM; e++) results[e] *= cv_quotient(1, cv_max(counted, 1));
    cv_store<Y_TYPE>(p, CV_Y, s.space, place, results);
    if constexpr (POSITIONS) cv_store<cv_int64>(p, CV_SECOND, s.space, place, positions);
}
