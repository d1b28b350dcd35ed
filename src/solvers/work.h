// The least work that a problem needs, for estimates and rooflines.
#pragma once

#include "solvers/solver.h"

typedef struct cv_work {
    double flops;
    double bytes; // each input read once and each output written once
} cv_work;

cv_work cv_problem_work(const cv_problem *problem);
