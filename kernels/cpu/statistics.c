// Reductions and normalisations. A pass combines a set's elements, chunk by chunk, lane by lane, and then folds the
// lanes into one number for each set.
#include "kernels/cpu/block.h"
#include "kernels/cpu/functions.h"

enum { CHUNKS_PER_FOLD = 1024 }; // fewer keep long sums more accurate, and fold more often

// One set, or several side by side, and the chunk of it that a pass has reached.
typedef struct piece {
    const cv_pointers *pointers;
    const cv_cpu_statistics *s;
    int64_t start[CV_CPU_VIEWS];
    int64_t sets, columns, chunk_rows, chunk_columns, lanes;
    int64_t outer, row, column, height, width, offsets[CV_CPU_VIEWS];
    _Alignas(64) float chunk[CV_CPU_BLOCK];
} piece;

// All but the first are of the distance from a centre. The last two split the exponentials by whether it is zero.
typedef enum summand { VALUE, SQUARE, EXPONENTIAL, OFF_CENTRE, ON_CENTRE } summand;

static void start_piece(piece *p, const cv_pointers *pointers, const cv_cpu_statistics *s, int64_t index) {
    p->pointers = pointers, p->s = s;
    memset(p->start, 0, sizeof p->start);
    p->sets = 1, p->columns = s->columns.size;
    if (s->side_by_side) {
        int64_t first = take_coordinate(&index, cv_divide_up(s->columns.size, s->piece_columns)) * s->piece_columns;
        advance(p->start, &s->columns, first);
        p->sets = p->columns = cv_smaller(s->piece_columns, s->columns.size - first);
    }
    locate(p->start, &s->kept, index);
    p->chunk_columns = cv_smaller(p->columns, CV_CPU_BLOCK);
    p->chunk_rows = cv_smaller(CV_CPU_BLOCK / p->chunk_columns, s->rows.size);
    p->lanes = p->chunk_rows * p->chunk_columns;
}

static block chunk_of(const piece *p, int view) {
    const cv_cpu_statistics *s = p->s;
    return (block){element_at(p->pointers->at[view], s->dtypes[view], p->offsets[view]), s->dtypes[view],
                   s->rows.steps[view], s->columns.steps[view]};
}

static void start_pass(piece *p) { p->outer = p->row = 0, p->column = -p->chunk_columns; }

// Gives the next chunk of x, dense, or null after the last.
static const float *next_chunk(piece *p) {
    const cv_cpu_statistics *s = p->s;
    if ((p->column += p->chunk_columns) >= p->columns) p->column = 0, p->row += p->chunk_rows;
    if (p->row >= s->rows.size) p->row = 0, p->outer++;
    if (p->outer == cv_cpu_nest_size(&s->reduced)) return NULL;
    p->height = cv_smaller(p->chunk_rows, s->rows.size - p->row);
    p->width = cv_smaller(p->chunk_columns, p->columns - p->column);
    memcpy(p->offsets, p->start, sizeof p->offsets);
    locate(p->offsets, &s->reduced, p->outer);
    advance(p->offsets, &s->rows, p->row);
    advance(p->offsets, &s->columns, p->column);
    block x = chunk_of(p, 0);
    if (x.dtype == CONVOY_FLOAT32 && x.column_step == 1 && (p->height == 1 || x.row_step == p->width)) return x.data;
    cv_copy_block(float_rows(p->chunk, p->width), x, p->height, p->width);
    return p->chunk;
}

INLINE float identity(cv_reduction kind) {
    return kind == CV_MAXIMUM ? -INFINITY : kind == CV_MINIMUM ? INFINITY : kind == CV_PRODUCT ? 1.0F : 0.0F;
}

INLINE vec combine(cv_reduction kind, vec a, vec b) {
    return kind == CV_MAXIMUM ? maximum(a, b) : kind == CV_MINIMUM ? minimum(a, b) : kind == CV_PRODUCT ? a * b : a + b;
}

INLINE void fill(float *lanes, int64_t count, float value) {
    for (int64_t i = 0; i < count; i += LANES) store(lanes + i, splat(value));
}

// Moves the lanes into the sets' totals, and starts them again.
INLINE void fold(const piece *p, cv_reduction kind, float *lanes, float *totals) {
    if (p->sets == 1) {
        vec all = load(lanes);
        for (int64_t i = LANES; i < p->lanes; i += LANES) all = combine(kind, all, load(lanes + i));
        UNROLLED for (int i = 1; i < LANES; i *= 2) all =
            combine(kind, __builtin_shufflevector(all, all, ZIP_LOW), __builtin_shufflevector(all, all, ZIP_HIGH));
        store(totals, combine(kind, load(totals), all));
    }
    for (int64_t first = 0; first < p->lanes && p->sets > 1; first += p->sets)
        for (int64_t i = 0; i < p->sets; i += LANES)
            store(totals + i, combine(kind, load(totals + i), load_part(lanes + first + i, lanes_of(p->sets - i))));
    fill(lanes, p->lanes, identity(kind));
}

INLINE vec summand_of(summand what, vec x) {
    switch (what) {
    case SQUARE: return x * x;
    case EXPONENTIAL: return vector_exp(x);
    case OFF_CENTRE: return choose(x == 0.0F, splat(0), vector_exp(x));
    case ON_CENTRE: return choose(x == 0.0F, splat(1), splat(0));
    default: return x;
    }
}

INLINE void run_pass(piece *p, cv_reduction kind, summand what, const float *centres, float *totals) {
    _Alignas(64) float lanes[CV_CPU_BLOCK];
    fill(lanes, p->lanes, identity(kind));
    fill(totals, p->sets, identity(kind));
    start_pass(p);
    int64_t chunks = 0;
    for (const float *x; (x = next_chunk(p));) {
        int64_t count = p->height * p->width;
        for (int64_t i = 0; i < count; i += LANES) {
            vec value = load_part(x + i, lanes_of(count - i));
            if (what != VALUE) value -= load(centres + i);
            value = summand_of(what, value);
            value = combine(kind, load(lanes + i), value);
            if (count - i >= LANES)
                store(lanes + i, value); // which, unlike a part, the next load need not wait for
            else
                store_part(lanes + i, value, (int)(count - i));
        }
        if (++chunks % CHUNKS_PER_FOLD == 0) fold(p, kind, lanes, totals);
    }
    fold(p, kind, lanes, totals);
}

static void reduce_piece(piece *p, cv_reduction kind, float *totals) {
    switch (kind) {
    case CV_MAXIMUM: run_pass(p, CV_MAXIMUM, VALUE, NULL, totals); break;
    case CV_MINIMUM: run_pass(p, CV_MINIMUM, VALUE, NULL, totals); break;
    case CV_PRODUCT: run_pass(p, CV_PRODUCT, VALUE, NULL, totals); break;
    default: run_pass(p, CV_SUM, VALUE, NULL, totals);
    }
    for (int64_t i = 0; i < p->sets && kind == CV_MEAN; i++) totals[i] /= (float)p->s->set_size;
}

// Turns a number for each set into one for each lane.
static void spread(const piece *p, float *numbers) {
    if (p->sets == 1) fill(numbers, p->lanes, numbers[0]);
    for (int64_t i = p->sets; i < p->lanes && p->sets > 1; i += p->sets)
        memcpy(numbers + i, numbers, (size_t)p->sets * sizeof *numbers);
}

// Finds the first or last element that equals its set's extreme, which is NaN if any element is.
static void find_positions(piece *p, float *extremes, int64_t *positions) {
    _Alignas(64) int32_t found[CV_CPU_BLOCK]; // for each lane, the position of its chunk
    bool last = p->s->last_index;
    spread(p, extremes);
    memset(found, -1, sizeof found);
    start_pass(p);
    for (const float *x; (x = next_chunk(p));) {
        int32_t chunk = (int32_t)(p->s->side_by_side ? p->row : p->column);
        for (int64_t i = 0, count = p->height * p->width; i < count; i++)
            found[i] = ((x[i] == extremes[i]) | (isnan(x[i]) != 0)) & (last | (found[i] < 0)) ? chunk : found[i];
    }
    for (int64_t set = 0; set < p->sets; set++) {
        positions[set] = last ? 0 : INT64_MAX;
        for (int64_t i = set, within = 0; i < p->lanes; i += p->sets, within++)
            if (found[i] >= 0) positions[set] = (last ? cv_larger : cv_smaller)(positions[set], found[i] + within);
    }
}

CV_KERNEL(reduce) {
    const cv_cpu_statistics *s = sizes;
    range pieces = share_of(s->pieces, s->tasks, task);
    for (int64_t index = pieces.first; index < pieces.end; index++) {
        piece p;
        _Alignas(64) float totals[CV_CPU_BLOCK];
        int64_t positions[CV_CPU_BLOCK];
        block result = float_rows(totals, 0);
        start_piece(&p, pointers, s, index);
        reduce_piece(&p,
                     s->reduction == CV_ARGMAX   ? CV_MAXIMUM
                     : s->reduction == CV_ARGMIN ? CV_MINIMUM
                                                 : s->reduction,
                     totals);
        if (s->reduction >= CV_ARGMAX) {
            find_positions(&p, totals, positions);
            result = (block){positions, CONVOY_INT64, 0, 1};
        }
        memcpy(p.offsets, p.start, sizeof p.offsets);
        cv_copy_block(chunk_of(&p, 1), result, 1, p.sets);
    }
}

// Leaves out the largest element's own 1, beside which a small rest would lose its digits.
static void sum_rest(piece *p, const float *centres, float *rests) {
    _Alignas(64) float ties[CV_CPU_BLOCK];
    run_pass(p, CV_SUM, OFF_CENTRE, centres, rests);
    run_pass(p, CV_SUM, ON_CENTRE, centres, ties);
    for (int64_t i = 0; i < p->sets; i++) rests[i] += ties[i] - 1;
}

// Finds what each set is moved by, and what it is then multiplied by or, for a logarithm, moved by again.
static void measure(piece *p, float *centres, float *factors) {
    cv_normalization kind = p->s->normalization;
    reduce_piece(p, kind == CV_STANDARDIZE ? CV_MEAN : CV_MAXIMUM, centres);
    spread(p, centres);
    if (kind == CV_STANDARDIZE)
        run_pass(p, CV_SUM, SQUARE, centres, factors);
    else if (kind == CV_SOFTMAX)
        run_pass(p, CV_SUM, EXPONENTIAL, centres, factors);
    else
        sum_rest(p, centres, factors);
    for (int64_t i = 0; i < p->sets; i++)
        factors[i] = kind == CV_STANDARDIZE ? 1 / sqrtf(factors[i] / (float)p->s->set_size + p->s->epsilon)
                     : kind == CV_SOFTMAX   ? 1 / factors[i]
                                            : log1pf(factors[i]);
    spread(p, factors);
}

CV_KERNEL(normalize) {
    const cv_cpu_statistics *s = sizes;
    range pieces = share_of(s->pieces, s->tasks, task);
    for (int64_t index = pieces.first; index < pieces.end; index++) {
        piece p;
        _Alignas(64) float centres[CV_CPU_BLOCK], factors[CV_CPU_BLOCK];
        start_piece(&p, pointers, s, index);
        measure(&p, centres, factors);
        start_pass(&p);
        for (const float *x; (x = next_chunk(&p));) {
            for (int64_t i = 0, count = p.height * p.width; i < count; i += LANES) {
                vec value = load_part(x + i, lanes_of(count - i)) - load(centres + i);
                if (s->normalization == CV_SOFTMAX) value = vector_exp(value);
                store(p.chunk + i,
                      s->normalization == CV_LOG_SOFTMAX ? value - load(factors + i) : value * load(factors + i));
            }
            block operands[CV_MAX_OPERANDS] = {float_rows(p.chunk, p.width)};
            for (int i = 1; i < s->operand_count; i++) operands[i] = chunk_of(&p, i);
            cv_evaluate(&s->formula, operands, chunk_of(&p, s->operand_count), p.height, p.width);
        }
    }
}
