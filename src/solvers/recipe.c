#include "solvers/recipe.h"

#include <stdlib.h>
#include <string.h>

void cv_recipe_clear(cv_recipe *recipe) {
    for (int i = 0; i < recipe->launches.count; i++) {
        free(recipe->launches.items[i].defines.data);
        free(recipe->launches.items[i].sizes);
    }
    free(recipe->launches.items);
    free(recipe->workspaces.items);
    free(recipe->packings.items);
    *recipe = (cv_recipe){0};
}

convoy_status cv_recipe_add_launch(cv_recipe *recipe, const void *sizes, size_t sizes_bytes,
                                   cv_recipe_launch **launch) {
    CV_TRY(CV_APPEND(&recipe->launches, (cv_recipe_launch){.sizes_bytes = sizes_bytes}));
    *launch = &recipe->launches.items[recipe->launches.count - 1];
    (*launch)->sizes = malloc(sizes_bytes);
    if (!(*launch)->sizes) return CV_OUT_OF_MEMORY();
    memcpy((*launch)->sizes, sizes, sizes_bytes);
    return CONVOY_OK;
}

convoy_status cv_recipe_add_workspace(cv_recipe *recipe, int64_t bytes, cv_argument *argument) {
    *argument = (cv_argument){.kind = CV_ARGUMENT_WORKSPACE, .index = recipe->workspaces.count};
    return CV_APPEND(&recipe->workspaces, bytes);
}

convoy_status cv_recipe_add_packing(cv_recipe *recipe, const cv_packing *packing, cv_argument *argument) {
    *argument = (cv_argument){.kind = CV_ARGUMENT_PACKED, .index = recipe->packings.count};
    return CV_APPEND(&recipe->packings, *packing);
}

bool cv_recipe_may_overwrite(const cv_graph *graph, const cv_recipe *recipe, const cv_recipe_launch *launch, int slot) {
    const cv_argument *read = &launch->arguments[slot];
    if (read->kind != CV_ARGUMENT_VALUE || read->written) return false;
    if (recipe->elementwise) return true;
    if (!launch->finishes_in_place) return false;
    // A value that is passed twice is read in some other way too.
    for (int other = 0; other < CV_MAX_POINTERS; other++)
        if (other != slot && launch->arguments[other].kind == CV_ARGUMENT_VALUE &&
            launch->arguments[other].index == read->index)
            return false;
    const cv_node *node = &graph->nodes.items[recipe->node];
    for (int i = CV_CONV_OPERANDS; node->op.kind == CV_OP_CONV && i < node->input_count; i++)
        if (node->inputs[i] == read->index) return true;
    return false;
}
