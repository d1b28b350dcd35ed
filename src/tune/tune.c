#include "tune/tune.h"

#include "base/cache.h"
#include "base/numbers.h"
#include "tune/choice.h"
#include "tune/loaded.h"
#include "tune/search.h"

#include <stdlib.h>

// A choice as the disk cache holds it.
typedef struct remembered {
    cv_choice choice;
    double microseconds;
    int64_t was_full;
} remembered;

static void recall(cv_hash setting, convoy_tune effort, cv_kind *kind) {
    size_t size = 0;
    remembered *entry = cv_cache_read("choice", cv_hash_bytes(setting, &kind->key, sizeof kind->key), &size);
    bool is_usable = entry && size == sizeof *entry && (entry->was_full || effort != CONVOY_TUNE_FULL);
    int choice = is_usable ? cv_choice_find(&entry->choice, &kind->configs) : CV_NONE;
    if (choice != CV_NONE) kind->choice = choice, kind->microseconds = entry->microseconds, kind->is_settled = true;
    free(entry);
}

static void remember(cv_hash setting, convoy_tune effort, const cv_kind *kind) {
    remembered entry = {cv_choice_of(&kind->configs.items[kind->choice]), kind->microseconds,
                        effort == CONVOY_TUNE_FULL};
    cv_cache_write("choice", cv_hash_bytes(setting, &kind->key, sizeof kind->key), &entry, sizeof entry);
}

static convoy_status settle(cv_sites *sites, const cv_tune_options *options) {
    cv_hash setting = cv_choice_setting(options->device, options->target);
    bool is_known = true;
    for (int k = 0; k < sites->kinds.count; k++) {
        cv_kind *kind = &sites->kinds.items[k];
        if (!kind->is_settled) recall(setting, options->effort, kind);
        is_known = is_known && kind->is_settled;
    }
    if (is_known) return CONVOY_OK;
    CV_TRY(cv_search_kernels(sites, options));
    for (int k = 0; k < sites->kinds.count; k++)
        if (!sites->kinds.items[k].is_settled) remember(setting, options->effort, &sites->kinds.items[k]);
    return CONVOY_OK;
}

convoy_status cv_tune_kernels(const cv_graph *graph, const cv_tune_options *options, cv_recipe_list *recipes) {
    cv_sites sites = {0};
    cv_cover cover = {0};
    convoy_status status = cv_sites_find(graph, options, &sites);
    if (status == CONVOY_OK && options->effort != CONVOY_TUNE_OFF) status = settle(&sites, options);
    if (status == CONVOY_OK)
        status = options->loaded ? cv_sites_cover_with_loaded(&sites, options, &cover)
                                 : cv_sites_cover(&sites, NULL, &cover);
    if (status == CONVOY_OK) status = cv_sites_write_recipes(&sites, &cover, recipes);
    free(cover.items);
    cv_sites_clear(&sites);
    return status;
}

void cv_recipe_list_clear(cv_recipe_list *recipes) {
    for (int i = 0; i < recipes->count; i++) cv_recipe_clear(&recipes->items[i]);
    free(recipes->items);
    *recipes = (cv_recipe_list){0};
}
