// A configuration in a form that outlasts the process.
#pragma once

#include "solvers/solver.h"

typedef struct cv_choice {
    cv_hash solver;
    int numbers[CV_CONFIG_NUMBERS];
} cv_choice;

cv_choice cv_choice_of(const cv_config *config);

// Its place in the list, or CV_NONE. A choice counts only while a solver offers it, so that no cache entry can make a
// result wrong.
int cv_choice_find(const cv_choice *choice, const cv_config_list *configs);

// Stands for everything but the problem that a timing depends on.
cv_hash cv_choice_setting(const cv_device *device, const cv_target *target);
