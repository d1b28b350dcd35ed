// Applies formulas term by term to blocks small enough to stay in the L1 cache.
#include "kernels/cpu/block.h"
#include "kernels/cpu/functions.h"

#define EACH_LANE(function)                                                                                            \
    INLINE vec each_##function(vec x) {                                                                                \
        for (int i = 0; i < LANES; i++) x[i] = function(x[i]);                                                         \
        return x;                                                                                                      \
    }
EACH_LANE(sqrtf)
EACH_LANE(sinf)
EACH_LANE(cosf)
EACH_LANE(floorf)
EACH_LANE(ceilf)
EACH_LANE(rintf)

// The shared formulas have conditions, which C allows only on scalars: the compiler vectorises their loops.
#define cv_fmod fmodf
#define cv_pow(a, b) ((b) == 2.0F ? (a) * (a) : powf(a, b))
#define cv_max(a, b) ((a) > (b) || isnan(a) ? (a) : (b))
#define cv_min(a, b) ((a) < (b) || isnan(a) ? (a) : (b))
#define cv_abs fabsf

#define SCALAR_FUNCTION(function, type, formula)                                                                       \
    static void function(void *result, const void *const *arguments, int64_t count) {                                  \
        const type *first = arguments[0], *second = arguments[1], *third = arguments[2];                               \
        for (int64_t i = 0; i < count; i++) {                                                                          \
            __attribute__((unused)) type a = first[i], b = second[i], c = third[i];                                    \
            ((type *)result)[i] = (formula);                                                                           \
        }                                                                                                              \
    }
#define X(NAME, name, arity, real, integer)                                                                            \
    SCALAR_FUNCTION(real_##name, float, real) SCALAR_FUNCTION(integer_##name, int64_t, integer)
CV_SHARED_FORMULAS(X)
#undef X

#undef cv_max
#undef cv_abs
#define cv_max(a, b) maximum(splat(a), splat(b))
#define cv_abs vector_abs
#define cv_quotient(a, b) ((a) / (b))
#define cv_exp vector_exp
#define cv_log vector_log
#define cv_log1p vector_log1p
#define cv_tanh vector_tanh
#define cv_erf vector_erf
#define cv_sqrt each_sqrtf
#define cv_sin each_sinf
#define cv_cos each_cosf
#define cv_floor each_floorf
#define cv_ceil each_ceilf
#define cv_rint each_rintf

#define X(NAME, name, arity, formula)                                                                                  \
    static void real_##name(void *result, const void *const *arguments, int64_t count) {                               \
        const float *first = arguments[0];                                                                             \
        for (int64_t i = 0; i < count; i += LANES) {                                                                   \
            vec a = load_part(first + i, lanes_of(count - i));                                                         \
            store_part((float *)result + i, formula, lanes_of(count - i));                                             \
        }                                                                                                              \
    }
CV_FLOAT_FORMULAS(X)
#undef X

typedef void term_function(void *result, const void *const *arguments, int64_t count);
#define X(NAME, name, ...) [CV_TERM_##NAME] = real_##name,
static term_function *const real_functions[] = {CV_SHARED_FORMULAS(X) CV_FLOAT_FORMULAS(X)};
#undef X
#define X(NAME, name, ...) [CV_TERM_##NAME] = integer_##name,
static term_function *const integer_functions[] = {CV_SHARED_FORMULAS(X)};
#undef X

// Each term's values for the current chunk lie dense and row-major, in the room kept for it or in an operand.
typedef struct evaluation {
    const cv_formula *formula;
    int64_t rows, columns;
    const void *values[CV_MAX_TERMS];
    const void *loaded_from[CV_MAX_TERMS];
    _Alignas(64) char room[CV_MAX_TERMS + 1][CV_CPU_BLOCK * sizeof(int64_t) + 64]; // the 64 spread them over the cache
} evaluation;

static convoy_dtype held_as(const cv_term *term) {
    return cv_dtype_is_float(term->dtype) ? CONVOY_FLOAT32 : CONVOY_INT64;
}

static block dense(const evaluation *e, const void *data, convoy_dtype dtype) {
    return (block){(void *)data, dtype, e->columns, 1};
}

static bool is_dense(const evaluation *e, block b, convoy_dtype dtype) {
    return b.dtype == dtype && (b.column_step == 1 || e->columns == 1) && (b.row_step == e->columns || e->rows == 1);
}

static void pass_through(evaluation *e, block to, convoy_dtype narrow, block from) {
    block between = dense(e, e->room[CV_MAX_TERMS], narrow);
    cv_copy_block(between, from, e->rows, e->columns);
    cv_copy_block(to, between, e->rows, e->columns);
}

static void load_operand(evaluation *e, int t, block from) {
    convoy_dtype dtype = held_as(&e->formula->terms[t]);
    bool in_place = is_dense(e, from, dtype);
    e->values[t] = in_place ? from.data : e->room[t];
    if (in_place || e->loaded_from[t] == from.data) return;
    cv_copy_block(dense(e, e->room[t], dtype), from, e->rows, e->columns);
    e->loaded_from[t] = from.data;
}

static void compute_term(evaluation *e, int t, void *to) {
    const cv_term *term = &e->formula->terms[t];
    block result = dense(e, to, held_as(term));
    const void *arguments[3];
    for (int i = 0; i < 3; i++) arguments[i] = e->values[term->args[i < cv_term_arity(term->kind) ? i : 0]];
    if (term->kind == CV_TERM_CAST) {
        pass_through(e, result, term->dtype, dense(e, arguments[0], held_as(&e->formula->terms[term->args[0]])));
    } else if (result.dtype == CONVOY_FLOAT32) {
        real_functions[term->kind](to, arguments, e->rows * e->columns);
    } else {
        integer_functions[term->kind](to, arguments, e->rows * e->columns);
        if (term->dtype != CONVOY_INT64) pass_through(e, result, term->dtype, result);
    }
    e->values[t] = to;
}

static void evaluate_chunk(evaluation *e, const block *operands, block result, int64_t row, int64_t column) {
    int last = e->formula->count - 1;
    convoy_dtype dtype = held_as(&e->formula->terms[last]);
    result = block_from(result, row, column);
    for (int t = 0; t <= last; t++) {
        const cv_term *term = &e->formula->terms[t];
        if (term->kind == CV_TERM_OPERAND)
            load_operand(e, t, block_from(operands[term->args[0]], row, column));
        else if (term->kind != CV_TERM_CONSTANT)
            compute_term(e, t, t == last && is_dense(e, result, dtype) ? result.data : e->room[t]);
    }
    if (e->values[last] != result.data) cv_copy_block(result, dense(e, e->values[last], dtype), e->rows, e->columns);
}

static void fill_constant(evaluation *e, int t, int64_t count) {
    const cv_term *term = &e->formula->terms[t];
    if (cv_dtype_is_float(term->dtype))
        for (int64_t i = 0; i < count; i += LANES) store((float *)e->room[t] + i, splat(term->real));
    else
        for (int64_t i = 0; i < count; i++) ((int64_t *)e->room[t])[i] = term->integer;
    e->values[t] = e->room[t];
}

static bool is_transposed(block b) { return b.row_step == 1 && b.column_step > 1; }

void cv_evaluate(const cv_formula *formula, const block *operands, block result, int64_t rows, int64_t columns) {
    if (!formula->count || (formula->count == 1 && formula->terms[0].kind == CV_TERM_OPERAND)) {
        cv_copy_block(result, operands[formula->count ? formula->terms[0].args[0] : 0], rows, columns);
        return;
    }
    evaluation e;
    e.formula = formula, e.rows = e.columns = 0;
    bool transposes = is_transposed(result);
    for (int t = 0; t < formula->count; t++) {
        const cv_term *term = &formula->terms[t];
        if (term->kind == CV_TERM_CONSTANT) fill_constant(&e, t, cv_smaller(CV_CPU_BLOCK, rows * columns));
        if (term->kind == CV_TERM_OPERAND) transposes |= is_transposed(operands[term->args[0]]);
    }
    int64_t chunk_columns = cv_smaller(columns, CV_CPU_BLOCK / (transposes && rows >= LANES ? LANES : 1));
    int64_t chunk_rows = CV_CPU_BLOCK / chunk_columns;
    for (int64_t row = 0; row < rows; row += chunk_rows) {
        for (int64_t column = 0; column < columns; column += chunk_columns) {
            int64_t height = cv_smaller(chunk_rows, rows - row), width = cv_smaller(chunk_columns, columns - column);
            if (height != e.rows || width != e.columns) memset(e.loaded_from, 0, sizeof e.loaded_from);
            e.rows = height, e.columns = width;
            evaluate_chunk(&e, operands, result, row, column);
        }
    }
}

CV_KERNEL(pointwise) {
    const cv_cpu_pointwise *p = sizes;
    int64_t down = cv_divide_up(p->rows.size, p->piece_rows), across = cv_divide_up(p->columns.size, p->piece_columns);
    range pieces = share_of(p->pieces, p->tasks, task);
    for (int64_t piece = pieces.first; piece < pieces.end; piece++) {
        int64_t index = piece, offsets[CV_CPU_VIEWS] = {0};
        int64_t column = take_coordinate(&index, across) * p->piece_columns;
        int64_t row = take_coordinate(&index, down) * p->piece_rows;
        locate(offsets, &p->planes, index);
        advance(offsets, &p->rows, row);
        advance(offsets, &p->columns, column);
        block views[CV_CPU_VIEWS] = {0};
        for (int v = 0; v <= p->operand_count; v++)
            views[v] = (block){element_at(pointers->at[v], p->dtypes[v], offsets[v]), p->dtypes[v], p->rows.steps[v],
                               p->columns.steps[v]};
        cv_evaluate(&p->formula, views, views[p->operand_count], cv_smaller(p->piece_rows, p->rows.size - row),
                    cv_smaller(p->piece_columns, p->columns.size - column));
    }
}
