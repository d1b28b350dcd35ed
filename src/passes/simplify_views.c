// Merges runs of views, and skips those that change nothing. A view that changes nothing becomes a Reshape to its
// own shape, which its readers then look past.
#include "passes/patterns.h"
#include "passes/pipeline.h"

#include <stdlib.h>

static convoy_status skip_needless_inputs(cv_editor *editor, int n) {
    const cv_node *node = cv_edit_node(editor, n);
    for (int i = 0; i < node->input_count; i++) {
        const cv_node *view = node->inputs[i] == CV_NONE ? NULL : cv_edit_producer(editor, node->inputs[i]);
        if (!view) continue;
        const cv_tensor *seen = cv_edit_tensor(editor, node->inputs[i]);
        bool is_identity =
            view->op.kind == CV_OP_RESHAPE && cv_same_sizes(seen, cv_edit_tensor(editor, view->inputs[0]));
        bool is_broadcast = view->op.kind == CV_OP_EXPAND && node->op.kind == CV_OP_POINTWISE &&
                            seen->rank == cv_edit_tensor(editor, view->inputs[0])->rank;
        if (is_identity || is_broadcast) CV_TRY(cv_edit_set_input(editor, n, i, view->inputs[0]));
    }
    return CONVOY_OK;
}

static convoy_status merge_with_source(cv_editor *editor, int n) {
    const cv_node *node = cv_edit_node(editor, n);
    const cv_node *source = cv_edit_made_by(editor, node->inputs[0], node->op.kind);
    if (!source) return CONVOY_OK;
    cv_op op = node->op;
    for (int i = 0; i < cv_edit_tensor(editor, node->outputs[0])->rank; i++) {
        if (op.kind == CV_OP_TRANSPOSE) op.transpose.order[i] = source->op.transpose.order[op.transpose.order[i]];
        if (op.kind != CV_OP_SLICE) continue;
        // A step that is never taken may be any number, and must not be multiplied.
        int64_t step = source->op.slice.counts[i] > 1 ? source->op.slice.steps[i] : 1;
        op.slice.starts[i] = source->op.slice.starts[i] + op.slice.starts[i] * step;
        op.slice.steps[i] = op.slice.counts[i] > 1 ? op.slice.steps[i] * step : 1;
    }
    return cv_edit_rewrite(editor, n, &op, source->inputs, 1);
}

// Whether a view gives all of its input's elements once, in their order.
static bool keeps_order(const cv_editor *editor, const cv_node *node) {
    const cv_tensor *x = cv_edit_tensor(editor, node->inputs[0]), *y = cv_edit_tensor(editor, node->outputs[0]);
    for (int i = 0, last = -1; i < y->rank; i++) {
        if (y->dims[i] == 1) continue;
        if (node->op.kind == CV_OP_SLICE && node->op.slice.steps[i] != 1) return false;
        if (node->op.kind != CV_OP_TRANSPOSE) continue;
        if (node->op.transpose.order[i] < last) return false;
        last = node->op.transpose.order[i];
    }
    return cv_tensor_elements(x) == cv_tensor_elements(y);
}

// Drops empty parts and undoes splits, so that the value that was split can be placed in the Concat.
static convoy_status simplify_concat(cv_editor *editor, int n) {
    const cv_node *node = cv_edit_node(editor, n);
    int *parts = malloc(sizeof(int) * (size_t)node->input_count), count = 0;
    if (!parts) return CV_OUT_OF_MEMORY();
    for (int i = 0; i < node->input_count;) {
        int whole = CV_NONE;
        int pieces = cv_match_pieces(editor, node->inputs + i, node->input_count - i, node->op.concat.axis, &whole);
        int part = pieces ? whole : node->inputs[i];
        if (cv_tensor_elements(cv_edit_tensor(editor, part))) parts[count++] = part;
        i += pieces ? pieces : 1;
    }
    convoy_status status =
        count == 1 ? cv_edit_forward(editor, n, parts[0]) : cv_edit_rewrite(editor, n, &node->op, parts, count);
    free(parts);
    return status;
}

// A Slice that stays within one part of a Concat reads that part instead.
static convoy_status slice_one_part(cv_editor *editor, int n) {
    const cv_node *node = cv_edit_node(editor, n), *concat = cv_edit_made_by(editor, node->inputs[0], CV_OP_CONCAT);
    if (!concat) return CONVOY_OK;
    cv_op op = node->op;
    int axis = concat->op.concat.axis;
    int64_t *first = &op.slice.starts[axis], reach = (op.slice.counts[axis] - 1) * op.slice.steps[axis];
    for (int i = 0; i < concat->input_count && *first >= 0; i++) {
        int64_t size = cv_edit_tensor(editor, concat->inputs[i])->dims[axis];
        if (*first < size && *first + reach >= 0 && *first + reach < size)
            return cv_edit_rewrite(editor, n, &op, &concat->inputs[i], 1);
        *first -= size;
    }
    return CONVOY_OK;
}

convoy_status cv_simplify_views(cv_editor *editor, int n) {
    CV_TRY(skip_needless_inputs(editor, n));
    const cv_node *node = cv_edit_node(editor, n);
    if (!cv_op_is_view(node->op.kind) || !cv_tensor_elements(cv_edit_tensor(editor, node->outputs[0])))
        return CONVOY_OK;
    if (node->op.kind == CV_OP_CONCAT) CV_TRY(simplify_concat(editor, n));
    if (node->op.kind == CV_OP_CONCAT) return CONVOY_OK;
    if (node->op.kind == CV_OP_SLICE) CV_TRY(slice_one_part(editor, n));
    CV_TRY(merge_with_source(editor, n));
    if (node->op.kind == CV_OP_RESHAPE || !keeps_order(editor, node)) return CONVOY_OK;
    CV_TRY(cv_edit_forward(editor, n, node->inputs[0]));
    return merge_with_source(editor, n);
}
