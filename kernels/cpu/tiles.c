// cv_multiply on the matrix unit: two strips of pixels times one panel of up to two vectors at a time. The vector units
// finish each such block while the matrix unit sums the next.
#include "kernels/cpu/layer.h"
#include "kernels/cpu/tile_unit.h"

enum { STRIPS = 2, PANEL = CV_CPU_TILE_VECTORS * LANES, FINISHED_AT_ONCE = 8 };

// A strip's pixels must lie evenly. A line is one row, or all rows with the gaps between them, whose sums are dropped.
typedef struct layout {
    int64_t lines, length, row_length; // in pixels
    int64_t strips, height;            // of a line
    int64_t depth, steps;              // the words of each pixel that one instruction takes, and how often
} layout;

static layout lay_out(const product *job) {
    layout l = {.lines = job->rows, .length = job->columns, .row_length = job->columns};
    if (job->rows > 1 && job->x.pixel_step > 0 && job->x.row_step % job->x.pixel_step == 0) {
        int64_t row_length = job->x.row_step / job->x.pixel_step, length = (job->rows - 1) * row_length + job->columns;
        if (row_length >= job->columns &&
            cv_divide_up(length, TILE_ROWS) < job->rows * cv_divide_up(job->columns, TILE_ROWS))
            l = (layout){.lines = 1, .length = length, .row_length = row_length};
    }
    l.strips = cv_divide_up(l.length, TILE_ROWS), l.height = cv_divide_up(l.length, l.strips);
    l.depth = cv_cpu_tile_depth(job->depth);
    l.steps = job->taps[0] * job->taps[1] * job->taps[2] * job->depth / l.depth;
    return l;
}

// The last strip of a line starts early so as to end with it, and drops the pixels that the one before has made.
typedef struct strip {
    const float *x;
    int64_t dropped, row, column; // of the first pixel after those
} strip;

// Gives the strip that starts at pixel `first` of a line, and moves on.
INLINE strip take_strip(const product *job, const layout *l, int64_t *line, int64_t *first) {
    const int64_t start = cv_smaller(*first, l->length - l->height);
    strip s = {job->x.data + *line * job->x.row_step + start * job->x.pixel_step, *first - start, *line, *first};
    if (s.column >= l->row_length) s.row += s.column / l->row_length, s.column %= l->row_length;
    if ((*first += l->height) >= l->length) *first = 0, ++*line;
    return s;
}

// A block's sums, once they have left the matrix unit.
typedef struct backlog {
    _Alignas(64) float sums[STRIPS * TILE_ROWS + FINISHED_AT_ONCE][PANEL];
    strip strips[STRIPS];
    int finished, count; // strips
    int channels;
    sink to;
} backlog;

INLINE void finish_pixels(const product *job, const layout *l, const backlog *b, int vectors) {
    const strip *s = &b->strips[b->finished];
    const float(*sums)[PANEL] = b->sums + (int64_t)b->finished * TILE_ROWS;
    for (int64_t at = s->dropped, row = s->row, column = s->column, count; at < l->height;
         at += count, column += count) {
        if (column == l->row_length) column = 0, row++;
        count = column < job->columns ? cv_smaller(cv_smaller(job->columns - column, l->height - at), FINISHED_AT_ONCE)
                                      : l->row_length - column;
        if (column >= job->columns) continue;
        vec some[FINISHED_AT_ONCE * CV_CPU_TILE_VECTORS];
        UNROLLED for (int i = 0; i < FINISHED_AT_ONCE * vectors; i++) some[i] =
            load(sums[at + i / vectors] + (int64_t)(i % vectors) * LANES);
        tile_shape shape = {FINISHED_AT_ONCE, vectors, (int)count, b->channels - (vectors - 1) * LANES};
        finish_tile(some, shape, sink_from(b->to, row, column, 0));
    }
}

static __attribute__((noinline)) void finish_strip(const product *job, const layout *l, backlog *b) {
    if (b->channels > LANES)
        finish_pixels(job, l, b, 2);
    else
        finish_pixels(job, l, b, 1);
    b->finished++;
}

typedef struct fetcher {
    const char *next, *end;
    int64_t bytes; // for each step
} fetcher;

// Brings a quarter of one step's weights into the first-level cache. A tile's load would wait for them, and hold up the
// product that follows.
INLINE void fetch_weights(const float *step, int quarter, int vectors) {
    const int lines = TILE_ROWS / 4 * vectors;
    UNROLLED for (int i = quarter * lines; i < (quarter + 1) * lines; i++)
        __builtin_prefetch(step + i * CV_CPU_LINE_FLOATS);
}

// Tiles 0 to 3 are the sums, 4 and 5 the pixels, and 6 and 7 the weights.
INLINE void sum_strips(tile_unit *unit, const product *job, const layout *l, const strip *x, const float *bias,
                       fetcher *shared, backlog *b, int strips, int vectors) {
    const int64_t width = (int64_t)vectors * LANES, pixel_step = job->x.pixel_step, depth = l->depth;
    const float *weights = bias + width, *first = x[0].x, *second = x[1].x;
    const float *halfway = weights + (l->steps + 1) / 2 * depth * width;
    const bool streams = l->steps >= 12; // fewer steps of weights stay in the first-level cache
    fetcher ahead = *shared;
    LOAD_TILE(unit, 0, bias, 0);
    if (vectors > 1) LOAD_TILE(unit, 1, bias + LANES, 0);
    if (strips > 1) LOAD_TILE(unit, 2, bias, 0);
    if (strips > 1 && vectors > 1) LOAD_TILE(unit, 3, bias + LANES, 0);
    for (int64_t plane = 0; plane < job->taps[0]; plane++)
        for (int64_t row = 0; row < job->taps[1]; row++)
            for (int64_t column = 0; column < job->taps[2]; column++) {
                int64_t k = plane * job->tap_steps[0] + row * job->tap_steps[1] + column * job->tap_steps[2];
                for (int64_t end = k + job->depth; k < end; k += depth) {
                    LOAD_TILE(unit, 4, first + k, pixel_step);
                    LOAD_TILE(unit, 6, weights, width);
                    MULTIPLY_TILES(unit, 0, 4, 6);
                    if (streams) fetch_weights(weights + 2 * depth * width, 0, vectors);
                    if (vectors > 1) LOAD_TILE(unit, 7, weights + LANES, width);
                    if (vectors > 1) MULTIPLY_TILES(unit, 1, 4, 7);
                    if (streams) fetch_weights(weights + 2 * depth * width, 1, vectors);
                    if (strips > 1) LOAD_TILE(unit, 5, second + k, pixel_step);
                    if (strips > 1) MULTIPLY_TILES(unit, 2, 5, 6);
                    if (streams) fetch_weights(weights + 2 * depth * width, 2, vectors);
                    if (strips > 1 && vectors > 1) MULTIPLY_TILES(unit, 3, 5, 7);
                    if (streams) fetch_weights(weights + 2 * depth * width, 3, vectors);
                    for (int64_t left = ahead.bytes; left > 0 && ahead.next < ahead.end; left -= LINE_BYTES)
                        __builtin_prefetch(ahead.next, 0, 2), ahead.next += LINE_BYTES;
                    weights += depth * width;
                    if (weights == halfway && b->finished < b->count) finish_strip(job, l, b);
                }
            }
    *shared = ahead;
    while (b->finished < b->count) finish_strip(job, l, b);
    STORE_TILE(unit, 0, b->sums[0], PANEL);
    if (vectors > 1) STORE_TILE(unit, 1, b->sums[0] + LANES, PANEL);
    if (strips > 1) STORE_TILE(unit, 2, b->sums[TILE_ROWS], PANEL);
    if (strips > 1 && vectors > 1) STORE_TILE(unit, 3, b->sums[TILE_ROWS] + LANES, PANEL);
    b->strips[0] = x[0], b->strips[1] = x[1], b->finished = 0, b->count = strips;
}

INLINE void multiply_panel(tile_unit *unit, const product *job, const layout *l, int64_t channel, const float *bias,
                           fetcher ahead, backlog *b, int vectors) {
    const sink to = sink_from(job->to, 0, 0, channel);
    for (int64_t line = 0, first = 0; line < l->lines;) {
        strip strips[STRIPS];
        strips[0] = strips[1] = take_strip(job, l, &line, &first);
        if (line < l->lines) {
            strips[1] = take_strip(job, l, &line, &first);
            sum_strips(unit, job, l, strips, bias, &ahead, b, 2, vectors);
        } else {
            sum_strips(unit, job, l, strips, bias, &ahead, b, 1, vectors);
        }
        b->to = to, b->channels = (int)cv_smaller(job->channels - channel, PANEL);
    }
}

static fetcher fetcher_for(const layout *l, const float *from, int64_t floats) {
    const int64_t steps = cv_divide_up(l->lines * l->strips, STRIPS) * l->steps;
    if (!from || !steps) return (fetcher){0};
    return (fetcher){(const char *)from, (const char *)(from + floats),
                     cv_divide_up(floats * (int64_t)sizeof(float), steps)};
}

void cv_multiply_on_tiles(const product *job, int64_t panel_floats) {
    const layout l = lay_out(job);
    tile_unit unit = {.palette = 1};
    for (int t = 0; t < TILES; t++) {
        unit.rows[t] = (uint8_t)(t < 6 ? l.height : l.depth);
        unit.row_bytes[t] = (uint16_t)((t == 4 || t == 5 ? l.depth : LANES) * sizeof(float));
    }
    backlog b;
    b.finished = b.count = 0;
    START_TILES(&unit);
    const float *bias = job->bias;
    for (int64_t channel = 0; channel < job->channels; channel += PANEL, bias += panel_floats) {
        // With fewer strips the weights are probably in the cache, and fetching them would outweigh the sums.
        const fetcher ahead = channel + PANEL >= job->channels  ? fetcher_for(&l, job->upcoming, job->upcoming_floats)
                              : l.lines * l.strips > 2 * STRIPS ? fetcher_for(&l, bias + panel_floats, panel_floats)
                                                                : (fetcher){0};
        if (job->channels - channel > LANES)
            multiply_panel(&unit, job, &l, channel, bias, ahead, &b, 2);
        else
            multiply_panel(&unit, job, &l, channel, bias, ahead, &b, 1);
    }
    END_TILES(&unit);
    while (b.finished < b.count) finish_strip(job, &l, &b);
}
