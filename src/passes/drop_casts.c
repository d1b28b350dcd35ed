// Turns a lone cast between floats into a view, since every kernel converts as it reads and writes. The precision pass
// then gives both sides one type. A cast that rounds is dropped only if it leads to nothing but matrix operands.
#include "passes/bound_formula.h"
#include "passes/pipeline.h"

#include <stdlib.h>

static bool is_needless_cast(const cv_editor *editor, const cv_node *node, bool rounding_is_seen) {
    if (node->op.kind != CV_OP_POINTWISE || node->input_count != 1 || !cv_formula_is_all_float(node->op.formula))
        return false;
    const cv_tensor *x = cv_edit_tensor(editor, node->inputs[0]), *y = cv_edit_tensor(editor, node->outputs[0]);
    for (int t = 0; t < node->op.formula->count; t++) {
        const cv_term *term = &node->op.formula->terms[t];
        if (term->kind != CV_TERM_OPERAND && term->kind != CV_TERM_CAST) return false;
        if (term->dtype != x->dtype && term->dtype != CONVOY_FLOAT32 && rounding_is_seen) return false;
    }
    return cv_same_sizes(x, y) && (y->dtype == x->dtype || y->dtype == CONVOY_FLOAT32 || !rounding_is_seen);
}

convoy_status cv_drop_casts(cv_editor *editor) {
    const cv_graph *graph = editor->graph;
    bool *is_seen = calloc((size_t)graph->values.count + 1, sizeof(bool));
    if (!is_seen) return CV_OUT_OF_MEMORY();
    for (int i = 0; i < graph->outputs.count; i++) is_seen[graph->outputs.items[i]] = true;
    convoy_status status = CONVOY_OK;
    for (int n = graph->nodes.count - 1; n >= 0 && status == CONVOY_OK; n--) {
        const cv_node *node = cv_edit_node(editor, n);
        if (is_needless_cast(editor, node, is_seen[node->outputs[0]]))
            status = cv_edit_forward(editor, n, node->inputs[0]);
        if (cv_op_is_view(node->op.kind) && !is_seen[node->outputs[0]]) continue;
        for (int i = cv_op_is_matrix(node->op.kind) ? 2 : 0; i < node->input_count; i++)
            if (node->inputs[i] != CV_NONE) is_seen[node->inputs[i]] = true;
    }
    free(is_seen);
    return status;
}
