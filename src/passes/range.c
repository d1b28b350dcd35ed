#include "passes/range.h"

#include "passes/bound_formula.h"

#include <math.h>
#include <string.h>

static const float largest_half = 65504, smallest_normal_half = 0x1p-14F;

static cv_range wider(cv_range a, cv_range b) { return a > b ? a : b; }

// This reads every weight of a model, so it works in blocks that the compiler vectorises. Infinity counts as 0.
static float largest_magnitude(const cv_value *value) {
    enum { BLOCK = 64 };
    int64_t count = cv_tensor_elements(&value->tensor);
    size_t size = convoy_dtype_size(value->tensor.dtype);
    int32_t largest[BLOCK] = {0}, all = 0;
    for (int64_t i = 0; i < count; i += BLOCK) {
        int32_t bits[BLOCK];
        if (count - i < BLOCK) memset(bits, 0, sizeof bits);
        convoy_convert(bits, CONVOY_FLOAT32, (const char *)value->constant + (size_t)i * size, value->tensor.dtype,
                       (size_t)(count - i < BLOCK ? count - i : BLOCK));
        for (int j = 0; j < BLOCK; j++) {
            int32_t magnitude = bits[j] & INT32_MAX, finite = magnitude < 0x7f800000 ? magnitude : 0;
            largest[j] = finite > largest[j] ? finite : largest[j];
        }
    }
    for (int j = 0; j < BLOCK; j++) all = largest[j] > all ? largest[j] : all;
    float magnitude;
    memcpy(&magnitude, &all, sizeof magnitude);
    return magnitude;
}

// What is known of a term or a value.
typedef struct estimate {
    cv_range range;
    bool is_constant, is_tiny; // a tiny constant is harmless to add, but not to multiply by
} estimate;

static estimate of_magnitude(float magnitude) {
    return (estimate){magnitude > largest_half && isfinite(magnitude) ? CV_RANGE_EXTREME : CV_RANGE_USUAL, true,
                      magnitude > 0 && magnitude < smallest_normal_half};
}

static estimate of_value(const cv_editor *editor, const cv_range *ranges, int value) {
    const cv_value *v = value == CV_NONE ? NULL : cv_edit_value(editor, value);
    if (!v || !v->constant) return (estimate){.range = v ? ranges[value] : CV_RANGE_USUAL};
    return of_magnitude(v->tensor.dtype == CONVOY_FLOAT16 ? 1 : largest_magnitude(v));
}

static cv_range as_factor(estimate e) { return e.is_tiny ? CV_RANGE_EXTREME : e.range; }

// A bound such as the largest float says nothing of what it bounds.
static cv_range as_bound(estimate e) { return e.is_constant ? CV_RANGE_USUAL : e.range; }

static cv_range term_range(const cv_term *term, const estimate *terms) {
    int arity = cv_term_arity(term->kind);
    estimate a = terms[term->args[0]], b = terms[term->args[arity > 1]], last = terms[term->args[arity - 1]];
    switch (term->kind) {
    case CV_TERM_SIGN:
    case CV_TERM_EQUAL:
    case CV_TERM_LESS:
    case CV_TERM_LESS_EQUAL:
    case CV_TERM_LOG:
    case CV_TERM_SIN:
    case CV_TERM_COS:
    case CV_TERM_TANH:
    case CV_TERM_ERF:
    case CV_TERM_SIGMOID: return CV_RANGE_USUAL;
    case CV_TERM_MAX:
    case CV_TERM_MIN: return wider(as_bound(a), as_bound(b));
    case CV_TERM_SELECT: return wider(b.range, last.range);
    case CV_TERM_EXP:
    case CV_TERM_POW: return wider(a.range, CV_RANGE_GROWN);
    case CV_TERM_MUL:
    case CV_TERM_DIV: {
        bool grows = term->kind == CV_TERM_MUL ? term->args[0] == term->args[1] : !b.is_constant;
        return wider(wider(as_factor(a), as_factor(b)), grows ? CV_RANGE_GROWN : CV_RANGE_USUAL);
    }
    default: return wider(a.range, b.range);
    }
}

static cv_range formula_range(const cv_editor *editor, const cv_node *node, const cv_range *ranges, cv_range own) {
    cv_bound_formula bound = cv_bound_formula_of(editor, node);
    estimate terms[CV_MAX_TERMS] = {0};
    cv_range last = own;
    for (int t = 0; t < bound.formula.count; t++) {
        const cv_term *term = &bound.formula.terms[t];
        if (term->kind == CV_TERM_OPERAND) {
            int value = bound.operands[term->args[0]];
            terms[t] = value == CV_NONE ? (estimate){.range = own} : of_value(editor, ranges, value);
        } else if (term->kind == CV_TERM_CONSTANT) {
            terms[t] = of_magnitude(cv_dtype_is_float(term->dtype) ? fabsf(term->real) : 0);
        } else {
            terms[t] = (estimate){.range = term_range(term, terms)};
        }
        last = terms[t].range;
    }
    return last;
}

static bool accumulates(const cv_op *op) {
    return op->kind == CV_OP_SCAN ||
           (op->kind == CV_OP_REDUCE && (op->reduce.kind == CV_SUM || op->reduce.kind == CV_PRODUCT));
}

cv_range cv_node_range(const cv_editor *editor, const cv_node *node, const cv_range *ranges, cv_range *operands) {
    const cv_op *op = &node->op;
    cv_range own = accumulates(op) ? CV_RANGE_GROWN : CV_RANGE_USUAL;
    if (cv_op_is_matrix(op->kind)) {
        *operands = wider(as_factor(of_value(editor, ranges, node->inputs[0])),
                          as_factor(of_value(editor, ranges, node->inputs[1])));
        if (*operands == CV_RANGE_EXTREME) own = CV_RANGE_EXTREME;
        if (op->kind == CV_OP_CONV) own = wider(own, of_value(editor, ranges, node->inputs[CV_CONV_BIAS]).range);
    } else if (op->kind != CV_OP_POINTWISE && op->kind != CV_OP_NORMALIZE) {
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] != CV_NONE && cv_dtype_is_float(cv_edit_tensor(editor, node->inputs[i])->dtype))
                own = wider(own, of_value(editor, ranges, node->inputs[i]).range);
        if (op->kind == CV_OP_RESAMPLE) own = wider(own, of_magnitude(fabsf(op->resample.fill)).range);
    }
    return op->formula ? formula_range(editor, node, ranges, own) : own;
}
