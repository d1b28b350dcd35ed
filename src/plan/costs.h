// The weight models that a scheduler may be given.
#pragma once

#include "solvers/recipe.h"

typedef struct cv_cost {
    double microseconds; // when the launch has the device to itself
    double fill;         // the share of the device that it takes meanwhile, up to 1
} cv_cost;

typedef cv_cost cv_cost_model(const cv_target *target, const cv_graph *graph, const cv_recipe *recipe,
                              const cv_recipe_launch *launch);

// The recipe's measured or estimated time, and the fill that the launch's geometry implies.
cv_cost_model cv_cost_measured;
// A constant for each kind of operator, on a device that never fills up.
cv_cost_model cv_cost_constant;
