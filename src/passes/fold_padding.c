// Folds padding with zeros into the convolution or average pool that reads it.
#include "passes/pipeline.h"

// Whether a table lists the positions 0 to size - 1 in order, with nothing but fill before and after them.
static bool is_padding(const cv_value *table, int64_t size, int64_t *before, int64_t *after) {
    const int32_t *positions = table->constant;
    if (!positions || table->tensor.dims[1] != 1 || size == 0) return false;
    int64_t length = table->tensor.dims[0];
    for (*before = 0; *before < length && positions[*before] == -1;) ++*before;
    *after = length - *before - size;
    for (int64_t i = 0; i < length - *before; i++)
        if (positions[*before + i] != (i < size ? i : -1)) return false;
    return *after >= 0;
}

static bool widen_window(const cv_editor *editor, const cv_node *pad, cv_window *window) {
    if (pad->op.resample.fill != 0) return false;
    for (int i = 0; i < pad->op.resample.axis_count; i++) {
        int axis = pad->op.resample.axes[i];
        int64_t size = cv_edit_tensor(editor, pad->inputs[0])->dims[axis], before, after;
        if (axis < 2 || pad->inputs[2 + 2 * i] != CV_NONE ||
            !is_padding(cv_edit_value(editor, pad->inputs[1 + 2 * i]), size, &before, &after) ||
            window->pads_before[axis - 2] < 0 || window->pads_after[axis - 2] < 0)
            return false;
        window->pads_before[axis - 2] += before;
        window->pads_after[axis - 2] += after;
    }
    return true;
}

// Whether an average is over all of its window, wherever that lies.
static bool averages_whole_windows(const cv_op *op, int spatial_axes) {
    if (op->pool.kind != CV_MEAN || op->pool.round_up) return false;
    for (int i = 0; i < spatial_axes && !op->pool.count_padding; i++)
        if (op->pool.window.pads_before[i] || op->pool.window.pads_after[i]) return false;
    return true;
}

convoy_status cv_fold_padding(cv_editor *editor, int n) {
    cv_node *node = cv_edit_node(editor, n);
    cv_op op = node->op;
    if (op.kind != CV_OP_CONV && op.kind != CV_OP_POOL) return CONVOY_OK;
    const cv_node *pad = cv_edit_made_by(editor, node->inputs[0], CV_OP_RESAMPLE);
    if (!pad) return CONVOY_OK;
    if (op.kind == CV_OP_CONV) {
        if (op.conv.transposed || !widen_window(editor, pad, &op.conv.window)) return CONVOY_OK;
    } else {
        if (!averages_whole_windows(&op, cv_edit_tensor(editor, node->inputs[0])->rank - 2) ||
            !widen_window(editor, pad, &op.pool.window))
            return CONVOY_OK;
        op.pool.count_padding = true;
    }
    node->op = op;
    return cv_edit_set_input(editor, n, 0, pad->inputs[0]);
}
