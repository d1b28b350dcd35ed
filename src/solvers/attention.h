// Recognises a matmul, a softmax of its rows and a matmul of those, which fuse so that no score is ever stored.
#pragma once

#include "solvers/solver.h"

typedef struct cv_attention {
    const cv_node *scoring;        // the first matmul, whose epilogue scales and masks
    const cv_node *weighing;       // the second, which has none
    const cv_value *q, *k, *v, *y; // [..., queries, depth], [..., depth, keys], [..., keys, values] and the result
    int64_t queries, keys, depth, values;
    bool clears_nan; // a query whose softmax is NaN, as when every key is masked, gives zeros
} cv_attention;

bool cv_attention_describe(const cv_problem *problem, cv_attention *attention);
