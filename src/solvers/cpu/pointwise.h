#pragma once

#include "solvers/cpu/common.h"

// Adds a launch that copies the first of two tensors into the second.
convoy_status cv_cpu_add_copy(const cv_problem *problem, cv_recipe *recipe, int threads,
                              const cv_tensor *const *tensors, const cv_cpu_arguments *arguments);

// Adds a launch that copies a tensor into a workspace, as floats with the channels innermost. `tensor` and `argument`
// then stand for the copy.
convoy_status cv_cpu_copy_to_channels_last(const cv_problem *problem, cv_recipe *recipe, int threads, cv_tensor *tensor,
                                           cv_argument *argument);
