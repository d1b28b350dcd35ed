#include "solvers/gpu/tile.h"

#include "base/numbers.h"
#include "solvers/work.h"

bool cv_tile_describe(const cv_problem *problem, int node_number, cv_tile_conv *conv) {
    const cv_node *node = cv_problem_node(problem, node_number);
    *conv = (cv_tile_conv){.target = problem->target, .operand = node->op.operand_dtype};
    if (!problem->target->has_matrix_units || node->op.kind != CV_OP_CONV ||
        !cv_stage_describe(problem->graph, node, &conv->stage))
        return false;
    const cv_stage *s = &conv->stage.sizes;
    const cv_value *x = cv_node_input(problem->graph, node, CV_CONV_X);
    conv->operand_bytes = (int)convoy_dtype_size(conv->operand);
    conv->multiplies = conv->operand == CONVOY_FLOAT32 && !problem->graph->allows_tf32 ? 3 : 1;
    conv->pixel_channels = (int)cv_round_up(s->channels, 16 / conv->operand_bytes);
    conv->least_bytes = cv_problem_work(problem).bytes;
    conv->tiles = (int)cv_divide_up(s->out_channels, 16);
    conv->is_chunked = x->tensor.dtype == conv->operand &&
                       cv_stage_alignment(problem->graph, x, cv_tile_input_period(conv)) * conv->operand_bytes == 16;
    // Offsets into the packed weights are 32 bits too, and groups are counted by a grid axis.
    double packed = (double)s->groups * (conv->tiles + 4) * 16 * s->taps_y * s->taps_x * (conv->pixel_channels + 32);
    return packed < 0x1p32 && s->groups <= 65535 && conv->tiles <= 65535 && (s->groups == 1 || s->channels > 1);
}

bool cv_tile_view_as_matrix(cv_tile_conv *conv) {
    cv_stage_absorb_strides(&conv->stage);
    cv_stage_flatten(&conv->stage);
    const cv_stage *s = &conv->stage.sizes;
    // The kernels have a bit for each filter row and column, and divide chunk numbers by multiplying.
    double pixel_chunks = conv->pixel_channels * conv->operand_bytes / 16.0;
    return s->taps_y <= 15 && s->taps_x <= 15 &&
           (pixel_chunks * s->taps_y * s->taps_x + 64) * (pixel_chunks + s->taps_x) < 0x1p32;
}

// Whether `count` things in parts of `size` could not be covered as well by parts of `smaller`.
static bool is_tight(int64_t count, int64_t size, int64_t smaller) {
    return !smaller || cv_divide_up(count, size) < cv_divide_up(count, smaller);
}

static convoy_status visit_splits(cv_tiling t, int most_warps_k, cv_tiling_visitor *visit, void *user) {
    enum { MOST_WARPS = 16 };
    for (t.warps_k = 1; t.warps_k <= most_warps_k && cv_tiling_warps(&t) <= MOST_WARPS; t.warps_k++)
        CV_TRY(visit(user, &t));
    return CONVOY_OK;
}

convoy_status cv_tile_enumerate(const cv_tile_conv *conv, int rows, int most_warps_k, cv_tiling_visitor *visit,
                                void *user) {
    cv_tiling t;
    for (t.warps_p = 1; t.warps_p <= 8; t.warps_p *= 2)
        for (t.rows = 1; t.rows <= 8; t.rows++) {
            if (!is_tight(rows, (int64_t)t.rows * t.warps_p, t.rows > 1 ? (t.rows - 1) * t.warps_p : t.warps_p / 2))
                continue;
            for (t.warps_c = 1; t.warps_c <= 8; t.warps_c++)
                for (t.tiles = 1; t.tiles <= 4; t.tiles++)
                    if (is_tight(conv->tiles, (int64_t)t.tiles * t.warps_c,
                                 cv_larger((int64_t)(t.tiles - 1) * t.warps_c, (int64_t)t.tiles * (t.warps_c - 1))))
                        CV_TRY(visit_splits(t, most_warps_k, visit, user));
        }
    return CONVOY_OK;
}

static int piece_tiles(const cv_tiling *tiling) {
    return tiling->warps_k > 1 ? 1 : (int)cv_smaller(tiling->tiles & -tiling->tiles, 4);
}

static int own_tiles(const cv_tiling *tiling) {
    return (int)cv_divide_up((int64_t)tiling->rows * tiling->tiles, tiling->warps_k);
}

static int operand_count(const cv_tile_conv *conv) { return conv->stage.node->input_count - CV_CONV_OPERANDS; }

int cv_tile_epilogue_registers(const cv_tile_conv *conv, const cv_tiling *tiling) {
    return 2 * (tiling->warps_k > 1 ? own_tiles(tiling) : tiling->tiles) +
           own_tiles(tiling) * operand_count(conv) * conv->operand_bytes;
}

cv_block_work cv_tile_output_work(const cv_tile_conv *conv, const cv_tiling *tiling) {
    const cv_formula *formula = conv->stage.node->op.formula;
    double tiles = tiling->rows * tiling->tiles * tiling->warps_p * tiling->warps_c,
           bytes = tiles * 128 * conv->operand_bytes;
    double accesses = 2.0 * (1 + operand_count(conv)) / piece_tiles(tiling); // for each tile; each touches four lines
    return (cv_block_work){.threads = 32 * cv_tiling_warps(tiling),
                           .instructions = own_tiles(tiling) * (6 + 3 * (formula ? formula->count : 0) + 5 * accesses),
                           .shared_clocks = cv_tiling_exchange_bytes(tiling) / 64.0 + tiles * accesses * 4,
                           .read_bytes = bytes * operand_count(conv),
                           .written_bytes = bytes,
                           .exchanges = tiling->warps_k > 1 ? 4 + own_tiles(tiling) * tiling->warps_k : 0};
}

enum { GROUPS, PIECE_TILES, OPERAND, ROUNDS_TO_TF32, PIXEL_CHANNELS, RUNS, STEPS, SWAPPED };

static int64_t packed_tiles(int64_t out_channels, int64_t piece) { return cv_round_up(out_channels, 16 * piece) / 16; }

static float round_to_tf32(float value) {
    union {
        float value;
        uint32_t bits;
    } number = {value};
    if (value < 0x1p127F && value > -0x1p127F) number.bits += 0x1000U;
    return number.value;
}

// Packs one output channel's weights. `to` is at the first word that the channel has in its tile.
static void fill_channel(const cv_value *weights, int64_t first, const int64_t *numbers, uint32_t *to) {
    const int64_t *dims = weights->tensor.dims;
    convoy_dtype operand = (convoy_dtype)numbers[OPERAND];
    int64_t taps = dims[2] * dims[3], run_taps = taps / numbers[RUNS], narrow = operand != CONVOY_FLOAT32;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t source_tap = numbers[SWAPPED] ? tap % dims[2] * dims[3] + tap / dims[2] : tap;
        int64_t run = tap / run_taps, start = tap % run_taps * numbers[PIXEL_CHANNELS];
        for (int64_t channel = 0; channel < dims[1]; channel++) {
            float value = cv_load_float(weights->constant, weights->tensor.dtype, first + channel * taps + source_tap);
            int64_t word = (start + channel) >> narrow, step = word / 16, chunk = word / 4 % 4, half = word / 2 % 2;
            uint32_t *place = to + (step * numbers[RUNS] + run) * 256 + half * 128 + chunk * 4 + word % 2 * 2;
            cv_store_float(place, operand, (start + channel) & narrow,
                           numbers[ROUNDS_TO_TF32] ? round_to_tf32(value) : value);
        }
    }
}

static void fill_weights(const cv_value *const *sources, const int64_t *numbers, void *packed) {
    const int64_t *dims = sources[0]->tensor.dims;
    int64_t out_channels = dims[0] / numbers[GROUPS], piece = numbers[PIECE_TILES];
    for (int64_t k = 0; k < dims[0]; k++) {
        int64_t channel = k % out_channels, lanes = channel % (16 * piece) / (2 * piece);
        int64_t tile =
            k / out_channels * packed_tiles(out_channels, piece) + channel / (16 * piece) * piece + channel / 2 % piece;
        fill_channel(sources[0], k * dims[1] * dims[2] * dims[3], numbers,
                     (uint32_t *)packed + tile * numbers[STEPS] * numbers[RUNS] * 256 + lanes * 16 + channel % 2);
    }
}

static void fill_bias(const cv_value *const *sources, const int64_t *numbers, void *packed) {
    const cv_value *bias = sources[0];
    int64_t out_channels = numbers[0], row = numbers[1];
    for (int64_t k = 0; bias && k < bias->tensor.dims[0]; k++)
        ((float *)packed)[k / out_channels * row + k % out_channels] =
            cv_load_float(bias->constant, bias->tensor.dtype, k);
}

convoy_status cv_tile_bind_output(const cv_tile_conv *conv, int64_t bias_channels, cv_recipe *recipe,
                                  cv_recipe_launch *launch) {
    const cv_stage *s = &conv->stage.sizes;
    int period = s->groups > 1 ? s->out_channels : 0;
    cv_gpu_define_type(launch, "OPERAND", conv->operand);
    cv_stage_bind_output(conv->sink ? conv->sink : &conv->stage, period, launch);
    cv_stage_bind_formula(&conv->stage, false, period, launch);
    cv_packing bias = {.fill = fill_bias,
                       .bytes = s->groups * bias_channels * 4,
                       .source_count = 1,
                       .sources = {conv->stage.node->inputs[CV_CONV_BIAS]},
                       .numbers = {s->out_channels, bias_channels}};
    return cv_recipe_add_packing(recipe, &bias, &launch->arguments[CV_AT_BIAS]);
}

convoy_status cv_tile_bind(const cv_tile_conv *conv, const cv_tiling *tiling, bool by_rows, cv_recipe *recipe,
                           cv_recipe_launch *launch) {
    const cv_stage *s = &conv->stage.sizes;
    launch->geometry.threads = 32 * cv_tiling_warps(tiling);
    cv_gpu_define(launch, "ROWS", tiling->rows);
    cv_gpu_define(launch, "TILES", tiling->tiles);
    cv_gpu_define(launch, "WARPS_P", tiling->warps_p);
    cv_gpu_define(launch, "WARPS_C", tiling->warps_c);
    cv_gpu_define(launch, "WARPS_K", tiling->warps_k);
    cv_gpu_define(launch, "PIECE_TILES", piece_tiles(tiling));
    cv_gpu_define(launch, "EXACT", conv->multiplies > 1);
    int64_t tiles = packed_tiles(s->out_channels, piece_tiles(tiling)), runs = by_rows ? s->taps_y : 1;
    int64_t steps = cv_divide_up(s->taps_y / runs * s->taps_x * conv->pixel_channels * conv->operand_bytes, 64);
    cv_packing weights = {.fill = fill_weights,
                          .bytes = s->groups * tiles * steps * runs * 1024,
                          .source_count = 1,
                          .sources = {conv->stage.node->inputs[CV_CONV_WEIGHTS]},
                          .numbers = {[GROUPS] = s->groups,
                                      [PIECE_TILES] = piece_tiles(tiling),
                                      [OPERAND] = conv->operand,
                                      [ROUNDS_TO_TF32] = conv->operand == CONVOY_FLOAT32 && conv->multiplies == 1,
                                      [PIXEL_CHANNELS] = conv->pixel_channels,
                                      [RUNS] = runs,
                                      [STEPS] = steps,
                                      [SWAPPED] = conv->stage.swapped}};
    CV_TRY(cv_recipe_add_packing(recipe, &weights, &launch->arguments[CV_AT_WEIGHTS]));
    return cv_tile_bind_output(conv, 16 * tiles, recipe, launch);
}
