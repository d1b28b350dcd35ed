// A pointwise computation: a short list of terms, each made from earlier ones, of which the last is the result.
#pragma once

#include "base/dtype.h"
#include "kernels/formulas.h"

// Bounds on fusion. Larger ones save launches and cost registers.
enum { CV_MAX_TERMS = 32, CV_MAX_OPERANDS = 6 };

typedef enum cv_term_kind {
    CV_TERM_OPERAND,  // operand number args[0]
    CV_TERM_CONSTANT, // `real` or `integer`
    CV_TERM_CAST,     // term args[0], as cv_store_float or cv_store_integer would store it in `dtype`
#define X(NAME, ...) CV_TERM_##NAME,
    CV_SHARED_FORMULAS(X) CV_FLOAT_FORMULAS(X)
#undef X
} cv_term_kind;

// With a float dtype a term is computed and held in fp32, and only a cast rounds it further. Any other term is computed
// in 64 bits and wrapped to its dtype. Except in a cast, the arguments are floats exactly when the term is.
typedef struct cv_term {
    cv_term_kind kind;
    convoy_dtype dtype;
    int args[3];
    float real;
    int64_t integer;
} cv_term;

// The result is converted to whatever type the output is stored in.
typedef struct cv_formula {
    int count;
    cv_term terms[CV_MAX_TERMS];
} cv_formula;

static inline bool cv_term_is_operand(const cv_term *term, int operand) {
    return term->kind == CV_TERM_OPERAND && term->args[0] == operand;
}

// How many of a term's `args` are other terms.
static inline int cv_term_arity(cv_term_kind kind) {
    static const int arities[] = {[CV_TERM_CAST] = 1,
#define X(NAME, name, arity, ...) [CV_TERM_##NAME] = (arity),
                                  CV_SHARED_FORMULAS(X) CV_FLOAT_FORMULAS(X)
#undef X
    };
    return arities[kind];
}
