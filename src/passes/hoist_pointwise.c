// Moves a pointwise node above the Reshapes and Transposes that part it from a node that can absorb it. Its other
// operands go through the inverse views.
#include "passes/bound_formula.h"
#include "passes/pipeline.h"
#include "passes/strides.h"

#include <string.h>

enum { MOST_VIEWS = 4 }; // more are rare, and a bound keeps the pass linear

// The views between a value and its source, the last one first.
typedef struct chain {
    int count, source;
    cv_op views[MOST_VIEWS];
    cv_tensor inputs[MOST_VIEWS], outputs[MOST_VIEWS];
} chain;

static bool find_chain(const cv_editor *editor, const cv_node *reader, int value, chain *c) {
    const cv_tensor *output = cv_edit_tensor(editor, reader->outputs[0]);
    if (!cv_same_sizes(cv_edit_tensor(editor, value), output) || !cv_tensor_elements(output)) return false;
    for (c->count = 0; !cv_absorbing_producer(editor, reader, value); c->count++) {
        const cv_node *view = cv_edit_producer(editor, value);
        if (!view || (view->op.kind != CV_OP_RESHAPE && view->op.kind != CV_OP_TRANSPOSE) || c->count == MOST_VIEWS ||
            !cv_edit_is_only_reader(editor, reader, value))
            return false;
        c->views[c->count] = view->op;
        c->outputs[c->count] = *cv_edit_tensor(editor, value);
        value = view->inputs[0];
        c->inputs[c->count] = *cv_edit_tensor(editor, value);
        reader = view;
    }
    c->source = value;
    return true;
}

// The view that takes an operand of the sizes in `operand`, which it updates, from after a view to before it.
static bool invert(const chain *c, int v, cv_tensor *operand, cv_op *inverse) {
    cv_tensor stretched = c->outputs[v], before = c->inputs[v];
    cv_tensor dense = cv_tensor_dense(operand->dtype, operand->rank, operand->dims);
    for (int i = 0; i < stretched.rank; i++) stretched.strides[i] = cv_tensor_step(&dense, i);
    if (!cv_strides_before_view(&c->views[v], &stretched, &before)) return false;
    for (int i = 0; i < before.rank; i++)
        if (!before.strides[i]) before.dims[i] = 1;
    *operand = before;
    *inverse = cv_reshape_to(&before);
    if (c->views[v].kind == CV_OP_TRANSPOSE) {
        *inverse = c->views[v];
        for (int i = 0; i < before.rank; i++) inverse->transpose.order[c->views[v].transpose.order[i]] = i;
    }
    return true;
}

static bool invert_all(const cv_editor *editor, const cv_node *node, const chain *c, cv_op inverses[][MOST_VIEWS]) {
    for (int i = 0; i < node->input_count; i++) {
        cv_tensor operand = *cv_edit_tensor(editor, node->inputs[i]);
        for (int v = 0; v < c->count; v++)
            if (!invert(c, v, &operand, &inverses[i][v])) return false;
    }
    return true;
}

static convoy_status hoist(cv_editor *editor, int n, int through, const chain *c, cv_op inverses[][MOST_VIEWS]) {
    cv_node node = *cv_edit_node(editor, n);
    int inputs[CV_MAX_OPERANDS], value;
    for (int i = 0; i < node.input_count; i++) {
        inputs[i] = node.inputs[i] == through ? c->source : node.inputs[i];
        for (int v = 0; v < c->count && node.inputs[i] != through; v++)
            CV_TRY(cv_edit_add_view(editor, n, &inverses[i][v], inputs[i], &inputs[i]));
    }
    cv_tensor like = c->inputs[c->count - 1];
    like.dtype = cv_edit_tensor(editor, node.outputs[0])->dtype;
    CV_TRY(cv_edit_add(editor, n, &node.op, inputs, node.input_count, &like, &value));
    for (int v = c->count - 1; v > 0; v--) CV_TRY(cv_edit_add_view(editor, n, &c->views[v], value, &value));
    return cv_edit_rewrite(editor, n, &c->views[0], &value, 1);
}

convoy_status cv_hoist_pointwise(cv_editor *editor, int n) {
    const cv_node *node = cv_edit_node(editor, n);
    if (node->op.kind != CV_OP_POINTWISE) return CONVOY_OK;
    chain chains[CV_MAX_OPERANDS];
    bool found[CV_MAX_OPERANDS];
    for (int i = 0; i < node->input_count; i++) {
        found[i] = find_chain(editor, node, node->inputs[i], &chains[i]);
        if (found[i] && !chains[i].count) return CONVOY_OK; // it can be absorbed where it is
    }
    cv_op inverses[CV_MAX_OPERANDS][MOST_VIEWS];
    for (int i = 0; i < node->input_count; i++)
        if (found[i] && invert_all(editor, node, &chains[i], inverses))
            return hoist(editor, n, node->inputs[i], &chains[i], inverses);
    return CONVOY_OK;
}
