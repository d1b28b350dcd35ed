// Formulas, evaluated a term at a time over a short run of elements so that interpreting them costs little.
#include "graph/reference/operators.h"

#include <math.h>

enum { RUN = 64 };

static float cv_max(float a, float b) { return a > b || isnan(a) ? a : b; }
static float cv_min(float a, float b) { return a < b || isnan(a) ? a : b; }
static float cv_quotient(float a, float b) { return a / b; }
#define cv_abs fabsf
#define cv_ceil ceilf
#define cv_cos cosf
#define cv_erf erff
#define cv_exp expf
#define cv_floor floorf
#define cv_fmod fmodf
#define cv_log logf
#define cv_log1p log1pf
#define cv_normal_exp expf
#define cv_pow powf
#define cv_rint rintf
#define cv_sin sinf
#define cv_sqrt sqrtf
#define cv_tanh tanhf
#define cv_with_sign_of copysignf

typedef union lanes {
    float real[RUN];
    int64_t integer[RUN];
} lanes;

typedef struct run {
    void *data;
    convoy_dtype dtype;
    int64_t stride;
} run;

typedef void term_function(lanes *out, const lanes *const args[3], int count);

#define DEFINE_TERM(function, type, member, arity, formula)                                                            \
    static void function(lanes *out, const lanes *const args[3], int count) {                                          \
        for (int i = 0; i < count; i++) {                                                                              \
            type a = args[0]->member[i], b = args[(arity) > 1]->member[i], c = args[(arity)-1]->member[i];             \
            (void)b, (void)c;                                                                                          \
            out->member[i] = (formula);                                                                                \
        }                                                                                                              \
    }
#define X(NAME, name, arity, formula) DEFINE_TERM(real_##name, float, real, arity, formula)
CV_FLOAT_FORMULAS(X)
#undef X
#define X(NAME, name, arity, formula, integer_formula)                                                                 \
    DEFINE_TERM(real_##name, float, real, arity, formula)                                                              \
    DEFINE_TERM(integer_##name, long long, integer, arity, integer_formula)
CV_SHARED_FORMULAS(X)
#undef X

static term_function *const real_terms[] = {
#define X(NAME, name, ...) [CV_TERM_##NAME] = real_##name,
    CV_SHARED_FORMULAS(X) CV_FLOAT_FORMULAS(X)
#undef X
};

static term_function *const integer_terms[CV_COUNT(real_terms)] = {
#define X(NAME, name, ...) [CV_TERM_##NAME] = integer_##name,
    CV_SHARED_FORMULAS(X)
#undef X
};

static void load(lanes *to, convoy_dtype dtype, run from, int count) {
    if (!cv_dtype_is_float(dtype))
        for (int i = 0; i < count; i++) to->integer[i] = cv_load_integer(from.data, from.dtype, i * from.stride);
    else if (from.dtype == CONVOY_FLOAT32)
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a formula reads only operands that its node has
        for (int i = 0; i < count; i++) to->real[i] = ((const float *)from.data)[i * from.stride];
    else
        for (int i = 0; i < count; i++) to->real[i] = cv_load_float(from.data, from.dtype, i * from.stride);
}

static void store(run to, const lanes *from, convoy_dtype dtype, int count) {
    if (!cv_dtype_is_float(dtype))
        for (int i = 0; i < count; i++) cv_store_integer(to.data, to.dtype, i * to.stride, from->integer[i]);
    else if (to.dtype == CONVOY_FLOAT32)
        for (int i = 0; i < count; i++) ((float *)to.data)[i * to.stride] = from->real[i];
    else
        for (int i = 0; i < count; i++) cv_store_float(to.data, to.dtype, i * to.stride, from->real[i]);
}

static void cast(lanes *to, convoy_dtype to_dtype, const lanes *from, convoy_dtype from_dtype, int count) {
    lanes stored;
    store((run){&stored, to_dtype, 1}, from, from_dtype, count);
    load(to, to_dtype, (run){&stored, to_dtype, 1}, count);
}

static void evaluate_term(const cv_formula *formula, int index, const run *operands, lanes *terms, int count) {
    const cv_term *term = &formula->terms[index];
    lanes *out = &terms[index];
    bool real = cv_dtype_is_float(term->dtype);
    if (term->kind == CV_TERM_OPERAND) {
        load(out, term->dtype, operands[term->args[0]], count);
    } else if (term->kind == CV_TERM_CONSTANT) {
        load(out, term->dtype,
             real ? (run){(void *)&term->real, CONVOY_FLOAT32, 0} : (run){(void *)&term->integer, CONVOY_INT64, 0},
             count);
    } else if (term->kind == CV_TERM_CAST) {
        cast(out, term->dtype, &terms[term->args[0]], formula->terms[term->args[0]].dtype, count);
    } else {
        const lanes *args[3] = {0};
        for (int i = 0; i < cv_term_arity(term->kind); i++) args[i] = &terms[term->args[i]];
        (real ? real_terms : integer_terms)[term->kind](out, args, count);
        if (!real) cast(out, term->dtype, out, CONVOY_INT64, count);
    }
}

static void evaluate(const cv_formula *formula, const run *operands, run output, int count) {
    lanes terms[CV_MAX_TERMS];
    for (int i = 0; i < formula->count; i++) evaluate_term(formula, i, operands, terms, count);
    store(output, &terms[formula->count - 1], formula->terms[formula->count - 1].dtype, count);
}

static run run_from(const cv_array *array, const int64_t *at, int axis) {
    return (run){cv_address_of(array, at), array->tensor.dtype,
                 axis < array->tensor.rank ? cv_tensor_step(&array->tensor, axis) : 0};
}

void cv_reference_pointwise(const cv_call *call) {
    const cv_tensor *shape = &call->out->tensor;
    int axis = cv_inner_axis(shape);
    int64_t length = shape->rank ? shape->dims[axis] : 1;
    CV_WALK(row, shape, ~(1U << axis), NULL) {
        for (row.at[axis] = 0; row.at[axis] < length; row.at[axis] += RUN) {
            run operands[CV_MAX_OPERANDS] = {0};
            for (int i = 0; i < call->input_count; i++) operands[i] = run_from(&call->in[i], row.at, axis);
            evaluate(call->op->formula, operands, run_from(call->out, row.at, axis),
                     (int)cv_smaller(RUN, length - row.at[axis]));
        }
    }
}

void cv_reference_finish(const cv_call *call, int first, const int64_t *at, double result) {
    if (!call->op->formula) {
        cv_set_real(call->out, at, result);
        return;
    }
    float own = (float)result;
    run operands[CV_MAX_OPERANDS] = {{&own, CONVOY_FLOAT32, 0}};
    for (int i = first; i < call->input_count; i++) operands[1 + i - first] = run_from(&call->in[i], at, 0);
    evaluate(call->op->formula, operands, run_from(call->out, at, 0), 1);
}
