// The heart of every dense layer: a tile of pixels times a panel of weights, summed in registers.
#include "kernels/cpu/layer.h"

// How far a product has come. Outputs advance evenly; inputs jump at the end of each row.
typedef struct cursor {
    const float *x, *weights;
    int64_t columns_left, row_jump;
    sink to;
    const char *upcoming;
    int64_t upcoming_step; // bytes for each row of weights that a tile goes through
} cursor;

// The cache lines prefetched with each row of weights. One vector leaves no load to spare.
INLINE int lines_fetched(int vectors) { return vectors == 1 ? 0 : vectors * LANES > 32 ? 2 : 1; }

INLINE vec multiply_add(vec sum, vec x, vec weights, bool bfloat) {
#ifdef CV_BUILD_AVX512
    if (bfloat) return _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)weights);
#endif
    (void)bfloat;
    return sum + x * weights;
}

// The word is moved, never computed with, since it may be a pair of bfloats.
INLINE vec broadcast(const float *word) {
#if defined(CV_BUILD_AVX512)
    float bits;
    memcpy(&bits, word, sizeof bits); // bfloats may lie at any even address
    return _mm512_set1_ps(bits);
#else
    return splat(*word);
#endif
}

INLINE void sum_tile(vec *sums, const product *job, const float *const *x, cursor *at, tile_shape shape, bool bfloat) {
    const float *weights = at->weights;
    const char *upcoming = at->upcoming;
    for (int64_t plane = 0; plane < job->taps[0]; plane++) {
        for (int64_t row = 0; row < job->taps[1]; row++) {
            for (int64_t column = 0; column < job->taps[2]; column++) {
                int64_t k = plane * job->tap_steps[0] + row * job->tap_steps[1] + column * job->tap_steps[2];
                for (int64_t end = k + job->depth * job->depth_step; k < end; k += job->depth_step) {
                    vec w[PANEL_VECTORS];
                    UNROLLED for (int v = 0; v < shape.vectors; v++, weights += LANES) w[v] = load(weights);
                    UNROLLED for (int line = 0; line < lines_fetched(shape.vectors); line++)
                        __builtin_prefetch(upcoming + line * LINE_BYTES, 0, 2);
                    if (lines_fetched(shape.vectors)) upcoming += at->upcoming_step;
                    UNROLLED for (int p = 0, i = 0; p < shape.pixels; p++) {
                        vec input = broadcast(x[p] + k);
                        UNROLLED for (int v = 0; v < shape.vectors; v++, i++) sums[i] =
                            multiply_add(sums[i], input, w[v], bfloat);
                    }
                }
            }
        }
    }
    at->upcoming = upcoming;
}

INLINE void multiply_tiles(const product *job, cursor *shared, int64_t tiles, int pixels, int vectors, bool bfloat) {
    tile_shape shape = {pixels, vectors, pixels, (int)job->channels - (vectors - 1) * LANES};
    cursor at = *shared;
    for (; tiles; tiles--) {
        const float *x[TILE_PIXELS(1)];
        vec sums[SUM_REGISTERS];
        UNROLLED for (int p = 0; p < pixels; p++) {
            x[p] = at.x;
            at.x += job->x.pixel_step;
            if (!--at.columns_left) at.x += at.row_jump, at.columns_left = job->columns;
        }
        UNROLLED for (int v = 0; v < vectors; v++) {
            vec bias = job->bias ? load(job->bias + (int64_t)v * LANES) : (vec){0};
            UNROLLED for (int p = 0; p < pixels; p++) sums[p * vectors + v] = bias;
        }
        sum_tile(sums, job, x, &at, shape, bfloat);
        finish_tile(sums, shape, at.to);
        at.to = sink_from(at.to, 0, pixels, 0);
    }
    *shared = at;
}

// clang-format off
#define UP_TO_4(X, v) X(1, v) X(2, v) X(3, v) X(4, v)
#define UP_TO_6(X, v) UP_TO_4(X, v) X(5, v) X(6, v)
#define UP_TO_8(X, v) UP_TO_6(X, v) X(7, v) X(8, v)
#ifdef CV_BUILD_AVX512
#define SHAPES(X) UP_TO_8(X, 1) UP_TO_8(X, 2) UP_TO_8(X, 3) UP_TO_6(X, 4)
#else
#define SHAPES(X) UP_TO_8(X, 1) UP_TO_6(X, 2) UP_TO_4(X, 3)
#endif
// clang-format on

typedef void tile_function(const product *job, cursor *at, int64_t tiles);
#define DEFINE(name, pixels, vectors, bfloat)                                                                          \
    static void name##_##pixels##x##vectors(const product *job, cursor *at, int64_t tiles) {                           \
        multiply_tiles(job, at, tiles, pixels, vectors, bfloat);                                                       \
    }
#define DEFINE_FLOATS(pixels, vectors) DEFINE(floats, pixels, vectors, false)
#define LIST_FLOATS(pixels, vectors) [0][(vectors)-1][(pixels)-1] = floats_##pixels##x##vectors,
#ifdef CV_BUILD_AVX512
#define DEFINE_BFLOATS(pixels, vectors) DEFINE(bfloats, pixels, vectors, true)
#define LIST_BFLOATS(pixels, vectors) [1][(vectors)-1][(pixels)-1] = bfloats_##pixels##x##vectors,
#else
#define DEFINE_BFLOATS(pixels, vectors)
#define LIST_BFLOATS(pixels, vectors)
#endif
SHAPES(DEFINE_FLOATS)
SHAPES(DEFINE_BFLOATS)
static tile_function *const functions[2][PANEL_VECTORS][TILE_PIXELS(1)] = {SHAPES(LIST_FLOATS) SHAPES(LIST_BFLOATS)};

static bool is_even(grid g, int64_t columns) { return !g.data || g.row_step == columns * g.pixel_step; }

void cv_multiply(const product *job) {
    int64_t vectors = cv_divide_up(job->channels, LANES);
    bool joins_rows = !job->weights_step && is_even(job->to.y, job->columns) && is_even(job->to.addend, job->columns);
    int64_t rows_at_once = joins_rows ? job->rows : 1;
    // Tiles of two sizes, one pixel apart, so that none is left short.
    int64_t pixels = rows_at_once * job->columns, tiles = cv_divide_up(pixels, TILE_PIXELS(vectors));
    int64_t smaller = pixels / tiles, larger_tiles = pixels % tiles;
    tile_function *const *by_pixels = functions[job->bfloat][vectors - 1];

    cursor at = {.row_jump = job->x.row_step - job->columns * job->x.pixel_step,
                 .upcoming = (const char *)(job->upcoming ? job->upcoming : job->weights)};
    int64_t steps = tiles * (joins_rows ? 1 : job->rows) * job->taps[0] * job->taps[1] * job->taps[2] * job->depth;
    if (job->upcoming && steps)
        at.upcoming_step = cv_smaller(cv_divide_up(job->upcoming_floats * (int64_t)sizeof(float), steps),
                                      lines_fetched((int)vectors) * LINE_BYTES);
    for (int64_t row = 0; row < job->rows; row += rows_at_once) {
        at.x = job->x.data + row * job->x.row_step, at.weights = job->weights + row * job->weights_step;
        at.columns_left = job->columns;
        at.to = sink_from(job->to, row, 0, 0);
        if (larger_tiles) by_pixels[smaller](job, &at, larger_tiles);
        by_pixels[smaller - 1](job, &at, tiles - larger_tiles);
    }
}
