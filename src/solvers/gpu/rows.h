// Operators that work along whole rows: running sums and sorting.
#pragma once

#include "solvers/gpu/frame.h"

cv_row_sizes cv_gpu_rows_along(const cv_frame *frame, int axis);

// Sorts the frame's x along an axis and keeps the first k of each row. Negative integers count as `wrap` more.
typedef struct cv_sorting {
    int axis;
    int64_t k, wrap;
    bool largest;
} cv_sorting;

// With `entries`, the result is a workspace of cv_sort_entry. Without, it is the frame's two outputs.
convoy_status cv_gpu_add_sort(const cv_frame *frame, const cv_sorting *sorting, cv_recipe *recipe,
                              cv_argument *entries);
double cv_gpu_sort_microseconds(int64_t rows, int64_t length);
