// The gradient of a convolution's weights, as a product that sums over pixels.
#include "kernels/cpu/layer.h"

enum { PIXELS = CV_CPU_GRADIENT_PIXELS };

// Some pixels of dy that lie in one row, and where they come among those that are gathered together.
typedef struct run {
    place start;
    int64_t length, number;
} run;

typedef struct gathering {
    const cv_pointers *pointers;
    const cv_cpu_gradient *sizes;
    int64_t group, pixels;
    int run_count;
    run runs[PIXELS];
} gathering;

static void find_runs(gathering *g, range pixels) {
    const cv_cpu_slide *slides = g->sizes->layer.slides;
    g->pixels = length_of(pixels), g->run_count = 0;
    for (int64_t next = pixels.first; next < pixels.end;) {
        run *r = &g->runs[g->run_count++];
        *r = (run){.number = next - pixels.first};
        int64_t rest = next;
        for (int i = CV_COLUMNS; i >= CV_PLANES; i--) r->start.at[i] = take_coordinate(&rest, slides[i].outputs);
        r->start.batch[0] = rest;
        r->length = cv_smaller(slides[CV_COLUMNS].outputs - r->start.at[CV_COLUMNS], pixels.end - next);
        next += r->length;
    }
}

static void gather_dy(const gathering *g, range channels, block to) {
    for (const run *r = g->runs; r < g->runs + g->run_count; r++) {
        place from = r->start;
        from.channel = channels.first;
        cv_copy_block(block_from(to, r->number, 0), view_row(g->pointers, &g->sizes->dy, &from), r->length,
                      length_of(channels));
    }
}

static void clear(block to, range pixels, int64_t channels) {
    static const float zero;
    if (length_of(pixels) > 0)
        cv_copy_block(block_from(to, pixels.first, 0), (block){(float *)&zero, CONVOY_FLOAT32, 0, 0}, length_of(pixels),
                      channels);
}

// What one tap multiplies each pixel by, as pixels by channels.
static void gather_x(const gathering *g, int64_t tap, range channels, block to) {
    const cv_cpu_slide *slides = g->sizes->layer.slides, *along = &slides[CV_COLUMNS];
    int64_t shifts[3];
    for (int i = CV_COLUMNS; i >= CV_PLANES; i--)
        shifts[i] = take_coordinate(&tap, slides[i].taps) * slides[i].dilation - slides[i].pad;
    range inside = {cv_divide_up(cv_larger(-shifts[CV_COLUMNS], 0), along->stride),
                    cv_divide_up(cv_larger(along->inputs - shifts[CV_COLUMNS], 0), along->stride)};
    int64_t filled = 0;
    for (const run *r = g->runs; r < g->runs + g->run_count; r++) {
        int64_t column = r->start.at[CV_COLUMNS];
        range columns = {cv_larger(column, inside.first), cv_smaller(column + r->length, inside.end)};
        place from = r->start;
        from.at[CV_COLUMNS] = columns.first, from.channel = channels.first;
        bool exists = length_of(columns) > 0;
        for (int i = CV_PLANES; i <= CV_COLUMNS; i++) {
            from.at[i] = from.at[i] * slides[i].stride + shifts[i];
            exists = exists && from.at[i] >= 0 && from.at[i] < slides[i].inputs;
        }
        if (!exists) continue;
        int64_t first = r->number + columns.first - column;
        block pixels = view_row(g->pointers, &g->sizes->x, &from);
        pixels.row_step *= along->stride;
        clear(to, (range){filled, first}, length_of(channels));
        cv_copy_block(block_from(to, first, 0), pixels, length_of(columns), length_of(channels));
        filled = first + length_of(columns);
    }
    clear(to, (range){filled, g->pixels}, length_of(channels));
}

// A task's sums, and its thread's room for the two operands.
typedef struct part {
    range rows, outputs;
    grid sums; // its pixels are the rows
    bool adds;
    float *x, *dy;
} part;

// Keeps whichever axis x has innermost, so that gathering is no transposition.
static block gather_rows(const gathering *g, const part *p) {
    const cv_cpu_gradient *s = g->sizes;
    int64_t inputs = s->layer.inputs;
    bool has_planes = s->x.channel_step != 1;
    block to = {p->x, CONVOY_FLOAT32, has_planes ? 1 : s->x_step, has_planes ? s->x_step : 1};
    for (int64_t row = p->rows.first, count; row < p->rows.end; row += count) {
        int64_t first = g->group * inputs + row % inputs;
        count = cv_smaller(inputs - row % inputs, p->rows.end - row);
        gather_x(g, row / inputs, (range){first, first + count}, block_from(to, 0, row - p->rows.first));
    }
    return to;
}

static void add_dense(const gathering *g, const part *p) {
    const cv_cpu_layer *layer = &g->sizes->layer;
    const cv_cpu_finish finish = {.adds_before = p->adds};
    block x = gather_rows(g, p);
    for (int64_t first = p->outputs.first; first < p->outputs.end; first += layer->panel) {
        int64_t channels = cv_smaller(layer->panel, p->outputs.end - first), width = cv_round_up(channels, LANES);
        int64_t start = g->group * layer->outputs + first;
        if (width > channels) memset(p->dy, 0, (size_t)(g->pixels * width) * sizeof(float));
        gather_dy(g, (range){start, start + channels}, float_rows(p->dy, width));
        grid sums = grid_from(p->sums, 0, p->rows.first, first);
        cv_multiply(&(product){.x = {p->x, 0, x.column_step},
                               .rows = 1,
                               .columns = length_of(p->rows),
                               .channels = channels,
                               .taps = {1, 1, x.row_step == 1 ? 1 : g->pixels},
                               .tap_steps = {0, 0, x.row_step},
                               .depth = x.row_step == 1 ? g->pixels : 1,
                               .weights = p->dy,
                               .to = {sums, sums, &finish}});
    }
}

// Four sums at a time hide the latency of an addition.
static vec sum_products(const float *a, const float *b, int64_t pixels, int64_t step, int lanes) {
    vec sums[4] = {0};
    for (int64_t first = 0; first < pixels; first += 4) {
        UNROLLED for (int i = 0; i < 4; i++) {
            if (first + i < pixels)
                sums[i] += load_part(a + (first + i) * step, lanes) * load_part(b + (first + i) * step, lanes);
        }
    }
    return sums[0] + sums[1] + (sums[2] + sums[3]);
}

static void add_depthwise(const gathering *g, const part *p) {
    int64_t panel = g->sizes->layer.panel;
    for (int64_t first = p->outputs.first; first < p->outputs.end; first += panel) {
        range channels = {first, cv_smaller(first + panel, p->outputs.end)};
        gather_dy(g, channels, float_rows(p->dy, panel));
        for (int64_t tap = p->rows.first; tap < p->rows.end; tap++) {
            gather_x(g, tap, channels, float_rows(p->x, panel));
            float *sums = grid_from(p->sums, 0, tap, first).data;
            for (int64_t c = 0; c < length_of(channels); c += LANES) {
                int lanes = lanes_of(length_of(channels) - c);
                vec sum = sum_products(p->x + c, p->dy + c, g->pixels, panel, lanes);
                store_part(sums + c, p->adds ? sum + load_part(sums + c, lanes) : sum, lanes);
            }
        }
    }
}

static grid sums_of(const cv_pointers *pointers, const cv_cpu_gradient *s, int64_t share, int64_t group) {
    int64_t first_row = (share * s->layer.groups + group) * s->rows;
    return (grid){(float *)pointers->at[s->sums_pointer] + first_row * s->layer.outputs, 0, s->layer.outputs};
}

CV_KERNEL(gradient) {
    const cv_cpu_gradient *s = sizes;
    const cv_cpu_layer *layer = &s->layer;
    part p = {.dy = scratch_of(pointers, &s->scratch, slot)};
    p.x = p.dy + PIXELS * layer->panel;
    p.rows = share_of(s->rows, s->row_parts, take_coordinate(&task, s->row_parts));
    range panels =
        share_of(cv_divide_up(layer->outputs, layer->panel), s->panel_parts, take_coordinate(&task, s->panel_parts));
    p.outputs = (range){panels.first * layer->panel, cv_smaller(panels.end * layer->panel, layer->outputs)};
    gathering g;
    g.pointers = pointers, g.sizes = s, g.group = take_coordinate(&task, layer->groups);
    p.sums = sums_of(pointers, s, task, g.group);
    range pixels = share_of(s->pixels, s->shares, task);
    for (int64_t first = pixels.first; first < pixels.end; first += PIXELS, p.adds = true) {
        find_runs(&g, (range){first, cv_smaller(first + PIXELS, pixels.end)});
        (layer->kind == CV_CPU_DENSE ? add_dense : add_depthwise)(&g, &p);
    }
}

// A view of the weights has their outputs as its batch. This gives one tap of it, as inputs by outputs.
static block tap_of(const cv_pointers *pointers, const cv_cpu_view *view, const place *p) {
    return (block){view_row(pointers, view, p).data, view->dtype, view->channel_step, view->batch_steps[0]};
}

static void finish_rows(const cv_pointers *pointers, const cv_cpu_gradient *s, int64_t group, int64_t tap,
                        range inputs) {
    const cv_cpu_layer *layer = &s->layer;
    int64_t row = tap * layer->inputs + inputs.first, count = length_of(inputs) * layer->outputs;
    float *sums = grid_from(sums_of(pointers, s, 0, group), 0, row, 0).data;
    for (int64_t share = 1; share < s->shares; share++) {
        const float *more = grid_from(sums_of(pointers, s, share, group), 0, row, 0).data;
        for (int64_t i = 0; i < count; i++) sums[i] += more[i];
    }
    place p = {.batch = {group * layer->outputs}, .channel = inputs.first};
    for (int i = CV_COLUMNS; i >= CV_PLANES; i--) p.at[i] = take_coordinate(&tap, layer->slides[i].taps);
    block operands[CV_MAX_OPERANDS] = {float_rows(sums, layer->outputs)};
    for (int i = 1; i < layer->epilogue.operand_count; i++)
        operands[i] = tap_of(pointers, &layer->epilogue.operands[i], &p);
    cv_evaluate(&layer->epilogue.formula, operands, tap_of(pointers, &s->dw, &p), length_of(inputs), layer->outputs);
}

CV_KERNEL(gradient_finish) {
    const cv_cpu_gradient *s = sizes;
    int64_t inputs = s->layer.inputs, first = take_coordinate(&task, cv_divide_up(inputs, LANES)) * LANES;
    for (int64_t tap = 0; tap < s->rows / inputs; tap++)
        finish_rows(pointers, s, task, tap, (range){first, cv_smaller(first + LANES, inputs)});
}
