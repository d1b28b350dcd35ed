#include "tune/tune.h"

#include "base/cache.h"
#include "base/numbers.h"
#include "tune/loaded.h"
#include "tune/search.h"

#include <stdlib.h>
#include <string.h>

// A choice as the disk cache holds it.
typedef struct remembered {
    cv_hash solver;
    int numbers[CV_CONFIG_NUMBERS];
    double microseconds;
    int64_t was_full;
} remembered;

static cv_hash hash_setting(const cv_tune_options *options) {
    const cv_hash identities[] = {cv_device_identity(options->device), cv_kernels_identity()};
    const int limits[] = {options->target->processors, (int)options->target->instruction_set};
    return cv_hash_bytes(cv_hash_bytes(cv_hash_string((cv_hash){0}, CONVOY_VERSION), identities, sizeof identities),
                         limits, sizeof limits);
}

static cv_hash hash_solver(const cv_config *config) { return cv_hash_string((cv_hash){0}, cv_solver_of(config)->name); }

// A remembered choice counts only if a solver still offers it, so that no cache entry can make a result wrong.
static void recall(cv_hash setting, convoy_tune effort, cv_kind *kind) {
    size_t size = 0;
    remembered *entry = cv_cache_read("choice", cv_hash_bytes(setting, &kind->key, sizeof kind->key), &size);
    bool is_usable = entry && size == sizeof *entry && (entry->was_full || effort != CONVOY_TUNE_FULL);
    for (int i = 0; is_usable && i < kind->configs.count; i++) {
        const cv_config *config = &kind->configs.items[i];
        if (memcmp(config->numbers, entry->numbers, sizeof entry->numbers) == 0 &&
            cv_hash_equal(hash_solver(config), entry->solver))
            kind->choice = i, kind->microseconds = entry->microseconds, kind->is_settled = true;
    }
    free(entry);
}

static void remember(cv_hash setting, convoy_tune effort, const cv_kind *kind) {
    const cv_config *config = &kind->configs.items[kind->choice];
    remembered entry = {
        .solver = hash_solver(config), .microseconds = kind->microseconds, .was_full = effort == CONVOY_TUNE_FULL};
    memcpy(entry.numbers, config->numbers, sizeof entry.numbers);
    cv_cache_write("choice", cv_hash_bytes(setting, &kind->key, sizeof kind->key), &entry, sizeof entry);
}

static convoy_status settle(cv_sites *sites, const cv_tune_options *options) {
    cv_hash setting = hash_setting(options);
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
        status = options->prefers_loaded ? cv_sites_cover_with_loaded(&sites, options->device, &cover)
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
