// The solver for kernels/gpu/conv_resident.cu. It also takes a depthwise convolution, a pool or a pointwise node fused
// into the convolution that reads it.
#include "base/numbers.h"
#include "solvers/gpu/tile.h"

#include <math.h>

enum { BUFFERS = CV_TILE_NUMBERS, LOOPS };

static const float cost_weights[CV_COST_TERMS] = {1.2F,  0.8F, 0.3F,  0.3F, 0.25F, 0.15F, 0.25F, 0.3F,
                                                  0.15F, 0.3F, 0.15F, 0.5F, 0.3F,  0.15F, 0.2F,  0.1F};

typedef struct resident_conv {
    cv_tile_conv tile;
    cv_staged_node source; // its node is null if there is none
    cv_config_list *configs;
} resident_conv;

static bool describe_source(const cv_problem *problem, resident_conv *conv) {
    const cv_node *node = cv_problem_node(problem, 0), *reader = conv->tile.stage.node;
    const cv_stage *s = &conv->tile.stage.sizes, *source = &conv->source.sizes;
    if (problem->node_count != 2 || s->groups > 1 || !cv_stage_describe(problem->graph, node, &conv->source) ||
        !cv_stage_is_depthwise(&conv->source))
        return false;
    for (int i = 0; i < reader->input_count; i++)
        if ((reader->inputs[i] == node->outputs[0]) != (i == CV_CONV_X)) return false;
    // The source is computed anew for each tap, and for rows that follow each other.
    return s->taps_y * s->taps_x * s->stride_y * s->stride_x == 1 && !s->pad_y && !s->pad_x &&
           source->taps_y * source->taps_x <= 25;
}

static bool describe(const cv_problem *problem, resident_conv *conv) {
    *conv = (resident_conv){0};
    if (problem->general || !cv_tile_describe(problem, &conv->tile)) return false;
    cv_staged_node *stage = &conv->tile.stage;
    if (problem->node_count > 1) {
        if (!describe_source(problem, conv)) return false;
        cv_staged_node flat = *stage, flat_source = conv->source;
        if (!cv_stage_flatten(&flat) || !cv_stage_flatten(&flat_source)) return true;
        cv_stage_fold(&flat), cv_stage_fold(&flat_source);
        *stage = flat, conv->source = flat_source;
        return true;
    }
    cv_stage_absorb_strides(stage);
    if (cv_stage_flatten(stage)) cv_stage_fold(stage);
    const cv_stage *s = &stage->sizes;
    if (s->taps_x > s->taps_y) cv_stage_swap_axes(stage); // only filter rows share their inputs
    // A picture's few channels fill half a chunk, and an even stride lets two neighbouring pixels share one.
    if (!conv->tile.is_chunked && conv->tile.operand_bytes == 2 && s->channels <= 4 && s->stride_x % 2 == 0 &&
        s->dilation_x == 1)
        conv->tile.pixel_channels = 4;
    return s->taps_y <= 16 && s->stride_y <= 16 && s->stride_x <= 16 && s->dilation_y <= 64 &&
           (s->taps_x - 1) * s->dilation_x <= 256 && conv->tile.pixel_channels <= 1 << 14;
}

// What follows from a configuration.
typedef struct layout {
    int steps, own_steps, used_rows;
    int patch_rows, patch_columns, pitch;
    int source_bytes, shared_bytes, registers;
    int64_t patches, channel_blocks;
    int blocks_per_processor;
    int64_t patch_blocks;
} layout;

// Two neighbouring pixels of a row are read together, 64 bytes each, and must fall into different banks.
static int choose_pitch(int pixel_bytes, int stride) {
    for (int pitch = pixel_bytes; pitch < pixel_bytes + 128 && pixel_bytes * stride > 64 && pixel_bytes % 16 == 0;
         pitch += 16)
        if (pitch * stride % 128 == 64) return pitch;
    return pixel_bytes;
}

static int source_loads(const resident_conv *conv, int rows) {
    const cv_stage *s = &conv->source.sizes;
    return ((rows - 1) * (int)cv_smaller(s->stride_y, s->taps_y) + s->taps_y) * s->taps_x +
           rows * (conv->source.node->input_count - conv->source.first_operand);
}

static int count_registers(const resident_conv *conv, const cv_tiling *t, const layout *l, int buffers, bool loops) {
    const cv_stage *s = &conv->tile.stage.sizes;
    int weights = l->own_steps * s->taps_y * t->tiles * 8, inputs = 4 * l->used_rows;
    if (conv->tile.multiplies > 1) weights += loops ? weights : 16, inputs *= 2;
    if (conv->source.node)
        inputs += 4 * source_loads(conv, t->rows) + 8 * t->rows + 8;
    else if (!buffers)
        inputs = (int)cv_smaller((int64_t)inputs * l->own_steps, inputs + 48);
    else if (!conv->tile.is_chunked)
        inputs += 8 * (int)cv_divide_up((int64_t)l->patch_rows * l->patch_columns * cv_divide_up(s->channels, 8),
                                        32LL * cv_tiling_warps(t));
    return 24 + 12 * loops + weights + inputs + 4 * t->rows * t->tiles + cv_tile_epilogue_registers(&conv->tile, t);
}

static layout lay_out(const resident_conv *conv, const cv_tiling *t, int buffers, bool loops) {
    const cv_stage *s = &conv->tile.stage.sizes, *source = &conv->source.sizes;
    const cv_target *target = conv->tile.target;
    int pixel_bytes = conv->tile.pixel_channels * conv->tile.operand_bytes, reach = (s->taps_y - 1) * s->dilation_y + 1;
    layout l = {.steps = (int)cv_divide_up((int64_t)s->taps_x * pixel_bytes, 64),
                .pitch = choose_pitch(pixel_bytes, s->stride_x)};
    l.own_steps = (int)cv_divide_up(l.steps, t->warps_k);
    l.used_rows = (int)cv_smaller((t->rows - 1) * s->stride_y + reach, (int64_t)t->rows * s->taps_y);
    l.patch_rows = (t->rows * t->warps_p - 1) * s->stride_y + reach;
    l.patch_columns = (int)cv_round_up(7 * s->stride_x + (s->taps_x - 1) * s->dilation_x + 1, pixel_bytes < 16 ? 2 : 1);
    if (conv->source.node && conv->source.window == CV_WINDOW_WEIGHTED)
        l.source_bytes = (source->taps_y * source->taps_x + 1) * conv->tile.pixel_channels * 4;
    l.shared_bytes = (int)cv_smaller(l.source_bytes + (int64_t)buffers * l.patch_rows * l.patch_columns * l.pitch +
                                         cv_tiling_exchange_bytes(t),
                                     INT32_MAX);
    l.registers = count_registers(conv, t, &l, buffers, loops);
    l.patches = s->images * cv_divide_up(s->out_height, (int64_t)t->rows * t->warps_p) * cv_divide_up(s->out_width, 8);
    l.channel_blocks = cv_divide_up(conv->tile.tiles, (int64_t)t->tiles * t->warps_c);
    // The compiler is held to the registers that let this many blocks run at once: the launch's, and one of the next.
    int64_t stacked = cv_divide_up(l.patches * l.channel_blocks * s->groups, target->processors);
    l.blocks_per_processor =
        (int)cv_smaller(cv_gpu_occupancy(target, 32 * cv_tiling_warps(t), l.registers, l.shared_bytes), stacked + 1);
    int64_t room = cv_larger((int64_t)l.blocks_per_processor * target->processors / (l.channel_blocks * s->groups), 1);
    l.patch_blocks = loops ? cv_divide_up(l.patches, cv_divide_up(l.patches, room)) : l.patches;
    return l;
}

static cv_block_work count_work(const resident_conv *conv, const cv_tiling *t, const layout *l, int buffers) {
    const cv_stage *s = &conv->tile.stage.sizes, *source = &conv->source.sizes;
    int warps = cv_tiling_warps(t), pixel_bytes = conv->tile.pixel_channels * conv->tile.operand_bytes;
    double fetches = l->own_steps * (conv->source.node ? source_loads(conv, t->rows) : l->used_rows);
    double patch_bytes = fmin(l->patch_rows, s->height) * fmin(l->patch_columns, s->width) * pixel_bytes;
    cv_block_work work = cv_tile_output_work(&conv->tile, t);
    work.blocks = (double)(l->patch_blocks * l->channel_blocks * s->groups);
    work.rounds = (double)cv_divide_up(l->patches, l->patch_blocks);
    work.registers = l->registers, work.shared_bytes = l->shared_bytes;
    work.weight_bytes = 1024.0 * warps * l->own_steps * s->taps_y * t->tiles + l->source_bytes;
    work.chain = 2 * l->own_steps * s->taps_y;
    work.multiplies = work.chain * t->rows * t->tiles * conv->tile.multiplies;
    work.instructions += fetches * (buffers                 ? 1
                                    : conv->tile.is_chunked ? 5
                                                            : 30) +
                         (conv->tile.multiplies > 1 ? work.multiplies * 2 : 0);
    work.shared_clocks += warps * fetches * (buffers ? 4 : 8);
    if (buffers) {
        double items = l->patch_rows * l->patch_columns * ceil(pixel_bytes / 16.0) / 32;
        work.instructions += ceil(items / warps) * (conv->tile.is_chunked ? 8 : 30) + 16;
        work.shared_clocks += items * 8;
    }
    if (conv->source.node) {
        work.instructions += 8 * fetches + l->own_steps * t->rows * 8.0 * (source->taps_y * source->taps_x + 4);
        patch_bytes = ((l->patch_rows - 1) * source->stride_y + source->taps_y) *
                      (7.0 * source->stride_x + source->taps_x) * pixel_bytes;
    }
    work.read_bytes += patch_bytes;
    return work;
}

static convoy_status offer_tiling(void *user, const cv_tiling *t) {
    // Direct loads, one staged patch, and the loops over each of them.
    static const struct {
        int buffers;
        bool loops;
    } ways[] = {{0, false}, {1, false}, {0, true}, {2, true}, {3, true}};
    const resident_conv *conv = user;
    for (int i = 0; i < CV_COUNT(ways); i++) {
        int buffers = ways[i].buffers;
        if (buffers ? conv->source.node != NULL : conv->tile.pixel_channels * conv->tile.operand_bytes < 16) continue;
        layout l = lay_out(conv, t, buffers, ways[i].loops);
        if (l.own_steps * (t->warps_k - 1) >= l.steps) return CONVOY_OK; // a warp would have nothing to do
        if (!l.blocks_per_processor || (ways[i].loops && l.patch_blocks * (buffers > 2 ? 4 : 1) >= l.patches)) continue;
        cv_block_work work = count_work(conv, t, &l, buffers);
        cv_config config = {.numbers = {t->rows, t->tiles, t->warps_p, t->warps_c, t->warps_k, buffers, ways[i].loops}};
        CV_TRY(cv_gpu_offer(conv->tile.target, &work, conv->tile.least_bytes, cost_weights, config, conv->configs));
    }
    return CONVOY_OK;
}

static convoy_status list_configs(const cv_problem *problem, cv_config_list *configs) {
    resident_conv conv;
    if (!describe(problem, &conv)) return CONVOY_OK;
    conv.configs = configs;
    return cv_tile_enumerate(&conv.tile, conv.tile.stage.sizes.out_height, 16, offer_tiling, &conv);
}

static convoy_status write_recipe(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    resident_conv conv;
    describe(problem, &conv);
    cv_tiling tiling = cv_tiling_of(config);
    layout l = lay_out(&conv, &tiling, config->numbers[BUFFERS], config->numbers[LOOPS]);
    cv_stage_pair sizes = {conv.tile.stage.sizes, conv.source.sizes};
    cv_recipe_launch *launch;
    CV_TRY(cv_gpu_add_launch(problem, recipe, "conv_resident", &sizes, sizeof sizes, sizeof(int), &launch));
    launch->geometry =
        (cv_geometry){.grid = {l.patch_blocks, l.channel_blocks, sizes.conv.groups}, .shared_bytes = l.shared_bytes};
    cv_gpu_define(launch, "BLOCKS", l.blocks_per_processor);
    cv_gpu_define(launch, "BUFFERS", config->numbers[BUFFERS]);
    cv_gpu_define(launch, "BUFFERS_AT", l.source_bytes);
    cv_gpu_define(launch, "LOOPS", config->numbers[LOOPS]);
    cv_gpu_define(launch, "PIXEL_CHANNELS", conv.tile.pixel_channels);
    cv_gpu_define(launch, "PATCH_COLUMNS", l.patch_columns);
    cv_gpu_define(launch, "PITCH", l.pitch);
    cv_stage_bind_input(conv.source.node ? &conv.source : &conv.tile.stage, cv_tile_input_period(&conv.tile), launch);
    if (conv.source.node) {
        cv_stage_define_window(&conv.source, "SOURCE_WINDOW", launch);
        cv_stage_bind_formula(&conv.source, true, 0, launch);
    }
    if (l.source_bytes)
        CV_TRY(cv_stage_pack_depthwise(&conv.source, conv.tile.pixel_channels, recipe,
                                       &launch->arguments[CV_AT_SOURCE_WEIGHTS]));
    return cv_tile_bind(&conv.tile, &tiling, true, recipe, launch);
}

const cv_solver cv_solver_conv_resident = {.name = "conv_resident",
                                           .for_gpu = true,
                                           .fuses = true,
                                           .list_configs = list_configs,
                                           .write_recipe = write_recipe};
