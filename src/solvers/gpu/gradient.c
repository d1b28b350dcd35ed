#include "solvers/gpu/gradient.h"

#include "base/numbers.h"
#include "solvers/work.h"

bool cv_gradient_describe(const cv_problem *problem, cv_gradient *g) {
    *g = (cv_gradient){.problem = problem, .merged = 1};
    if (!cv_stage_describe_gradient(problem->graph, cv_problem_node(problem, 0), &g->stage, &g->sizes.dy)) return false;
    g->sizes.stage = g->stage.sizes;
    return g->sizes.stage.groups <= 65535;
}

void cv_gradient_split(cv_gradient *g, int64_t count, int64_t unit, int64_t blocks, int64_t blocks_per_split) {
    g->sizes.share = (int)cv_round_up(cv_divide_up(count, cv_larger(blocks / blocks_per_split, 1)), unit);
    g->sizes.splits = (int)cv_divide_up(count, g->sizes.share);
}

static int64_t partial_floats(const cv_gradient_sizes *sizes) {
    const cv_stage *s = &sizes->stage;
    return (int64_t)s->groups * s->out_channels * s->taps_y * s->taps_x * sizes->tap_channels;
}

convoy_status cv_gradient_offer(const cv_gradient *g, const cv_block_work *work, bool is_split, const float *weights,
                                cv_config config, cv_config_list *configs) {
    config.microseconds = is_split ? 1.5 + work->blocks * work->rounds * work->written_bytes / 2e6 : 0;
    return cv_gpu_offer(g->problem->target, work, cv_problem_work(g->problem).bytes, weights, config, configs);
}

convoy_status cv_gradient_add_launch(const cv_gradient *g, const char *name, cv_recipe *recipe,
                                     cv_recipe_launch **launch) {
    return cv_gpu_add_launch(g->problem, recipe, name, &g->sizes, sizeof g->sizes, sizeof(int), launch);
}

void cv_gradient_bind_inputs(const cv_gradient *g, bool has_periods, cv_recipe_launch *launch) {
    const cv_stage *s = &g->sizes.stage;
    cv_stage_bind_input(&g->stage, has_periods ? s->channels * g->merged : 0, launch);
    cv_stage_define_access(g->stage.graph, "DY_ACCESS", g->stage.node->inputs[1],
                           has_periods ? s->out_channels * g->merged : 0, launch);
    launch->arguments[CV_AT_DY] = cv_reads(g->stage.node->inputs[1]);
}

static void bind_output(const cv_gradient *g, cv_recipe_launch *launch) {
    cv_stage_bind_output(&g->stage, 0, launch);
    cv_stage_bind_formula(&g->stage, false, 0, launch);
}

convoy_status cv_gradient_add_sum(const cv_gradient *g, cv_recipe *recipe) {
    enum { THREADS = 128 };
    cv_argument partials;
    CV_TRY(cv_recipe_add_workspace(recipe, g->sizes.splits * partial_floats(&g->sizes) * 4, &partials));
    recipe->launches.items[recipe->launches.count - 1].arguments[CV_AT_PARTIALS] = cv_writes(partials);
    cv_recipe_launch *launch;
    CV_TRY(cv_gradient_add_launch(g, "gradient_sum", recipe, &launch));
    int lanes = g->problem->general ? 4 : g->sizes.splits > 64 ? 16 : g->sizes.splits > 8 ? 4 : 1;
    launch->geometry =
        (cv_geometry){.grid = {cv_divide_up(partial_floats(&g->sizes) / 4, THREADS / lanes)}, .threads = THREADS};
    launch->arguments[CV_AT_PARTIALS] = partials;
    cv_gpu_define(launch, "THREADS", THREADS);
    cv_gpu_define(launch, "LANES", lanes);
    bind_output(g, launch);
    return CONVOY_OK;
}

bool cv_gradient_describe_rows(const cv_problem *problem, cv_gradient *g) {
    if (!problem->target->has_matrix_units || !cv_gradient_describe(problem, g) || cv_stage_is_depthwise(&g->stage))
        return false;
    g->sizes.tap_channels =
        (int)cv_round_up(g->sizes.stage.channels, 16 / (int64_t)convoy_dtype_size(g->stage.node->op.operand_dtype));
    return partial_floats(&g->sizes) < 1 << 28; // partial sums are indexed in 32 bits
}

convoy_status cv_gradient_finish_rows(const cv_gradient *g, const cv_block_work *work, cv_recipe *recipe,
                                      cv_recipe_launch *launch) {
    int groups = g->sizes.stage.groups / g->merged, splits = g->sizes.splits;
    launch->geometry =
        (cv_geometry){{(int64_t)work->blocks / groups / splits, splits, groups}, work->threads, work->shared_bytes};
    cv_gpu_define(launch, "IS_SPLIT", splits > 1);
    cv_gpu_define_type(launch, "OPERAND", g->stage.node->op.operand_dtype);
    cv_gradient_bind_inputs(g, g->sizes.stage.groups > 1, launch);
    bind_output(g, launch);
    if (splits == 1) return CONVOY_OK;
    for (int i = 0; i < CV_STAGE_OPERANDS; i++) launch->arguments[CV_AT_OPERANDS + i] = cv_reads(CV_NONE);
    launch->arguments[CV_AT_Y] = cv_reads(CV_NONE);
    return cv_gradient_add_sum(g, recipe);
}
