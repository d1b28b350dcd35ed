#include "tune/loaded.h"

#include <stdlib.h>

static convoy_status choose_loaded(const cv_problem *problem, cv_device *device, cv_kind *kind, bool *is_loaded) {
    for (int c = 0; c < kind->configs.count && !*is_loaded; c++) {
        cv_recipe recipe;
        CV_TRY(cv_solvers_write_recipe(problem, &kind->configs.items[c], &recipe));
        *is_loaded = true;
        for (const cv_recipe_launch *launch = recipe.launches.items;
             launch < recipe.launches.items + recipe.launches.count; launch++)
            *is_loaded &= cv_kernel_is_loaded(device, &(cv_kernel_source){launch->kernel_name, launch->defines.data});
        cv_recipe_clear(&recipe);
        if (*is_loaded) kind->choice = c, kind->microseconds = kind->configs.items[c].microseconds;
    }
    return CONVOY_OK;
}

convoy_status cv_sites_cover_with_loaded(cv_sites *sites, cv_device *device, cv_cover *cover) {
    bool *is_loaded = calloc((size_t)sites->kinds.count + 1, sizeof *is_loaded);
    convoy_status status = is_loaded ? CONVOY_OK : CV_OUT_OF_MEMORY();
    for (int k = 0; k < sites->kinds.count && status == CONVOY_OK; k++) {
        cv_kind *kind = &sites->kinds.items[k];
        status = choose_loaded(&sites->sites.items[kind->site].problem, device, kind, &is_loaded[k]);
    }
    if (status == CONVOY_OK) status = cv_sites_cover(sites, is_loaded, cover);
    free(is_loaded);
    return status;
}
