// cv_multiply on the matrix unit: two strips of pixels times up to two vectors of a panel at a time.
#include "kernels/cpu/layer.h"
#include "kernels/cpu/tile_unit.h"

enum { STRIPS = 2, SUM_STEP = CV_CPU_TILE_VECTORS * LANES, FINISHED_AT_ONCE = 8 };

// A strip's pixels must lie evenly. A line is one row, or all rows with the gaps between them, whose sums are dropped.
typedef struct layout {
    int64_t lines, length, row_length; // in pixels
    int64_t strips, height;            // of a line
    int64_t depth;                     // the words of each pixel that one instruction takes
} layout;

static layout lay_out(const product *job) {
    layout l = {.lines = job->rows, .length = job->columns, .row_length = job->columns};
    if (job->x.pixel_step > 0 && job->x.row_step % job->x.pixel_step == 0) {
        int64_t row_length = job->x.row_step / job->x.pixel_step, length = (job->rows - 1) * row_length + job->columns;
        if (row_length >= job->columns &&
            cv_divide_up(length, TILE_ROWS) < job->rows * cv_divide_up(job->columns, TILE_ROWS))
            l = (layout){.lines = 1, .length = length, .row_length = row_length};
    }
    l.strips = cv_divide_up(l.length, TILE_ROWS), l.height = cv_divide_up(l.length, l.strips);
    l.depth = cv_cpu_tile_depth(job->depth);
    return l;
}

// The last strip of a line starts early so as to end with it, and drops the pixels that the one before has made.
typedef struct strip {
    int64_t line, start, first_new;
} strip;

static strip strip_number(const layout *l, int64_t number) {
    int64_t first = take_coordinate(&number, l->strips) * l->height;
    return (strip){number, cv_smaller(first, l->length - l->height), first};
}

INLINE void finish_strip(const product *job, const layout *l, strip s, const float *sums, int vectors) {
    int64_t row = s.line, column = s.first_new;
    if (column >= l->row_length) row += column / l->row_length, column %= l->row_length;
    for (int64_t at = s.first_new - s.start, count; at < l->height; at += count, column += count) {
        if (column == l->row_length) column = 0, row++;
        count = column < job->columns ? cv_smaller(cv_smaller(job->columns - column, l->height - at), FINISHED_AT_ONCE)
                                      : l->row_length - column;
        if (column >= job->columns) continue;
        vec some[FINISHED_AT_ONCE * CV_CPU_TILE_VECTORS];
        UNROLLED for (int i = 0; i < FINISHED_AT_ONCE * vectors; i++) some[i] =
            load(sums + (at + i / vectors) * SUM_STEP + (int64_t)(i % vectors) * LANES);
        tile_shape shape = {FINISHED_AT_ONCE, vectors, (int)count, (int)job->channels - (vectors - 1) * LANES};
        finish_tile(some, shape, sink_from(job->to, row, column, 0));
    }
}

typedef struct fetcher {
    const char *next, *end;
    int64_t bytes; // for each step
} fetcher;

// Tiles 0 to 3 are the sums, 4 and 5 the pixels, and 6 and 7 the weights.
INLINE void sum_strips(tile_unit *unit, const product *job, const layout *l, const float *const *x, fetcher *ahead,
                       int strips, int vectors) {
    const int64_t width = (int64_t)vectors * LANES, pixel_step = job->x.pixel_step;
    const float *weights = job->weights;
    LOAD_TILE(unit, 0, job->bias, 0);
    if (vectors > 1) LOAD_TILE(unit, 1, job->bias + LANES, 0);
    if (strips > 1) LOAD_TILE(unit, 2, job->bias, 0);
    if (strips > 1 && vectors > 1) LOAD_TILE(unit, 3, job->bias + LANES, 0);
    for (int64_t plane = 0; plane < job->taps[0]; plane++)
        for (int64_t row = 0; row < job->taps[1]; row++)
            for (int64_t column = 0; column < job->taps[2]; column++) {
                int64_t k = plane * job->tap_steps[0] + row * job->tap_steps[1] + column * job->tap_steps[2];
                for (int64_t end = k + job->depth; k < end; k += l->depth, weights += l->depth * width) {
                    LOAD_TILE(unit, 4, x[0] + k, pixel_step);
                    LOAD_TILE(unit, 6, weights, width);
                    MULTIPLY_TILES(unit, 0, 4, 6);
                    if (vectors > 1) LOAD_TILE(unit, 7, weights + LANES, width);
                    if (vectors > 1) MULTIPLY_TILES(unit, 1, 4, 7);
                    if (strips > 1) LOAD_TILE(unit, 5, x[1] + k, pixel_step);
                    if (strips > 1) MULTIPLY_TILES(unit, 2, 5, 6);
                    if (strips > 1 && vectors > 1) MULTIPLY_TILES(unit, 3, 5, 7);
                    for (int64_t left = ahead->bytes; left > 0 && ahead->next < ahead->end; left -= LINE_BYTES)
                        __builtin_prefetch(ahead->next, 0, 2), ahead->next += LINE_BYTES;
                }
            }
}

INLINE void multiply_on_tiles(tile_unit *unit, const product *job, const layout *l, int vectors) {
    _Alignas(64) float sums[STRIPS * TILE_ROWS + FINISHED_AT_ONCE][SUM_STEP];
    const int64_t count = l->lines * l->strips;
    const int64_t steps =
        cv_divide_up(count, STRIPS) * job->taps[0] * job->taps[1] * job->taps[2] * job->depth / l->depth;
    fetcher ahead = {0};
    if (job->upcoming && steps)
        ahead = (fetcher){(const char *)job->upcoming, (const char *)(job->upcoming + job->upcoming_floats),
                          cv_divide_up(job->upcoming_floats * (int64_t)sizeof(float), steps)};
    for (int64_t first = 0; first < count; first += STRIPS) {
        const bool is_pair = first + 1 < count;
        const strip strips[STRIPS] = {strip_number(l, first), strip_number(l, first + is_pair)};
        const float *x[STRIPS];
        for (int i = 0; i < STRIPS; i++)
            x[i] = job->x.data + strips[i].line * job->x.row_step + strips[i].start * job->x.pixel_step;
        if (is_pair)
            sum_strips(unit, job, l, x, &ahead, 2, vectors);
        else
            sum_strips(unit, job, l, x, &ahead, 1, vectors);
        STORE_TILE(unit, 0, sums[0], SUM_STEP);
        if (vectors > 1) STORE_TILE(unit, 1, sums[0] + LANES, SUM_STEP);
        if (is_pair) STORE_TILE(unit, 2, sums[TILE_ROWS], SUM_STEP);
        if (is_pair && vectors > 1) STORE_TILE(unit, 3, sums[TILE_ROWS] + LANES, SUM_STEP);
        for (int i = 0; i <= is_pair; i++) finish_strip(job, l, strips[i], sums[(int64_t)i * TILE_ROWS], vectors);
    }
}

void cv_multiply_on_tiles(const product *job) {
    const layout l = lay_out(job);
    tile_unit unit = {.palette = 1};
    for (int t = 0; t < TILES; t++) {
        unit.rows[t] = (uint8_t)(t < 6 ? l.height : l.depth);
        unit.row_bytes[t] = (uint16_t)((t == 4 || t == 5 ? l.depth : LANES) * sizeof(float));
    }
    START_TILES(&unit);
    if (job->channels > LANES)
        multiply_on_tiles(&unit, job, &l, 2);
    else
        multiply_on_tiles(&unit, job, &l, 1);
    END_TILES(&unit);
}
