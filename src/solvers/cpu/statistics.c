// Reductions and normalisations of floats over any axes.
#include "solvers/cpu/common.h"

#include <stdlib.h>

enum { SHORT_RUN = 16 }; // a run shorter than this leaves vectors mostly empty

static convoy_status list_configs(const cv_problem *problem, cv_config_list *configs) {
    const cv_node *node = cv_problem_node(problem, 0);
    if (node->op.kind != CV_OP_REDUCE && node->op.kind != CV_OP_NORMALIZE) return CONVOY_OK;
    const cv_tensor *x = &cv_node_input(problem->graph, node, 0)->tensor;
    int64_t elements = cv_tensor_elements(x);
    bool finds_positions = node->op.kind == CV_OP_REDUCE && node->op.reduce.kind >= CV_ARGMAX;
    if (!cv_dtype_is_float(x->dtype) || !elements || (finds_positions && elements > INT32_MAX)) return CONVOY_OK;
    return cv_cpu_list_streaming(problem, configs);
}

// Vectors run along the axis that x is densest on, unless that is short and the other is not.
static bool goes_side_by_side(const cv_cpu_nest *kept, const cv_cpu_nest *reduced) {
    if (!kept->rank || !reduced->rank) return kept->rank;
    const cv_cpu_axis *across = &kept->axes[kept->rank - 1], *along = &reduced->axes[reduced->rank - 1];
    if (llabs(across->steps[0]) < llabs(along->steps[0])) return true;
    return cv_cpu_nest_size(reduced) < SHORT_RUN && across->size > along->size;
}

static convoy_status write_recipe(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    const cv_node *node = cv_problem_node(problem, 0);
    const cv_cpu_kernels *kernels = cv_cpu_kernels_of(problem);
    const cv_op *op = &node->op;
    bool reduces = op->kind == CV_OP_REDUCE;
    cv_cpu_statistics s = {.operand_count = node->input_count};
    if (reduces)
        s.reduction = op->reduce.kind, s.last_index = op->reduce.last_index;
    else
        s.normalization = op->normalize.kind, s.epsilon = op->normalize.epsilon;
    if (op->formula) s.formula = *op->formula;
    const cv_tensor *tensors[CV_CPU_VIEWS];
    cv_cpu_arguments arguments = cv_cpu_arguments_of(problem, tensors, s.dtypes);

    unsigned axes = reduces ? op->reduce.axes : op->normalize.axes;
    s.kept = cv_cpu_nest_over(tensors[0], ~axes, tensors, arguments.count, 0);
    s.reduced = cv_cpu_nest_over(tensors[0], axes, tensors, arguments.count, 0);
    s.set_size = cv_cpu_nest_size(&s.reduced);
    s.side_by_side = goes_side_by_side(&s.kept, &s.reduced);
    cv_cpu_nest *inner = s.side_by_side ? &s.kept : &s.reduced;
    s.columns = cv_cpu_nest_take(inner, inner->rank - 1);
    s.rows = cv_cpu_nest_take(&s.reduced, s.reduced.rank - 1);

    int threads = config->numbers[0];
    s.pieces = cv_cpu_nest_size(&s.kept);
    if (s.side_by_side) {
        int64_t share = cv_divide_up(s.columns.size, cv_divide_up(threads, s.pieces));
        s.piece_columns = cv_smaller(cv_round_up(share, SHORT_RUN), CV_CPU_BLOCK);
        s.pieces *= cv_divide_up(s.columns.size, s.piece_columns);
    }
    s.tasks = cv_cpu_tasks_for(threads, s.pieces);
    return cv_cpu_add_launch(
        recipe, (cv_cpu_launch){reduces ? kernels->reduce : kernels->normalize, &s, sizeof s, s.tasks, threads},
        &arguments);
}

const cv_solver cv_solver_cpu_statistics = {
    .name = "cpu_statistics", .list_configs = list_configs, .write_recipe = write_recipe};
