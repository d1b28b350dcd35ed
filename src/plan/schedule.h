// What the scheduler's two halves share: one orders the tasks and picks their streams, the other writes the steps.
#pragma once

#include "plan/plan.h"

typedef struct cv_dependencies {
    CV_LIST(int) tasks; // task t follows those from first[t] up to first[t + 1], some of them listed twice
    int *first;
} cv_dependencies;

// Writes the steps that issue the tasks in `order`, each on its stream, with no wait that another implies. It fills in
// the tasks' `position` and `finished`.
convoy_status cv_plan_write_steps(cv_plan *plan, const cv_dependencies *dependencies, const int *order);
