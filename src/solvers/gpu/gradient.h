// What the solvers for the gradient of a convolution's weights share.
#pragma once

#include "solvers/gpu/estimate.h"
#include "solvers/gpu/stage.h"

// The first number of their configurations: how many blocks each multiprocessor is to get by splitting, or 0 for none.
enum { CV_GRADIENT_STACKED, CV_GRADIENT_NUMBERS };
enum { CV_ROUND_PIXELS = 32 }; // as in kernels/gpu/gradient_rows.h

typedef struct cv_gradient {
    const cv_problem *problem;
    cv_staged_node stage;
    cv_gradient_sizes sizes;
    int merged; // groups that are summed as one; see CV_MERGE_GROUPS
} cv_gradient;

bool cv_gradient_describe(const cv_problem *problem, cv_gradient *g);
// Cuts `count` things into shares, of a multiple of `unit`, so that there are at most `blocks` blocks if there can be.
void cv_gradient_split(cv_gradient *g, int64_t count, int64_t unit, int64_t blocks, int64_t blocks_per_split);
convoy_status cv_gradient_offer(const cv_gradient *g, const cv_block_work *work, bool is_split, const float *weights,
                                cv_config config, cv_config_list *configs);
convoy_status cv_gradient_add_launch(const cv_gradient *g, const char *name, cv_recipe *recipe,
                                     cv_recipe_launch **launch);
void cv_gradient_bind_inputs(const cv_gradient *g, bool has_periods, cv_recipe_launch *launch);
// Gives the last launch a workspace for its partial sums, and appends the launch that adds them up.
convoy_status cv_gradient_add_sum(const cv_gradient *g, cv_recipe *recipe);

// For the kernels that are built on gradient_rows.h. `launch` is the recipe's last.
bool cv_gradient_describe_rows(const cv_problem *problem, cv_gradient *g);
convoy_status cv_gradient_finish_rows(const cv_gradient *g, const cv_block_work *work, cv_recipe *recipe,
                                      cv_recipe_launch *launch);
