#include "tune/tune.h"

#include <stdlib.h>

void cv_recipe_list_clear(cv_recipe_list *recipes) {
    for (int i = 0; i < recipes->count; i++) cv_recipe_clear(&recipes->items[i]);
    free(recipes->items);
    *recipes = (cv_recipe_list){0};
}

static convoy_status add_cheapest(const cv_problem *problem, cv_recipe_list *recipes) {
    const cv_node *node = cv_problem_node(problem, 0);
    cv_config_list configs = {0};
    convoy_status status = cv_solvers_list(problem, &configs);
    if (status == CONVOY_OK && !configs.count)
        status = CV_FAIL(CONVOY_ERROR_UNSUPPORTED, "node \"%s\" (%s): no kernel for %s", node->name, node->source_op,
                         problem->target->architecture);
    if (status == CONVOY_OK) status = CV_APPEND(recipes, (cv_recipe){0});
    if (status == CONVOY_OK)
        status = cv_solvers_write_recipe(problem, configs.items, &recipes->items[recipes->count - 1]);
    free(configs.items);
    return status;
}

convoy_status cv_tune_kernels(const cv_graph *graph, const cv_tune_options *options, cv_recipe_list *recipes) {
    for (int n = 0; n < graph->nodes.count; n++) {
        const cv_node *node = &graph->nodes.items[n];
        if (cv_op_is_view(node->op.kind) || !cv_tensor_elements(&cv_node_output(graph, node, 0)->tensor)) continue;
        CV_TRY(add_cheapest(&(cv_problem){.target = options->target, .graph = graph, .node_count = 1, .nodes = {n}},
                            recipes));
    }
    return CONVOY_OK;
}
