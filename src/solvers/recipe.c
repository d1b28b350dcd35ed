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
