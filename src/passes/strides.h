// The arithmetic of layouts. Each function is given a tensor with its sizes, and sets its strides.
#pragma once

#include "graph/graph.h"

// The strides of a view's output, and the offset that the view adds. Only a Reshape can fail.
bool cv_strides_after_view(const cv_op *view, const cv_tensor *input, cv_tensor *output, int64_t *offset);
// The strides that the input of a Reshape or Transpose must have for its output to have the given ones.
bool cv_strides_before_view(const cv_op *view, const cv_tensor *output, cv_tensor *input);

// Dense, with the axes in the order in memory that they have in `leader`, which has the same rank.
void cv_strides_following(cv_tensor *tensor, const cv_tensor *leader);

// Spreads a dense tensor out, so that each of its innermost rows starts a multiple of `row_bytes` from the next.
void cv_strides_pad_rows(cv_tensor *tensor, int64_t row_bytes);

static inline bool cv_has_channels_innermost(const cv_tensor *tensor) {
    return tensor->rank > 3 && (tensor->dims[1] == 1 || tensor->strides[1] == 1);
}
