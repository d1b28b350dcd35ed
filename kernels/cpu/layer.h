// What the kernels of convolutions, matrix products and poolings share.
#pragma once

#include "kernels/cpu/block.h"
#include "kernels/cpu/functions.h"

#define cv_multiply CV_FOR_BUILD(cv_multiply)
#define cv_multiply_on_tiles CV_FOR_BUILD(cv_multiply_on_tiles)
#define cv_depthwise CV_FOR_BUILD(cv_depthwise)
#define cv_convolve_planar CV_FOR_BUILD(cv_convolve_planar)
#define cv_slide_window CV_FOR_BUILD(cv_slide_window)

enum { LINE_BYTES = 64 };

// Rows of pixels, each with its channels side by side, in 32-bit words.
typedef struct grid {
    float *data;
    int64_t row_step, pixel_step;
} grid;

static inline grid grid_from(grid whole, int64_t row, int64_t column, int64_t word) {
    if (whole.data) whole.data += row * whole.row_step + column * whole.pixel_step + word;
    return whole;
}

// No processor that stops at AVX2 multiplies bfloats, so that build is spared asking whether a sink holds them.
enum { CAN_FINISH_BFLOATS = LANES != 8 };

// Where sums go. The addend is there if the finish has one.
typedef struct sink {
    grid y, addend;
    const cv_cpu_finish *finish;
} sink;

INLINE bool y_is_narrow(sink to) { return CAN_FINISH_BFLOATS && to.finish->has_narrow_y; }
INLINE bool addend_is_narrow(sink to) { return CAN_FINISH_BFLOATS && to.finish->has_narrow_addend; }

static inline sink sink_from(sink whole, int64_t row, int64_t column, int64_t channel) {
    return (sink){grid_from(whole.y, row, column, channel >> y_is_narrow(whole)),
                  grid_from(whole.addend, row, column, channel >> addend_is_narrow(whole)), whole.finish};
}

// One panel of weights times some pixels. A pixel's inputs are runs of `depth` 32-bit words, `depth_step` apart, one
// run for each tap.
typedef struct product {
    grid x;
    int64_t rows, columns, channels;
    int64_t taps[3], tap_steps[3], depth, depth_step;
    bool bfloat;
    const float *bias; // or null
    const float *weights;
    int64_t weights_step;  // from one row to the next, if each has its own
    const float *upcoming; // null, or weights that are needed next, and are fetched meanwhile
    int64_t upcoming_floats;
    sink to;
} product;

// The most pixels whose sums stay in registers. More than 8 would leave no registers for their addresses.
#define TILE_PIXELS(vectors) (SUM_REGISTERS / (vectors) > 8 ? 8 : SUM_REGISTERS / (vectors))
enum { PANEL_VECTORS = SUM_REGISTERS > 12 ? 4 : 3, CAN_TRANSFORM_TAPS = SUM_REGISTERS >= 6 * CV_CPU_TILE_GROUP };

void cv_multiply(const product *job);
// For bfloats that lie side by side. It takes any number of panels of CV_CPU_TILE_VECTORS, each starting with its bias.
void cv_multiply_on_tiles(const product *job, int64_t panel_floats);

// One output row of a depthwise convolution or a pooling. Plane and row taps that fall outside the input are left out.
typedef struct window_row {
    const cv_cpu_layer *layer;
    const float *x; // in the first plane and row that are left in, at column `x_column`
    int64_t x_column, pixel_step;
    int64_t taps[2], tap_steps[2];
    int64_t first_tap;    // the number of the first one that is left in
    int64_t counted_taps; // over planes and rows, for a mean
    const float *weights;
    range columns;
    int64_t channels;
    sink to;
} window_row;

void cv_slide_window(const window_row *job);

// Some rows of a depthwise convolution for which cv_cpu_is_3x3 holds.
typedef struct depthwise_job {
    const cv_cpu_layer *layer;
    grid x; // at row `x_row` and column `x_column`
    int64_t x_row, x_column;
    const float *weights;
    range rows, columns;
    int64_t channels;
    sink to;
} depthwise_job;

void cv_depthwise(const depthwise_job *job);

// One output row of one group of a layer in a planar chain. The sink's pixels are the channels.
typedef struct planar_row {
    const cv_cpu_layer *layer;
    const float *x, *weights;
    int64_t tap_steps[3], channel_step, columns;
    sink to;
} planar_row;

void cv_convolve_planar(const planar_row *job);

// The taps of one output that fall within some inputs.
static inline range taps_within(const cv_cpu_slide *slide, int64_t output, int64_t first, int64_t end) {
    int64_t start = output * slide->stride - slide->pad;
    range taps = {0, slide->taps};
    if (start < first) taps.first = cv_smaller(cv_divide_up(first - start, slide->dilation), slide->taps);
    if (start + (slide->taps - 1) * slide->dilation >= end)
        taps.end = cv_larger(cv_divide_up(end - start, slide->dilation), taps.first);
    return taps;
}

INLINE void activate(vec *sums, int count, const cv_cpu_finish *finish) {
    if (finish->activation == CV_CPU_CLAMP) {
        vec low = splat(finish->low), high = splat(finish->high);
        UNROLLED for (int i = 0; i < count; i++) sums[i] = at_most(at_least(sums[i], low), high);
    } else if (finish->activation == CV_CPU_SILU) {
        UNROLLED for (int i = 0; i < count; i++) sums[i] = vector_silu(sums[i]);
    } else if (finish->activation == CV_CPU_LEAKY) {
        UNROLLED for (int i = 0; i < count; i++) sums[i] = choose(sums[i] < 0.0F, sums[i] * finish->scale, sums[i]);
    } else if (finish->activation == CV_CPU_HARD_SWISH) {
        vec low = splat(finish->low), high = splat(finish->high);
        UNROLLED for (int i = 0; i < count; i++) sums[i] *=
            at_most(at_least(sums[i] * finish->scale + finish->shift, low), high);
    }
}

// A tile of sums: `pixels` times `vectors`, both constants, of which `valid` pixels and `last_lanes` are wanted.
typedef struct tile_shape {
    int pixels, vectors, valid, last_lanes;
} tile_shape;

INLINE void add_to_tile(vec *sums, tile_shape shape, grid addend, bool narrow) {
    UNROLLED for (int p = 0; p < shape.pixels; p++) {
        if (p >= shape.valid) break;
        UNROLLED for (int v = 0; v < shape.vectors; v++) {
            const float *from = addend.data + p * addend.pixel_step + (int64_t)v * (LANES >> narrow);
            int lanes = v == shape.vectors - 1 ? shape.last_lanes : LANES;
            sums[p * shape.vectors + v] += narrow ? load_bfloats(from, lanes) : load_part(from, lanes);
        }
    }
}

INLINE void add_addend(vec *sums, tile_shape shape, sink to) {
    if (addend_is_narrow(to))
        add_to_tile(sums, shape, to.addend, true);
    else
        add_to_tile(sums, shape, to.addend, false);
}

INLINE void store_tile(const vec *sums, tile_shape shape, grid y, bool narrow) {
    UNROLLED for (int p = 0; p < shape.pixels; p++) {
        if (p >= shape.valid) break;
        UNROLLED for (int v = 0; v < shape.vectors; v++) {
            float *to = y.data + p * y.pixel_step + (int64_t)v * (LANES >> narrow);
            int lanes = v == shape.vectors - 1 ? shape.last_lanes : LANES;
            if (narrow)
                store_bfloats(to, sums[p * shape.vectors + v], lanes);
            else
                store_part(to, sums[p * shape.vectors + v], lanes);
        }
    }
}

INLINE void finish_tile(vec *sums, tile_shape shape, sink to) {
    if (to.finish->adds_before) add_addend(sums, shape, to);
    activate(sums, shape.pixels * shape.vectors, to.finish);
    if (to.finish->adds_after) add_addend(sums, shape, to);
    if (y_is_narrow(to))
        store_tile(sums, shape, to.y, true);
    else
        store_tile(sums, shape, to.y, false);
}

// An element of an image.
typedef struct place {
    int64_t batch[CV_CPU_BATCH_AXES], at[3], channel;
} place;

static inline void place_in_batch(place *p, const int64_t *batch, int64_t image) {
    for (int i = CV_CPU_BATCH_AXES - 1; i >= 0; i--) p->batch[i] = take_coordinate(&image, batch[i]);
}

// A row of a view, as a block of pixels by channels.
static inline block view_row(const cv_pointers *pointers, const cv_cpu_view *view, const place *p) {
    int64_t offset = view->offset + p->channel * view->channel_step;
    for (int i = 0; i < CV_CPU_BATCH_AXES; i++) offset += p->batch[i] * view->batch_steps[i];
    for (int i = 0; i < 3; i++) offset += p->at[i] * view->steps[i];
    return (block){element_at(pointers->at[view->pointer], view->dtype, offset), view->dtype, view->steps[CV_COLUMNS],
                   view->channel_step};
}

static inline int64_t words_along(const cv_cpu_view *view, int axis) {
    return view->dtype == CONVOY_BFLOAT16 ? view->steps[axis] / 2 : view->steps[axis];
}

// The view must hold floats or pairs of bfloats, with their channels side by side.
static inline grid view_grid(const cv_pointers *pointers, const cv_cpu_view *view, const place *p) {
    return (grid){view_row(pointers, view, p).data, words_along(view, CV_ROWS), words_along(view, CV_COLUMNS)};
}

static inline sink sink_into(grid y, const cv_pointers *pointers, const cv_cpu_epilogue *epilogue, const place *p) {
    sink to = {.y = y, .finish = &epilogue->finish};
    if (to.finish->adds_before || to.finish->adds_after) to.addend = view_grid(pointers, &epilogue->operands[1], p);
    return to;
}

typedef struct region {
    place corner;
    int64_t rows, columns, channels;
    bool planar; // the pixels of its sums are the channels
} region;

// Takes finished sums through the epilogue's formula and into `y`; or in place if that is null.
static inline void complete(const cv_pointers *pointers, const cv_cpu_epilogue *epilogue, const cv_cpu_view *y,
                            grid sums, region r) {
    if (!y && !epilogue->formula.count) return;
    for (int64_t row = 0; row < r.rows; row++, r.corner.at[CV_ROWS]++) {
        block blocks[CV_CPU_VIEWS];
        int count = epilogue->operand_count;
        blocks[0] = blocks[count] = float_rows(sums.data + row * sums.row_step, sums.pixel_step);
        for (int i = 1; i < count + (y != NULL); i++) {
            blocks[i] = view_row(pointers, i < count ? &epilogue->operands[i] : y, &r.corner);
            if (r.planar) blocks[i] = swapped(blocks[i]);
        }
        cv_evaluate(&epilogue->formula, blocks, blocks[count], r.planar ? r.channels : r.columns,
                    r.planar ? r.columns : r.channels);
    }
}
