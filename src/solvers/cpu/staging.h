// A convolution whose x or y is not floats with the channels innermost may work on copies that are. That pays for
// Winograd's tiles, and for the phases of a transposed convolution, which would each write single elements.
#pragma once

#include "solvers/cpu/common.h"

typedef struct cv_cpu_staging {
    bool copies_x, copies_y;
    cv_tensor x, y; // as the kernels see them
    cv_argument x_argument, y_argument;
} cv_cpu_staging;

// Of the problem's first input and last output. Nothing is copied unless `wanted`.
cv_cpu_staging cv_cpu_staging_for(const cv_problem *problem, bool wanted);

double cv_cpu_staging_microseconds(const cv_cpu_staging *staging, int threads);

// These add the launches before and after the kernels'. The first sets the arguments for them.
convoy_status cv_cpu_stage_in(const cv_problem *problem, cv_recipe *recipe, int threads, cv_cpu_staging *staging);
convoy_status cv_cpu_stage_out(const cv_problem *problem, cv_recipe *recipe, int threads,
                               const cv_cpu_staging *staging);
