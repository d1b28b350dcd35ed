// A plan: recipes scheduled over streams, with their memory laid out and proved free of races. It needs no device.
#pragma once

#include "solvers/recipe.h"

typedef struct cv_plan cv_plan;

typedef struct cv_plan_options {
    int streams; // at most; with 1 the launches keep the recipes' order
} cv_plan_options;

// Running the recipes one after another gives the graph's result. The plan borrows them and the graph, but not the
// array.
convoy_status cv_plan_create(const cv_graph *graph, const cv_recipe *const *recipes, int count,
                             const cv_plan_options *options, cv_plan **plan);
void cv_plan_destroy(cv_plan *plan);
