// Convolution with so few output channels that vectors are better filled with neighbouring pixels.
#include "kernels/cpu/layer.h"

enum { CHANNELS = CV_CPU_PLANAR_CHANNELS, VECTORS = PANEL_VECTORS };

// In the shape and the sink, the "pixels" are output channels and the vectors run along the row.
INLINE void run_tile(const planar_row *job, const float *x, const float *weights, tile_shape shape, sink to) {
    const cv_cpu_slide *slides = job->layer->slides;
    int64_t inputs = job->layer->inputs, width = job->layer->panel;
    vec sums[CHANNELS * VECTORS];
    UNROLLED for (int i = 0; i < shape.pixels * shape.vectors; i++) sums[i] = splat(weights[i / shape.vectors]);
    for (int64_t plane = 0; plane < slides[CV_PLANES].taps; plane++) {
        for (int64_t row = 0; row < slides[CV_ROWS].taps; row++) {
            for (int64_t column = 0; column < slides[CV_COLUMNS].taps; column++) {
                const float *at = x + plane * job->tap_steps[0] + row * job->tap_steps[1] + column * job->tap_steps[2];
                for (int64_t input = 0; input < inputs; input++, at += job->channel_step) {
                    weights += width;
                    UNROLLED for (int v = 0; v < shape.vectors; v++) {
                        vec pixels =
                            in_register(load_part(at + v * LANES, v < shape.vectors - 1 ? LANES : shape.last_lanes));
                        UNROLLED for (int c = 0; c < shape.pixels; c++) sums[c * shape.vectors + v] +=
                            pixels * weights[c];
                    }
                }
            }
        }
    }
    finish_tile(sums, shape, to);
}

typedef void tile_function(const planar_row *job, const float *x, const float *weights, int last_lanes, const sink *to);
#define WIDTHS(X, channels) X(channels, 1) X(channels, 2) X(channels, 3) X(channels, 4)
#define SHAPES(X) WIDTHS(X, 1) WIDTHS(X, 2) WIDTHS(X, 3) WIDTHS(X, 4)
#define X(channels, vectors)                                                                                           \
    static void run_##channels##x##vectors(const planar_row *job, const float *x, const float *weights,                \
                                           int last_lanes, const sink *to) {                                           \
        if ((vectors) <= VECTORS)                                                                                      \
            run_tile(job, x, weights, (tile_shape){channels, vectors, channels, last_lanes}, *to);                     \
    }
SHAPES(X)
#undef X

void cv_convolve_planar(const planar_row *job) {
#define X(channels, vectors) run_##channels##x##vectors,
    static tile_function *const functions[] = {SHAPES(X)};
#undef X
    for (int64_t column = 0; column < job->columns; column += VECTORS * LANES) {
        int count = (int)cv_smaller(VECTORS * LANES, job->columns - column), whole = (count - 1) / LANES;
        for (int64_t channel = 0; channel < job->layer->outputs; channel += CHANNELS) {
            sink to = sink_from(job->to, 0, channel, column);
            functions[(cv_smaller(CHANNELS, job->layer->outputs - channel) - 1) * CV_CPU_MAX_VECTORS + whole](
                job, job->x + column, job->weights + channel, count - whole * LANES, &to);
        }
    }
}
