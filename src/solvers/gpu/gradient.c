// The solvers for the gradient of a convolution's weights: kernels/gpu/gradient_tiles.cu, gradient_warpgroup.cu and
// gradient_depthwise.cu.
#include "base/numbers.h"

#include "solvers/gpu/estimate.h"
#include "solvers/gpu/stage.h"
#include "solvers/work.h"

typedef struct gradient {
    const cv_problem *problem;
    cv_staged_node stage;
    cv_gradient_sizes sizes;
} gradient;

static bool describe(const cv_problem *problem, gradient *g) {
    *g = (gradient){.problem = problem};
    if (!cv_stage_describe_gradient(problem->graph, cv_problem_node(problem, 0), &g->stage, &g->sizes.dy)) return false;
    g->sizes.stage = g->stage.sizes;
    return g->sizes.stage.groups <= 65535;
}

// Cuts `count` things into shares, of a multiple of `unit`, so that there are at most `blocks` blocks if there can be.
static void split(gradient *g, int64_t count, int64_t unit, int64_t blocks, int64_t blocks_per_split) {
    g->sizes.share = (int)cv_round_up(cv_divide_up(count, cv_larger(blocks / blocks_per_split, 1)), unit);
    g->sizes.splits = (int)cv_divide_up(count, g->sizes.share);
}

static int64_t partial_floats(const cv_gradient_sizes *sizes) {
    const cv_stage *s = &sizes->stage;
    return (int64_t)s->groups * s->out_channels * s->taps_y * s->taps_x * sizes->tap_channels;
}

static convoy_status offer(const gradient *g, const cv_block_work *work, bool is_split, const float *weights,
                           cv_config config, cv_config_list *configs) {
    config.microseconds = is_split ? 1.5 + work->blocks * work->rounds * work->written_bytes / 2e6 : 0;
    return cv_gpu_offer(g->problem->target, work, cv_problem_work(g->problem).bytes, weights, config, configs);
}

static convoy_status add_launch(const gradient *g, const char *name, cv_recipe *recipe, cv_recipe_launch **launch) {
    return cv_gpu_add_launch(g->problem, recipe, name, &g->sizes, sizeof g->sizes, sizeof(int), launch);
}

static void bind_inputs(const gradient *g, bool has_periods, cv_recipe_launch *launch) {
    const cv_stage *s = &g->sizes.stage;
    cv_stage_bind_input(&g->stage, has_periods ? s->channels : 0, launch);
    cv_stage_define_access(g->stage.graph, "DY_ACCESS", g->stage.node->inputs[1], has_periods ? s->out_channels : 0,
                           launch);
    launch->arguments[CV_AT_DY] = cv_reads(g->stage.node->inputs[1]);
}

static void bind_output(const gradient *g, cv_recipe_launch *launch) {
    cv_stage_bind_output(&g->stage, 0, launch);
    cv_stage_bind_formula(&g->stage, false, 0, launch);
}

// Gives the last launch a workspace for its partial sums, and appends the launch that adds them up.
static convoy_status add_sum(const gradient *g, cv_recipe *recipe) {
    enum { THREADS = 128 };
    cv_argument partials;
    CV_TRY(cv_recipe_add_workspace(recipe, g->sizes.splits * partial_floats(&g->sizes) * 4, &partials));
    recipe->launches.items[recipe->launches.count - 1].arguments[CV_AT_PARTIALS] = cv_writes(partials);
    cv_recipe_launch *launch;
    CV_TRY(add_launch(g, "gradient_sum", recipe, &launch));
    int lanes = g->problem->general ? 4 : g->sizes.splits > 64 ? 16 : g->sizes.splits > 8 ? 4 : 1;
    launch->geometry =
        (cv_geometry){.grid = {cv_divide_up(partial_floats(&g->sizes) / 4, THREADS / lanes)}, .threads = THREADS};
    launch->arguments[CV_AT_PARTIALS] = partials;
    cv_gpu_define(launch, "THREADS", THREADS);
    cv_gpu_define(launch, "LANES", lanes);
    bind_output(g, launch);
    return CONVOY_OK;
}

// In all the solvers, STACKED is how many blocks each multiprocessor is to get by splitting, and 0 is no splitting.
enum { STACKED, TILES, PAIRS, WARPS_C, WARPS_P };
enum { ROUND_PIXELS = 32, BUFFERS = 4 };

static const float tile_weights[CV_COST_TERMS] = {2, 1, 0.2F, 0,    0.5F, 0.2F, 0.15F, 0,
                                                  0, 0, 0.5F, 0.1F, 0.3F, 0,    0.1F,  0.2F};

static bool describe_tiles(const cv_problem *problem, gradient *g) {
    if (!problem->target->has_matrix_units || !describe(problem, g) || cv_stage_is_depthwise(&g->stage)) return false;
    g->sizes.tap_channels =
        (int)cv_round_up(g->sizes.stage.channels, 16 / (int64_t)convoy_dtype_size(g->stage.node->op.operand_dtype));
    return partial_floats(&g->sizes) < 1 << 28; // partial sums are indexed in 32 bits
}

static bool is_exact(const gradient *g) {
    return g->stage.node->op.operand_dtype == CONVOY_FLOAT32 && !g->stage.graph->allows_tf32;
}

static cv_block_work lay_out_tiles(gradient *g, const int *numbers) {
    const cv_stage *s = &g->sizes.stage;
    int bytes = (int)convoy_dtype_size(g->stage.node->op.operand_dtype), warps = numbers[WARPS_C] * numbers[WARPS_P];
    int outputs = 16 * numbers[TILES] * numbers[WARPS_C], columns = 16 * numbers[PAIRS] * numbers[WARPS_P];
    int buffer_bytes = ROUND_PIXELS * (outputs + columns + 8) * bytes, fragments = numbers[TILES] + numbers[PAIRS];
    int64_t blocks = s->groups * cv_divide_up(s->out_channels, outputs) *
                     cv_divide_up((int64_t)s->taps_y * s->taps_x * g->sizes.tap_channels, columns);
    split(g, (int64_t)s->images * s->out_height * s->out_width, ROUND_PIXELS,
          (int64_t)numbers[STACKED] * g->problem->target->processors, blocks);
    double rounds = (double)g->sizes.share / ROUND_PIXELS,
           multiplies = 2.0 * bytes * numbers[TILES] * numbers[PAIRS] * (is_exact(g) ? 3 : 1);
    return (cv_block_work){
        .blocks = (double)(blocks * g->sizes.splits),
        .rounds = rounds,
        .threads = 32 * warps,
        .registers =
            48 + 8 * numbers[TILES] * numbers[PAIRS] + 8 * fragments * (is_exact(g) ? 2 : 1) + 16 * g->problem->general,
        .shared_bytes = (int)cv_larger((int64_t)BUFFERS * buffer_bytes, 4LL * outputs * (columns + 8)),
        .multiplies = multiplies,
        .instructions = 40 + bytes * bytes * fragments / 2.0 + buffer_bytes / 64.0 / warps +
                        outputs * columns / 8.0 / warps / rounds + (is_exact(g) ? 2 * multiplies : 0),
        .shared_clocks = 4 * bytes * warps * fragments + buffer_bytes / 96.0,
        .read_bytes = buffer_bytes,
        .written_bytes = outputs * columns * (g->sizes.splits > 1 ? 4 : bytes) / rounds};
}

static convoy_status list_tiles(const cv_problem *problem, cv_config_list *configs) {
    static const int shapes[][4] = {{2, 2, 2, 2}, {4, 4, 2, 2}, {4, 2, 2, 4}, {2, 4, 2, 2}, {4, 2, 2, 2},
                                    {2, 3, 2, 4}, {2, 2, 1, 4}, {1, 1, 2, 2}, {2, 1, 4, 1}};
    gradient g;
    if (!describe_tiles(problem, &g)) return CONVOY_OK;
    for (int i = 0; i < (problem->general ? 1 : CV_COUNT(shapes)); i++)
        for (int stacked = problem->general ? 4 : 0, splits = 0; stacked <= 4; stacked++) {
            cv_config config = {.numbers = {stacked, shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]}};
            cv_block_work work = lay_out_tiles(&g, config.numbers);
            if (g.sizes.splits != splits) CV_TRY(offer(&g, &work, g.sizes.splits > 1, tile_weights, config, configs));
            splits = g.sizes.splits;
        }
    return CONVOY_OK;
}

// What gradient_rows.h needs. `launch` is the recipe's last.
static convoy_status finish_rows(const gradient *g, const cv_block_work *work, cv_recipe *recipe,
                                 cv_recipe_launch *launch) {
    int groups = g->sizes.stage.groups, splits = g->sizes.splits;
    launch->geometry =
        (cv_geometry){{(int64_t)work->blocks / groups / splits, splits, groups}, work->threads, work->shared_bytes};
    cv_gpu_define(launch, "IS_SPLIT", splits > 1);
    cv_gpu_define_type(launch, "OPERAND", g->stage.node->op.operand_dtype);
    bind_inputs(g, groups > 1, launch);
    bind_output(g, launch);
    if (splits == 1) return CONVOY_OK;
    for (int i = 0; i < CV_STAGE_OPERANDS; i++) launch->arguments[CV_AT_OPERANDS + i] = cv_reads(CV_NONE);
    launch->arguments[CV_AT_Y] = cv_reads(CV_NONE);
    return add_sum(g, recipe);
}

static convoy_status write_tiles(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    gradient g;
    if (!describe_tiles(problem, &g)) return cv_solver_misused();
    const int *numbers = config->numbers;
    cv_block_work work = lay_out_tiles(&g, numbers);
    cv_recipe_launch *launch;
    CV_TRY(add_launch(&g, "gradient_tiles", recipe, &launch));
    cv_gpu_define(launch, "TILES", numbers[TILES]);
    cv_gpu_define(launch, "PAIRS", numbers[PAIRS]);
    cv_gpu_define(launch, "WARPS_C", numbers[WARPS_C]);
    cv_gpu_define(launch, "WARPS_P", numbers[WARPS_P]);
    cv_gpu_define(launch, "BUFFERS", BUFFERS);
    cv_gpu_define(launch, "BLOCKS", cv_gpu_occupancy(problem->target, work.threads, work.registers, work.shared_bytes));
    cv_gpu_define(launch, "EXACT", is_exact(&g));
    return finish_rows(&g, &work, recipe, launch);
}

const cv_solver cv_solver_gradient_tiles = {
    .name = "gradient_tiles", .for_gpu = true, .list_configs = list_tiles, .write_recipe = write_tiles};

enum { GROUP_COLUMNS = 1, GROUPS_C, GROUPS_P };

static const float warpgroup_weights[CV_COST_TERMS] = {2, 1, 0, 0,    0.08F, 0.1F, 0.2F,   0.2F,
                                                       0, 0, 0, 0.1F, 0.3F,  0,    0.025F, 0.12F};

static bool is_chunked(const gradient *g, int input, int period) {
    const cv_value *value = cv_node_input(g->stage.graph, g->stage.node, input);
    return value->tensor.dtype == g->stage.node->op.operand_dtype &&
           cv_stage_alignment(g->stage.graph, value, g->sizes.stage.groups > 1 ? period : 0) == 8;
}

static bool describe_warpgroup(const cv_problem *problem, gradient *g) {
    return !problem->general && problem->target->has_warpgroups && describe_tiles(problem, g) &&
           is_chunked(g, 0, g->sizes.stage.channels) && is_chunked(g, 1, g->sizes.stage.out_channels);
}

static cv_block_work lay_out_warpgroup(gradient *g, const int *numbers, int *buffers) {
    enum { MOST_BUFFERS = 8, BARRIER_BYTES = 16 };
    const cv_stage *s = &g->sizes.stage;
    const cv_target *target = g->problem->target;
    int outputs = 64 * numbers[GROUPS_C], columns = numbers[GROUP_COLUMNS] * numbers[GROUPS_P],
        multipliers = numbers[GROUPS_C] * numbers[GROUPS_P];
    int buffer_bytes = ROUND_PIXELS * (outputs + columns) * 2;
    int64_t blocks = s->groups * cv_divide_up(s->out_channels, outputs) *
                     cv_divide_up((int64_t)s->taps_y * s->taps_x * g->sizes.tap_channels, columns);
    split(g, (int64_t)s->images * s->out_height * s->out_width, ROUND_PIXELS,
          (int64_t)numbers[STACKED] * target->processors, blocks);
    double rounds = (double)g->sizes.share / ROUND_PIXELS;
    *buffers = (int)cv_smaller(
        cv_smaller(target->shared_bytes_per_block / cv_larger(numbers[STACKED], 1) / (buffer_bytes + 1024),
                   MOST_BUFFERS),
        g->sizes.share / ROUND_PIXELS + 1);
    return (cv_block_work){.blocks = (double)(blocks * g->sizes.splits),
                           .rounds = rounds,
                           .threads = 128 * (1 + multipliers),
                           .registers = numbers[GROUP_COLUMNS] / 2 + 32,
                           .shared_bytes = *buffers * (buffer_bytes + BARRIER_BYTES),
                           .multiplies = (double)multipliers * numbers[GROUP_COLUMNS] / 6.4 / (1 + multipliers),
                           .instructions = (80.0 + (outputs + columns) / 4.0) / (1 + multipliers),
                           .shared_clocks = (multipliers * (64.0 + numbers[GROUP_COLUMNS]) * 64 + buffer_bytes) / 128,
                           .read_bytes = buffer_bytes,
                           .written_bytes = outputs * columns * 4 / rounds};
}

static convoy_status list_warpgroup(const cv_problem *problem, cv_config_list *configs) {
    static const int shapes[][3] = {{256, 2, 1}, {192, 2, 1}, {128, 2, 1}, {64, 2, 1},  {192, 3, 1},
                                    {128, 3, 1}, {64, 3, 1},  {192, 1, 3}, {192, 1, 2}, {256, 1, 1},
                                    {192, 1, 1}, {128, 1, 1}, {64, 1, 1}};
    gradient g;
    if (!describe_warpgroup(problem, &g)) return CONVOY_OK;
    for (int i = 0; i < CV_COUNT(shapes); i++)
        for (int stacked = 0, splits = 0, buffers;
             stacked <= 1 + (shapes[i][1] * shapes[i][2] == 1 && shapes[i][0] <= 128); stacked++) {
            cv_config config = {.numbers = {stacked, shapes[i][0], shapes[i][1], shapes[i][2]}};
            cv_block_work work = lay_out_warpgroup(&g, config.numbers, &buffers);
            if (g.sizes.splits != splits)
                CV_TRY(offer(&g, &work, g.sizes.splits > 1, warpgroup_weights, config, configs));
            splits = g.sizes.splits;
        }
    return CONVOY_OK;
}

static convoy_status write_warpgroup(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    gradient g;
    if (!describe_warpgroup(problem, &g)) return cv_solver_misused();
    int buffers;
    cv_block_work work = lay_out_warpgroup(&g, config->numbers, &buffers);
    cv_recipe_launch *launch;
    CV_TRY(add_launch(&g, "gradient_warpgroup", recipe, &launch));
    cv_gpu_define(launch, "COLUMNS", config->numbers[GROUP_COLUMNS]);
    cv_gpu_define(launch, "GROUPS_C", config->numbers[GROUPS_C]);
    cv_gpu_define(launch, "GROUPS_P", config->numbers[GROUPS_P]);
    cv_gpu_define(launch, "BUFFERS", buffers);
    cv_gpu_define(launch, "BLOCKS", cv_larger(config->numbers[STACKED], 1));
    return finish_rows(&g, &work, recipe, launch);
}

const cv_solver cv_solver_gradient_warpgroup = {
    .name = "gradient_warpgroup", .for_gpu = true, .list_configs = list_warpgroup, .write_recipe = write_warpgroup};

enum { COUNT = 1, RUNS, ROWS, COLUMNS };
enum { DEPTHWISE_THREADS = 128 };

static const float depthwise_weights[CV_COST_TERMS] = {1.5F, 0.5F, 0.4F, 0, 0, 0, 0, 0.4F,
                                                       0,    0,    0.5F, 0, 0, 0, 0, 0.1F};

static bool describe_depthwise(const cv_problem *problem, gradient *g) {
    return describe(problem, g) && cv_stage_is_depthwise(&g->stage) && cv_stage_window_fits(&g->sizes.stage);
}

static cv_block_work lay_out_depthwise(gradient *g, const int *numbers) {
    const cv_stage *s = &g->sizes.stage;
    int count = numbers[COUNT], channels = numbers[RUNS] * count, slots = DEPTHWISE_THREADS / numbers[RUNS],
        taps = s->taps_y * s->taps_x;
    int outputs = numbers[ROWS] * numbers[COLUMNS],
        loads = cv_stage_loads(s, numbers[ROWS], numbers[COLUMNS]) + outputs;
    int bytes = count * (int)convoy_dtype_size(cv_node_input(g->stage.graph, g->stage.node, 0)->tensor.dtype);
    int64_t blocks = cv_divide_up(s->groups, channels);
    g->sizes.tap_channels = (int)blocks * channels;
    split(g, s->images * cv_divide_up(s->out_height, numbers[ROWS]) * cv_divide_up(s->out_width, numbers[COLUMNS]),
          slots, (int64_t)numbers[STACKED] * g->problem->target->processors, blocks);
    double rounds = (double)g->sizes.share / slots;
    return (cv_block_work){.blocks = (double)(blocks * g->sizes.splits),
                           .rounds = rounds,
                           .threads = DEPTHWISE_THREADS,
                           .registers = 32 + taps * count + loads * bytes / 4,
                           .shared_bytes = DEPTHWISE_THREADS * taps * count * 4,
                           .instructions =
                               30 + loads * (3 + count) + outputs * taps * count + 3 * taps * count / rounds,
                           .shared_clocks = loads * (bytes + 4),
                           .read_bytes = (double)DEPTHWISE_THREADS * loads * bytes,
                           .written_bytes = 4 * taps * channels / rounds};
}

static convoy_status list_depthwise(const cv_problem *problem, cv_config_list *configs) {
    static const int shapes[][4] = {{2, 16, 2, 1}, {2, 16, 7, 1}, {2, 32, 7, 2}, {4, 8, 7, 1},
                                    {4, 16, 7, 1}, {4, 8, 4, 2},  {4, 16, 2, 2}};
    gradient g;
    if (!describe_depthwise(problem, &g)) return CONVOY_OK;
    for (int i = 0; i < (problem->general ? 1 : CV_COUNT(shapes)); i++)
        for (int stacked = problem->general ? 8 : 1, splits = 0; stacked <= 8; stacked *= 2) {
            cv_config config = {.numbers = {stacked, shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]}};
            cv_block_work work = lay_out_depthwise(&g, config.numbers);
            if (g.sizes.splits != splits) CV_TRY(offer(&g, &work, true, depthwise_weights, config, configs));
            splits = g.sizes.splits;
        }
    return CONVOY_OK;
}

static convoy_status write_depthwise(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    gradient g;
    if (!describe_depthwise(problem, &g)) return cv_solver_misused();
    const int *numbers = config->numbers;
    cv_block_work work = lay_out_depthwise(&g, numbers);
    cv_recipe_launch *launch;
    CV_TRY(add_launch(&g, "gradient_depthwise", recipe, &launch));
    launch->geometry =
        (cv_geometry){{(int64_t)work.blocks / g.sizes.splits, g.sizes.splits}, work.threads, work.shared_bytes};
    cv_gpu_define(launch, "THREADS", work.threads);
    cv_gpu_define(launch, "COUNT", numbers[COUNT]);
    cv_gpu_define(launch, "RUNS", numbers[RUNS]);
    cv_gpu_define(launch, "ROWS", numbers[ROWS]);
    cv_gpu_define(launch, "COLUMNS", numbers[COLUMNS]);
    cv_stage_define_window(&g.stage, "WINDOW", launch);
    bind_inputs(&g, false, launch);

    // The partial sums are those of one output whose channels are the groups.
    cv_stage *s = &g.sizes.stage;
    s->channels = s->groups, s->groups = 1, s->y.channel = s->y.image;
    for (int i = 0; i < CV_STAGE_OPERANDS; i++) s->operands[i].channel = s->operands[i].image;
    return add_sum(&g, recipe);
}

const cv_solver cv_solver_gradient_depthwise = {
    .name = "gradient_depthwise", .for_gpu = true, .list_configs = list_depthwise, .write_recipe = write_depthwise};
