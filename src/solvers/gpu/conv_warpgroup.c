// The solver for kernels/gpu/conv_warpgroup.cu.
#include "base/numbers.h"
#include "solvers/gpu/tile.h"

enum { COLUMNS, STRIPS, TEAM_SIZE, TEAMS, KEEPS_WEIGHTS };

static const float cost_weights[CV_COST_TERMS] = {2.4F, 2,    0.02F, 0,     0.2F, 0.05F, 0.1F, 0.45F,
                                                  0,    0.3F, 0.05F, 0.15F, 0.2F, 0.3F,  0.1F, 0.1F};

enum { FILLER_REGISTERS = 72, MOST_BUFFERS = 8 };

// By the number of multiplying warpgroups: what is left of 512, or for one the most that a thread can have.
static const int multiplier_registers[] = {[1] = 248, [2] = 216, [3] = 144};

typedef struct layout {
    int tile_pixels, buffers, shared_bytes;
    int64_t rounds, tiles, channel_blocks, tile_blocks;
} layout;

static bool describe(const cv_problem *problem, cv_tile_conv *conv) {
    return !problem->general && problem->target->has_warpgroups && cv_tile_describe(problem, 0, conv) &&
           conv->operand_bytes == 2 && conv->is_chunked && cv_tile_view_as_matrix(conv);
}

static layout lay_out(const cv_tile_conv *conv, const int *numbers) {
    const cv_stage *s = &conv->stage.sizes;
    layout l = {.tile_pixels = 64 * numbers[STRIPS] * numbers[TEAM_SIZE],
                .rounds = cv_divide_up((int64_t)s->taps_y * s->taps_x * conv->pixel_channels, 64),
                .channel_blocks = cv_divide_up(s->out_channels, numbers[COLUMNS])};
    l.tiles = cv_divide_up((int64_t)s->images * s->out_height * s->out_width, l.tile_pixels);
    l.tile_blocks = cv_smaller(l.tiles, cv_larger(conv->target->processors / (l.channel_blocks * s->groups), 1));
    int64_t weight_bytes = 128LL * numbers[COLUMNS],
            buffer_bytes = 128LL * l.tile_pixels + (numbers[KEEPS_WEIGHTS] ? 0 : weight_bytes);
    int64_t fixed_bytes = (numbers[KEEPS_WEIGHTS] ? l.rounds * weight_bytes : 0) + 4LL * numbers[COLUMNS] +
                          256; // with the bias and barriers
    int64_t room = (conv->target->shared_bytes_per_block - fixed_bytes) / buffer_bytes,
            needed = l.rounds * cv_divide_up(l.tiles, l.tile_blocks);
    // Two buffers are in the multipliers' hands, so with fewer than three nothing is fetched ahead.
    if (room >= cv_smaller(needed, 3)) l.buffers = (int)cv_smaller(cv_smaller(room, needed), MOST_BUFFERS);
    if (l.buffers) l.shared_bytes = (int)(fixed_bytes + l.buffers * buffer_bytes);
    return l;
}

static cv_block_work count_work(const cv_tile_conv *conv, const int *numbers, const layout *l) {
    const cv_node *node = conv->stage.node;
    int operands = node->input_count - CV_CONV_OPERANDS, warpgroups = 1 + numbers[TEAMS] * numbers[TEAM_SIZE];
    double rounds = (double)l->rounds, outputs = l->tile_pixels * numbers[COLUMNS] / rounds,
           weight_bytes = 128.0 * numbers[COLUMNS];
    double finishing = outputs / 128 * (2 + operands + (node->op.formula ? node->op.formula->count : 0)) / 2;
    double strips = numbers[STRIPS] * numbers[TEAM_SIZE],
           streamed = 128.0 * l->tile_pixels + (numbers[KEEPS_WEIGHTS] ? 0 : weight_bytes);
    return (cv_block_work){
        .blocks = (double)(l->channel_blocks * l->tile_blocks * conv->stage.sizes.groups),
        .rounds = rounds * (double)cv_divide_up(l->tiles, l->tile_blocks),
        .threads = 128 * warpgroups,
        .registers = (int)cv_smaller(512LL / warpgroups / 8 * 8, 248),
        .shared_bytes = l->shared_bytes,
        .weight_bytes = numbers[KEEPS_WEIGHTS] ? rounds * weight_bytes : 0,
        .multiplies = strips * numbers[COLUMNS] * 2 / 6.4 / warpgroups,
        .instructions = (60 + strips * 32 + finishing) / warpgroups,
        .shared_clocks = (strips * (8192 + weight_bytes) + streamed + outputs * 4 * (1 + operands)) / 128,
        .read_bytes = streamed + outputs * 2 * operands,
        .written_bytes = outputs * 2,
        .exchanges = numbers[TEAMS] > 1 ? 0 : (finishing + 600 / rounds) / 16}; // the pause between tiles
}

static convoy_status offer(const cv_tile_conv *conv, cv_config config, cv_config_list *configs) {
    const int *numbers = config.numbers;
    int sums = numbers[STRIPS] * numbers[COLUMNS] / 2, operands = conv->stage.node->input_count - CV_CONV_OPERANDS;
    int multipliers = numbers[TEAMS] * numbers[TEAM_SIZE];
    if (sums + cv_larger(operands * sums / 2 + 24, 40) > multiplier_registers[multipliers] ||
        numbers[STRIPS] * numbers[TEAM_SIZE] > 4)
        return CONVOY_OK;
    if (numbers[COLUMNS] / 2 + 32 > 512 / (1 + multipliers))
        return CONVOY_OK; // one instruction must fit the launch's even share
    layout l = lay_out(conv, numbers);
    if (!l.buffers || cv_divide_up(l.tiles, l.tile_blocks) < numbers[TEAMS]) return CONVOY_OK;
    cv_block_work work = count_work(conv, numbers, &l);
    return cv_gpu_offer(conv->target, &work, conv->least_bytes, cost_weights, config, configs);
}

static convoy_status list_configs(const cv_problem *problem, cv_config_list *configs) {
    static const int crews[][2] = {{1, 1}, {2, 1}, {3, 1}, {1, 2}, {1, 3}}; // a team's size, and how many teams
    cv_tile_conv conv;
    if (!describe(problem, &conv)) return CONVOY_OK;
    int64_t out_channels = conv.stage.sizes.out_channels;
    for (int columns = 32; columns <= 256; columns += 32) {
        if (columns > 32 && cv_divide_up(out_channels, columns) == cv_divide_up(out_channels, columns - 32)) continue;
        for (int strips = 1; strips <= 4; strips++)
            for (int i = 0; i < 2 * CV_COUNT(crews); i++)
                CV_TRY(offer(&conv, (cv_config){.numbers = {columns, strips, crews[i / 2][0], crews[i / 2][1], i % 2}},
                             configs));
    }
    return CONVOY_OK;
}

enum { PACKED_GROUPS, PACKED_COLUMNS, PACKED_OPERAND, PACKED_PIXEL_CHANNELS, PACKED_ROUNDS };

static void fill_weights(const cv_value *const *sources, const int64_t *numbers, void *packed) {
    const cv_value *weights = sources[0];
    const int64_t *dims = weights->tensor.dims;
    int64_t out_channels = dims[0] / numbers[PACKED_GROUPS], columns = numbers[PACKED_COLUMNS],
            taps = dims[2] * dims[3];
    for (int64_t k = 0; k < dims[0]; k++) {
        int64_t channel = k % out_channels,
                block = k / out_channels * cv_divide_up(out_channels, columns) + channel / columns;
        int64_t column = channel % columns / 32 * 32 + channel / 2 % 4 * 8 + channel / 8 % 4 * 2 + channel % 2;
        for (int64_t c = 0; c < dims[1]; c++)
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t place = tap * numbers[PACKED_PIXEL_CHANNELS] + c,
                        row = (block * numbers[PACKED_ROUNDS] + place / 64) * columns + column;
                float value = cv_load_float(weights->constant, weights->tensor.dtype, (k * dims[1] + c) * taps + tap);
                cv_store_float(packed, (convoy_dtype)numbers[PACKED_OPERAND], row * 64 + (place % 64 ^ column % 8 * 8),
                               value);
            }
    }
}

static convoy_status write_recipe(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    cv_tile_conv conv;
    if (!describe(problem, &conv)) return cv_solver_misused();
    const cv_stage *s = &conv.stage.sizes;
    const int *numbers = config->numbers;
    int multipliers = numbers[TEAMS] * numbers[TEAM_SIZE];
    layout l = lay_out(&conv, numbers);
    cv_recipe_launch *launch;
    CV_TRY(cv_gpu_add_launch(problem, recipe, "conv_warpgroup", s, sizeof *s, sizeof(int), &launch));
    launch->geometry =
        (cv_geometry){{l.channel_blocks, l.tile_blocks, s->groups}, 128 * (1 + multipliers), l.shared_bytes};
    cv_gpu_define(launch, "COLUMNS", numbers[COLUMNS]);
    cv_gpu_define(launch, "STRIPS", numbers[STRIPS]);
    cv_gpu_define(launch, "TEAM_SIZE", numbers[TEAM_SIZE]);
    cv_gpu_define(launch, "TEAMS", numbers[TEAMS]);
    cv_gpu_define(launch, "KEEPS_WEIGHTS", numbers[KEEPS_WEIGHTS]);
    cv_gpu_define(launch, "BUFFERS", l.buffers);
    cv_gpu_define(launch, "FILLER_REGISTERS", FILLER_REGISTERS);
    cv_gpu_define(launch, "MULTIPLIER_REGISTERS", multiplier_registers[multipliers]);
    cv_stage_bind_input(&conv.stage, cv_tile_input_period(&conv), launch);
    CV_TRY(cv_tile_bind_output(&conv, l.channel_blocks * numbers[COLUMNS], recipe, launch));
    cv_packing weights = {.fill = fill_weights,
                          .bytes = s->groups * l.channel_blocks * l.rounds * numbers[COLUMNS] * 128,
                          .source_count = 1,
                          .sources = {conv.stage.node->inputs[CV_CONV_WEIGHTS]},
                          .numbers = {s->groups, numbers[COLUMNS], conv.operand, conv.pixel_channels, l.rounds}};
    return cv_recipe_add_packing(recipe, &weights, &launch->arguments[CV_AT_WEIGHTS]);
}

const cv_solver cv_solver_conv_warpgroup = {
    .name = "conv_warpgroup", .for_gpu = true, .list_configs = list_configs, .write_recipe = write_recipe};
