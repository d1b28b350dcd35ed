// Seeded networks of made-up recipes, for the planner's tests. They have branches, interleaved writes to one storage,
// workspaces and elementwise work, and their CPU kernel mixes every bit that it reads into what it writes.
#pragma once

#include "plan/plan.h"
#include "support/testing.h"

typedef struct test_tangle {
    cv_graph graph;
    CV_LIST(cv_recipe) recipes;
    const cv_recipe **addresses;
    test_random random;
} test_tangle;

enum { TEST_TANGLE_ROWS = 4, TEST_TANGLE_COLUMNS = 16 }; // of the int32 input and output

// A whole network. Each recipe reads from among the `reach` values before it.
void test_tangle_grow(test_tangle *tangle, uint64_t seed, int recipes, int reach);
void test_tangle_clear(test_tangle *tangle);

// For building one by hand, from all zeros: a value with a storage of its own, and a recipe that computes `y`.
int test_tangle_value(test_tangle *tangle, cv_storage_kind kind, int64_t columns);
cv_recipe *test_tangle_recipe(test_tangle *tangle, int y, int a, int b);

// On a made-up GPU that no launch fills.
cv_plan *test_tangle_plan(test_tangle *tangle, cv_plan_options options);
