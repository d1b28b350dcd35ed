// Makes one formula of pointwise nodes. Each node takes in every producer that nothing else reads, again and again,
// which closes diamonds as well as chains.
#include "passes/bound_formula.h"
#include "passes/pipeline.h"

// A formula that is broadcast is computed again for every element. A CPU gains from that only if it is this short; on
// a GPU the launch always costs more.
enum { MOST_TERMS_REPEATED_ON_CPU = 5 };

static bool may_take(const cv_editor *editor, const cv_node *node, int value, bool broadcast) {
    const cv_node *producer = cv_edit_made_by(editor, value, CV_OP_POINTWISE);
    if (!producer || !cv_edit_is_only_reader(editor, node, value)) return false;
    if (cv_same_sizes(cv_edit_tensor(editor, value), cv_edit_tensor(editor, node->outputs[0]))) return true;
    return broadcast && (editor->options->target->is_gpu || producer->op.formula->count <= MOST_TERMS_REPEATED_ON_CPU);
}

static convoy_status fuse(cv_editor *editor, int n, bool broadcast) {
    const cv_node *node = cv_edit_node(editor, n);
    if (node->op.kind != CV_OP_POINTWISE) return CONVOY_OK;
    for (int i = 0; i < node->input_count; i++) {
        int value = node->inputs[i];
        if (!may_take(editor, node, value, broadcast)) continue;
        cv_bound_formula outer = cv_bound_formula_of(editor, node), fused;
        cv_bound_formula inner = cv_bound_formula_of(editor, cv_edit_producer(editor, value));
        if (!cv_bound_formula_compose(editor, &outer, value, &inner, &fused) || !fused.operand_count) continue;
        CV_TRY(cv_edit_rewrite(editor, n, &(cv_op){.kind = CV_OP_POINTWISE, .formula = &fused.formula}, fused.operands,
                               fused.operand_count));
        i = -1;
    }
    return CONVOY_OK;
}

convoy_status cv_fuse_pointwise(cv_editor *editor, int n) { return fuse(editor, n, false); }
convoy_status cv_fuse_broadcast_pointwise(cv_editor *editor, int n) { return fuse(editor, n, true); }
