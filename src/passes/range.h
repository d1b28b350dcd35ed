// Judges from its constants and operators whether a node's result may leave the range of float16.
#pragma once

#include "passes/editor.h"

typedef enum cv_range {
    CV_RANGE_USUAL,
    CV_RANGE_GROWN,   // a square, an exponential or a sum: large if its input is, as in a variance
    CV_RANGE_EXTREME, // made with a constant that float16 cannot hold
} cv_range;

// `ranges` has an entry for each value, and those of the nodes before this one are filled in.
// Gives the range of the result, and for a convolution or matmul also the wider range of its two operands.
cv_range cv_node_range(const cv_editor *editor, const cv_node *node, const cv_range *ranges, cv_range *operands);
