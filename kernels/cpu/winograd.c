// 3x3 convolution with fewer multiplications: a block of tiles is transformed, multiplied position by position, and
// transformed back, all within one thread's cache.
#include "kernels/cpu/winograd.h"
#include "kernels/cpu/layer.h"

// Where taps are transformed in registers, the inputs lie as [group of tiles][vector of channels][position][tile].
enum { GROUP = CV_CPU_TILE_GROUP, GROUP_FLOATS = MAX_SIDE * MAX_SIDE * GROUP * LANES };

// The first output of a tile. Its others lie a dilation apart.
typedef struct corner {
    int64_t image, row, column;
} corner;

INLINE corner corner_of(const cv_cpu_winograd *w, int64_t index) {
    int64_t down = w->layer.slides[CV_ROWS].dilation, across = w->layer.slides[CV_COLUMNS].dilation;
    int64_t column = take_coordinate(&index, across);
    column += take_coordinate(&index, w->tiles_across) * w->tile * across;
    int64_t row = take_coordinate(&index, down);
    row += take_coordinate(&index, w->tiles_down) * w->tile * down;
    return (corner){index, row, column};
}

// A bit for each of a tile's inputs along one axis that is not padding.
INLINE unsigned inputs_present(const cv_cpu_slide *slide, int64_t first, int side) {
    unsigned present = 0;
    UNROLLED for (int i = 0; i < side; i++) present |=
        (unsigned)((uint64_t)(first + i * slide->dilation) < (uint64_t)slide->inputs) << i;
    return present;
}

INLINE void transform_input_vector(float *to, int64_t step, grid x, unsigned rows, unsigned columns, int lanes,
                                   int tile) {
    int side = tile + 2;
    vec v[MAX_SIDE][MAX_SIDE];
    UNROLLED for (int r = 0; r < side; r++) {
        UNROLLED for (int c = 0; c < side; c++) v[r][c] =
            rows >> r & columns >> c & 1 ? load_part(x.data + r * x.row_step + c * x.pixel_step, lanes) : (vec){0};
        transform_inputs(v[r], 1, tile);
    }
    UNROLLED for (int c = 0; c < side; c++) {
        vec column[MAX_SIDE];
        UNROLLED for (int r = 0; r < side; r++) column[r] = v[r][c];
        transform_inputs(column, 1, tile);
        UNROLLED for (int r = 0; r < side; r++) store(to + (r * side + c) * step, column[r]);
    }
}

// The part of a view that a tile covers, from a row and column on.
INLINE grid tile_of(const cv_pointers *pointers, const cv_cpu_view *view, const cv_cpu_slide *slides, int64_t image,
                    int64_t row, int64_t column) {
    int64_t offset =
        view->offset + image * view->batch_steps[0] + row * view->steps[CV_ROWS] + column * view->steps[CV_COLUMNS];
    return (grid){(float *)pointers->at[view->pointer] + offset, view->steps[CV_ROWS] * slides[CV_ROWS].dilation,
                  view->steps[CV_COLUMNS] * slides[CV_COLUMNS].dilation};
}

INLINE void transform_input_tile(const cv_pointers *pointers, const cv_cpu_winograd *w, const corner *at, float *to,
                                 int tile) {
    const cv_cpu_slide *slides = w->layer.slides;
    int64_t row = at->row - slides[CV_ROWS].pad, column = at->column - slides[CV_COLUMNS].pad;
    unsigned rows = inputs_present(&slides[CV_ROWS], row, tile + 2),
             columns = inputs_present(&slides[CV_COLUMNS], column, tile + 2);
    grid x = tile_of(pointers, &w->x, slides, at->image, row, column);
    int64_t channel = 0, channels = w->layer.inputs, step = w->input_step;
    int64_t spread = w->transforms_taps ? GROUP_FLOATS / LANES : 1;
    if ((rows & columns) == (1U << (tile + 2)) - 1)
        for (; channel + LANES <= channels; channel += LANES, x.data += LANES)
            transform_input_vector(to + channel * spread, step, x, ~0U, ~0U, LANES, tile);
    for (; channel < channels; channel += LANES, x.data += LANES)
        transform_input_vector(to + channel * spread, step, x, rows, columns, lanes_of(channels - channel), tile);
}

INLINE void transform_sums_vector(sink to, const float *sums, int64_t step, vec bias, int rows, tile_shape shape) {
    int tile = shape.pixels, side = tile + 2;
    vec v[MAX_TILE][MAX_SIDE];
    UNROLLED for (int c = 0; c < side; c++) {
        vec column[MAX_SIDE];
        UNROLLED for (int r = 0; r < side; r++) column[r] = load(sums + (r * side + c) * step);
        transform_sums(column, 1, tile);
        UNROLLED for (int r = 0; r < tile; r++) v[r][c] = column[r];
    }
    UNROLLED for (int r = 0; r < tile; r++) {
        if (r >= rows) break;
        transform_sums(v[r], 1, tile);
        UNROLLED for (int c = 0; c < tile; c++) v[r][c] += bias;
        finish_tile(v[r], shape, sink_from(to, r, 0, 0));
    }
}

static int outputs_present(const cv_cpu_slide *slide, int64_t first, int tile) {
    if (first + (tile - 1) * slide->dilation < slide->outputs) return tile;
    return (int)cv_larger(cv_divide_up(slide->outputs - first, slide->dilation), 0);
}

// Only undilated layers have a formula, or an output that cannot be written in place.
INLINE void transform_sums_tile(const cv_pointers *pointers, const cv_cpu_winograd *w, const corner *at,
                                int64_t first_channel, const float *sums, const float *bias, int tile) {
    const cv_cpu_layer *layer = &w->layer;
    const cv_cpu_epilogue *epilogue = &layer->epilogue;
    int rows = outputs_present(&layer->slides[CV_ROWS], at->row, tile),
        columns = outputs_present(&layer->slides[CV_COLUMNS], at->column, tile);
    int64_t channels = cv_smaller(layer->panel, layer->outputs - first_channel);
    float result[MAX_TILE * MAX_TILE * PANEL_VECTORS * LANES];
    sink to = {.y = {result, tile * channels, channels}, .finish = &epilogue->finish};
    if (w->writes_in_place)
        to.y = grid_from(tile_of(pointers, &w->y, layer->slides, at->image, at->row, at->column), 0, 0, first_channel);
    if (to.finish->adds_before || to.finish->adds_after)
        to.addend = grid_from(tile_of(pointers, &epilogue->operands[1], layer->slides, at->image, at->row, at->column),
                              0, 0, first_channel);
    for (int64_t channel = 0; channel < channels; channel += LANES)
        transform_sums_vector(sink_from(to, 0, 0, channel), sums + channel, w->sums_step, load(bias + channel), rows,
                              (tile_shape){tile, 1, columns, lanes_of(channels - channel)});
    if (w->writes_in_place && !epilogue->formula.count) return;
    region done = {{{at->image}, {0, at->row, at->column}, first_channel}, rows, columns, channels, false};
    complete(pointers, epilogue, w->writes_in_place ? NULL : &w->y, to.y, done);
}

// One panel's multiplications: for each position, all the block's tiles times that position's weights.
typedef struct panel_job {
    const cv_cpu_winograd *w;
    const float *weights;
    float *inputs, *sums;
    int64_t tiles, width;
    const char *upcoming;
    int64_t upcoming_step;
} panel_job;

static void multiply_by_transformed(const panel_job *p, int64_t positions) {
    static const cv_cpu_finish plain = {0};
    int64_t depth = p->w->layer.inputs, floats = depth * p->width;
    cv_multiply(&(product){.x = {p->inputs, p->w->input_step, cv_round_up(depth, LANES)},
                           .rows = positions,
                           .columns = p->tiles,
                           .channels = p->width,
                           .taps = {1, 1, 1},
                           .depth = depth,
                           .depth_step = 1,
                           .weights = p->weights,
                           .weights_step = floats,
                           .upcoming = p->weights + floats,
                           .upcoming_floats = positions * floats,
                           .to = {.y = {p->sums, p->w->sums_step, p->width}, .finish = &plain}});
}

INLINE void add_weights(vec sums[GROUP], const float *x, vec weights) {
    UNROLLED for (int t = 0; t < GROUP; t++) sums[t] += weights * splat(x[t * LANES]);
}

// Adds one input channel to one row of positions of a group of tiles. The first and last rows take one row of taps.
INLINE void add_taps(vec sums[MAX_SIDE][GROUP], const float *x, const float *taps, vec point, bool is_outer) {
    enum { POSITION = GROUP * LANES };
    vec g[3];
    UNROLLED for (int c = 0; c < 3; c++, taps += LANES) g[c] =
        is_outer ? load(taps) : evaluate_taps(load(taps), load(taps + 3 * LANES), load(taps + 6 * LANES), point);
    add_weights(sums[0], x, g[0]);
    add_weights(sums[MAX_SIDE - 1], x + (MAX_SIDE - 1) * POSITION, g[2]);
    UNROLLED for (int c = 1; c < MAX_SIDE - 1; c += 2) {
        vec even = g[0] + g[2] * (points[c] * points[c]);
        add_weights(sums[c], x + c * POSITION, in_register(g[1]) * points[c] + even);
        add_weights(sums[c + 1], x + (c + 1) * POSITION, even - g[1] * points[c]);
    }
}

INLINE void multiply_row_by_taps(panel_job *p, range inputs, int64_t first_tile, int row, bool is_outer) {
    int64_t depth = p->w->layer.inputs, step = p->w->sums_step;
    const float *x = p->inputs +
                     (first_tile / GROUP * cv_divide_up(depth, LANES) + inputs.first / LANES) * GROUP_FLOATS +
                     row * MAX_SIDE * GROUP * LANES;
    const float *taps = p->weights + (9 * inputs.first + (row == MAX_SIDE - 1 ? 6 : 0)) * LANES;
    const char *upcoming = p->upcoming;
    float *kept = p->sums + row * MAX_SIDE * step + first_tile * LANES;
    vec sums[MAX_SIDE][GROUP], point = splat(points[row]);
    UNROLLED for (int i = 0; i < MAX_SIDE * GROUP; i++) sums[i / GROUP][i % GROUP] =
        inputs.first ? load(kept + i / GROUP * step + i % GROUP * LANES) : (vec){0};
    for (int64_t left = length_of(inputs); left > 0; left -= LANES, x += GROUP_FLOATS) {
        for (const float *at = x, *end = x + lanes_of(left); at < end; at++, taps += 9 * LANES) {
            __builtin_prefetch(upcoming, 0, 2), __builtin_prefetch(upcoming + LINE_BYTES, 0, 2);
            upcoming += p->upcoming_step;
            add_taps(sums, at, taps, point, is_outer);
        }
    }
    p->upcoming = upcoming;
    if (inputs.end == depth)
        UNROLLED for (int i = 0; i < MAX_SIDE * GROUP; i++) sums[i / GROUP][i % GROUP] *=
            scales[row] * scales[i / GROUP];
    UNROLLED for (int i = 0; i < MAX_SIDE * GROUP; i++)
        store(kept + i / GROUP * step + i % GROUP * LANES, sums[i / GROUP][i % GROUP]);
}

static __attribute__((noinline)) void multiply_by_taps(panel_job *p) {
    // The taps of this many inputs stay in the L1 cache for all rows. Fewer load and store the sums more often.
    enum { INPUTS = 32 };
    int64_t depth = p->w->layer.inputs;
    p->upcoming = (const char *)(p->weights + 2 * INPUTS * 9 * LANES);
    p->upcoming_step = cv_divide_up(9 * sizeof(vec), MAX_SIDE * cv_divide_up(p->tiles, GROUP));
    for (range inputs = {0}; inputs.first < depth; inputs.first = inputs.end) {
        inputs.end = cv_smaller(inputs.first + INPUTS, depth);
        for (int64_t first = 0; first < p->tiles; first += GROUP)
            for (int row = 0; row < MAX_SIDE; row++)
                if (row == 0 || row == MAX_SIDE - 1)
                    multiply_row_by_taps(p, inputs, first, row, true);
                else
                    multiply_row_by_taps(p, inputs, first, row, false);
    }
}

INLINE void run_block(const cv_pointers *pointers, const cv_cpu_winograd *w, int64_t task, float *inputs, int tile) {
    const cv_cpu_layer *layer = &w->layer;
    range tiles = share_of(w->tiles, w->blocks, take_coordinate(&task, w->blocks));
    range panels = share_of(cv_divide_up(layer->outputs, layer->panel), w->parts, task);
    int64_t positions = (int64_t)(tile + 2) * (tile + 2), count = length_of(tiles),
            depth = cv_round_up(layer->inputs, LANES);
    float *sums = inputs + w->sums_offset;
    // The tiles that fill up the last group must hold no subnormal numbers, which are slow.
    if (w->transforms_taps && count % GROUP)
        memset(inputs + count / GROUP * GROUP * positions * depth, 0,
               (size_t)(GROUP * positions * depth) * sizeof(float));
    corner corners[CV_CPU_MAX_WINOGRAD_TILES];
    for (int64_t t = 0; t < count; t++) {
        corners[t] = corner_of(w, tiles.first + t);
        int64_t offset = w->transforms_taps ? t / GROUP * GROUP * positions * depth + t % GROUP * LANES : t * depth;
        transform_input_tile(pointers, w, &corners[t], inputs + offset, tile);
    }

    for (int64_t channel = panels.first * layer->panel; channel < panels.end * layer->panel; channel += layer->panel) {
        const float *bias = (float *)pointers->at[layer->weights.pointer] +
                            channel * (1 + (w->transforms_taps ? 9 : positions) * layer->inputs);
        int64_t width = cv_round_up(cv_smaller(layer->panel, layer->outputs - channel), LANES);
        panel_job p = {.w = w, .weights = bias + width, .inputs = inputs, .sums = sums, .tiles = count, .width = width};
        if (CAN_TRANSFORM_TAPS && w->transforms_taps)
            multiply_by_taps(&p);
        else
            multiply_by_transformed(&p, positions);
        for (int64_t t = 0; t < count; t++)
            transform_sums_tile(pointers, w, &corners[t], channel, sums + t * width, bias, tile);
    }
}

CV_KERNEL(winograd) {
    const cv_cpu_winograd *w = sizes;
    float *scratch = scratch_of(pointers, &w->scratch, slot);
    if (w->tile == 2)
        run_block(pointers, w, task, scratch, 2);
    else
        run_block(pointers, w, task, scratch, 4);
}
