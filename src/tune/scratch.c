#include "tune/scratch.h"

#include "base/numbers.h"

enum { MOST_SLOT_FLOATS = 1 << 20 }; // a larger part stays in no cache, and would only make the others large

void cv_recipes_align_scratch(cv_recipe_list *recipes) {
    int64_t slot_floats = 1, threads = 1;
    for (int enlarges = 0; enlarges < 2; enlarges++) {
        for (int r = 0; r < recipes->count; r++) {
            cv_recipe *recipe = &recipes->items[r];
            for (int i = 0; i < recipe->launches.count; i++) {
                const cv_recipe_launch *launch = &recipe->launches.items[i];
                if (!launch->slot_floats || *launch->slot_floats > MOST_SLOT_FLOATS) continue;
                slot_floats = cv_larger(slot_floats, *launch->slot_floats);
                threads = cv_larger(threads, launch->geometry.threads);
                if (!enlarges) continue;
                *launch->slot_floats = slot_floats;
                recipe->workspaces.items[launch->scratch] = threads * slot_floats * (int64_t)sizeof(float);
            }
        }
    }
}
