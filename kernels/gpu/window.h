// Slides a window over each channel on its own: a depthwise convolution or a pool.
#pragma once

#include "gpu/channels.h"

template <int kind, int taps_y, int taps_x, int stride_y, int stride_x, int dilation_y, int dilation_x>
struct cv_window {
    static constexpr int taps = taps_y * taps_x;
    static constexpr bool is_weighted = kind == CV_WINDOW_WEIGHTED;

    // Computes rows x columns outputs from `corner` on, loading each input once. weights(tap) gives a vector of `count`
    // floats, and weights(taps) the bias. Outputs past the image or its channels have no meaning.
    template <class Access, int rows, int columns, int count, class Weights>
    static CV_DEVICE void slide(const cv_stage &s, const void *x, const cv_pixel &corner, int channel, int left,
                                Weights weights, float (&out)[rows][columns][count]) {
        constexpr int in_rows = (rows - 1) * stride_y + (taps_y - 1) * dilation_y + 1;
        constexpr int in_columns = (columns - 1) * stride_x + (taps_x - 1) * dilation_x + 1;
        const cv_pixel first = {corner.image, corner.y * stride_y - s.pad_y, corner.x * stride_x - s.pad_x};
        const int origin = cv_offset(s.x, first, channel);
        auto inside = [&](int i, int j) {
            return corner.exists && cv_is_inside(s, first.y + i, first.x + j, s.height, s.width);
        };
        cv_run<typename Access::type, count> in[in_rows][in_columns]; // the loads that no tap uses compile to nothing
#pragma unroll
        for (int i = 0; i < in_rows; i++)
#pragma unroll
            for (int j = 0; j < in_columns; j++)
                in[i][j] = Access::template load<count>(x, origin + i * s.x.row + j * s.x.column, s.x.channel, left,
                                                        inside(i, j));

#pragma unroll
        for (int o = 0; o < rows * columns; o++) {
            float(&sums)[count] = out[o / columns][o % columns];
            auto row_of = [&](int tap) { return o / columns * stride_y + tap / taps_x * dilation_y; };
            auto column_of = [&](int tap) { return o % columns * stride_x + tap % taps_x * dilation_x; };
            if constexpr (kind == CV_WINDOW_MAXIMUM && cv_same<typename Access::type, cv_float16>) { // two at a time
                cv_run<cv_float16, count> most;
#pragma unroll
                for (int e = 0; e < taps * count / 2; e++) {
                    const int tap = e / (count / 2), w = e % (count / 2);
                    const unsigned word =
                        inside(row_of(tap), column_of(tap)) ? in[row_of(tap)][column_of(tap)].words[w] : 0xfc00fc00U;
                    most.words[w] = tap ? cv_max_halves(most.words[w], word) : word;
                }
#pragma unroll
                for (int e = 0; e < count; e++) sums[e] = most[e];
                continue;
            }
#pragma unroll
            for (int e = 0; e < count; e++)
                sums[e] = is_weighted              ? weights(taps).at[e]
                          : kind == CV_WINDOW_MEAN ? -0.0F
                                                   : cv_from_bits(CV_NO_FLOOR);
#pragma unroll
            for (int tap = 0; tap < taps; tap++) {
                const int i = row_of(tap), j = column_of(tap);
                const cv_vector<float, count> weight = is_weighted ? weights(tap) : cv_vector<float, count>{};
#pragma unroll
                for (int e = 0; e < count; e++) {
                    if (is_weighted)
                        sums[e] += in[i][j][e] * weight.at[e];
                    else if (kind == CV_WINDOW_MEAN)
                        sums[e] += in[i][j][e] * (1.0F / taps);
                    else if (inside(i, j))
                        sums[e] = cv_max(sums[e], in[i][j][e]);
                }
            }
        }
    }
};
