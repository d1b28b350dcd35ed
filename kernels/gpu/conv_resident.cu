// Tensor-core convolution with the weights resident in registers, for small batches and for layers with few weights.
//
// The weights arrive while the layer before still runs, so that only one round trip, for the input, follows the wait.
// A block computes patches 8 pixels wide, and each input row that a warp fetches serves every filter row that meets it.
// With BUFFERS 0 the rows come straight from global memory, and may pass through a SOURCE_WINDOW stage on the way.
// Otherwise the patch is staged in shared memory. A block that LOOPS takes many patches, BUFFERS - 1 ahead.
#include "gpu/tile.h"
#include "gpu/window.h"

constexpr cv_stage_pair stages = CV_SIZES;
constexpr int taps_y = stages.conv.taps_y, stride_y = stages.conv.stride_y, dilation_y = stages.conv.dilation_y;
// One filter row is a run of chunks, over its taps and then their channels.
constexpr int pixel_bytes = PIXEL_CHANNELS * sizeof(OPERAND), row_bytes = stages.conv.taps_x * pixel_bytes;
constexpr int steps = (row_bytes + 63) / 64, own_steps = (steps + WARPS_K - 1) / WARPS_K;
constexpr int in_rows = (ROWS - 1) * stride_y + (taps_y - 1) * dilation_y + 1;
constexpr int patch_rows = in_rows + (WARPS_P - 1) * ROWS * stride_y;
constexpr int patches_across = (stages.conv.out_width + 7) / 8,
              patches_down = (stages.conv.out_height + ROWS * WARPS_P - 1) / (ROWS * WARPS_P);
constexpr int patches = stages.conv.images * patches_down * patches_across;
constexpr int patch_bytes = patch_rows * PATCH_COLUMNS * PITCH;

static CV_DEVICE cv_pixel corner_of(unsigned patch) {
    cv_pixel corner = {(int)(patch / (patches_across * patches_down)),
                       (int)(patch / patches_across % patches_down) * ROWS * WARPS_P, (int)(patch % patches_across) * 8,
                       true};
    if (stages.conv.images == 1) corner.image = 0;
    return corner;
}

static CV_DEVICE bool is_inside(const cv_stage &s, int y, int x, int height, int width) {
    if (s.folded_pixels) return y * 8 + x < s.folded_pixels;
    return (unsigned)y < (unsigned)height && (unsigned)x < (unsigned)width;
}

// Where in a filter row one lane's chunk lies.
struct chunk_place {
    int column, channel, bytes_left;

    CV_DEVICE chunk_place(const cv_stage &s, const warp_role &role, int own_step) {
        const unsigned step = role.sum * own_steps + own_step, part = (unsigned)role.lane % 4 * 16;
        // The first form tells the compiler that all lanes are on the same tap.
        const unsigned tap = s.taps_x == 1           ? 0
                             : pixel_bytes % 64 == 0 ? step / (pixel_bytes / 64 + (pixel_bytes < 64))
                                                     : (step * 64 + part) / pixel_bytes;
        column = role.lane / 4 * s.stride_x + (int)tap * s.dilation_x;
        channel = (int)((step * 64 + part - tap * pixel_bytes) / sizeof(OPERAND));
        bytes_left = own_steps * WARPS_K * 64 == row_bytes ? 16 : row_bytes - (int)(step * 64 + part);
    }
};

// One thread's share of copying a patch into shared memory.
struct patch_copy {
    static constexpr int count = PIXEL_CHANNELS < chunk_channels ? PIXEL_CHANNELS : chunk_channels,
                         runs = PIXEL_CHANNELS / count;
    static constexpr int pixels = patch_rows * PATCH_COLUMNS, items = (pixels * runs + threads - 1) / threads;
    int offsets[items], lefts[items], places[items];

    CV_DEVICE void prepare(const cv_stage &s, int patch, int group) {
        const cv_pixel corner = corner_of(patch);
#pragma unroll
        for (int i = 0; i < items; i++) {
            const unsigned item = i * threads + (unsigned)cv_thread() % threads;
            const unsigned pixel = s.x.channel == 1 ? item / runs : item % pixels,
                           run = s.x.channel == 1 ? item % runs : item / pixels;
            const cv_pixel at = {corner.image, corner.y * s.stride_y - s.pad_y + (int)(pixel / PATCH_COLUMNS),
                                 corner.x * s.stride_x - s.pad_x + (int)(pixel % PATCH_COLUMNS)};
            offsets[i] = cv_offset(s.x, at, group * s.channels + (int)run * count);
            lefts[i] = !is_inside(s, at.y, at.x, s.height, s.width) ? 0
                       : s.channels % count                         ? s.channels - (int)run * count
                                                                    : count;
            places[i] = (int)(pixel * PITCH + run * count * sizeof(OPERAND));
            if (!LOOPS) cv_pin(offsets[i]), cv_pin(lefts[i]), cv_pin(places[i]);
        }
    }

    CV_DEVICE void start(const cv_stage &s, const void *x, char *buffer) const {
        auto is_item = [](int i) {
            return (i + 1) * threads <= pixels * runs || i * threads + cv_thread() < pixels * runs;
        };
        if constexpr (copies_directly && count == chunk_channels) {
#pragma unroll
            for (int i = 0; i < items; i++)
                if (is_item(i)) copy_input(buffer + places[i], x, offsets[i], lefts[i]);
        } else {
            cv_run<OPERAND, count> loaded[items];
#pragma unroll
            for (int i = 0; i < items; i++)
                loaded[i] =
                    load_input<count>(s, x, offsets[i], runs == 1 ? s.channels : lefts[i], lefts[i] > 0 && is_item(i));
#pragma unroll
            for (int i = 0; i < items; i++)
                if (is_item(i)) put_input(buffer + places[i], loaded[i]);
        }
    }
};

#ifdef SOURCE_WINDOW
CV_DECLARE_FORMULA(source_formula, SOURCE_OPERANDS, SOURCE_FORMULA, CV_AT_SOURCE_OPERANDS);

// The source's weights lie at the start of shared memory: a row of PIXEL_CHANNELS floats for each tap and the bias.
static CV_DEVICE void stage_source_weights(const cv_pointers &p) {
    if (!SOURCE_WINDOW::is_weighted) return;
    for (int i = cv_thread(); i < (SOURCE_WINDOW::taps + 1) * PIXEL_CHANNELS / 4; i += threads)
        cv_copy_async((cv_chunk *)cv_shared() + i, (const cv_chunk *)p.at[CV_AT_SOURCE_WEIGHTS] + i, 16);
    cv_copy_commit();
    cv_copy_wait<0>();
    cv_sync_block();
}

// Computes one chunk of each of the input rows from `first` on.
static CV_DEVICE void fetch_rows(const cv_pointers &p, const cv_stage &s, cv_pixel first, int channel, int left,
                                 input_chunk (&rows)[in_rows]) {
    constexpr cv_stage source = stages.source;
    source_formula<chunk_channels> formulas[in_rows];
    auto pixel_at = [&](int i) {
        return cv_pixel{first.image, first.y + i, first.x,
                        first.exists && is_inside(s, first.y + i, first.x, s.height, s.width)};
    };
#pragma unroll
    for (int i = 0; i < in_rows; i++) formulas[i].load(p, source, pixel_at(i), channel, left);
    const float *weights = (const float *)cv_shared() + (first.exists ? channel : 0);
    float values[in_rows][1][chunk_channels];
    SOURCE_WINDOW::slide<X_ACCESS>(
        source, p.at[CV_AT_X], first, channel, left,
        [&](int tap) { return *(const cv_vector<float, chunk_channels> *)(weights + tap * PIXEL_CHANNELS); }, values);
#pragma unroll
    for (int i = 0; i < in_rows; i++) {
        formulas[i].apply(values[i][0]);
        rows[i] = input_chunk::of(values[i][0]);
        rows[i].keep(pixel_at(i).exists ? left : 0);
    }
}
#else
static CV_DEVICE void stage_source_weights(const cv_pointers &) {}

static CV_DEVICE void fetch_rows(const cv_pointers &p, const cv_stage &s, cv_pixel first, int channel, int left,
                                 input_chunk (&rows)[in_rows]) {
    const int origin = cv_offset(s.x, first, channel);
#pragma unroll
    for (int i = 0; i < in_rows; i++) // the loads that no filter row uses compile to nothing
        rows[i] = load_input<chunk_channels>(s, p.at[CV_AT_X], origin + i * s.x.row, left,
                                             first.exists && is_inside(s, first.y + i, first.x, s.height, s.width));
}
#endif

CV_KERNEL(threads, BLOCKS) conv_resident(const cv_pointers p, const cv_stage_pair) {
    constexpr cv_stage s = stages.conv;
    const warp_role role;
    const int group = s.groups > 1 ? cv_block(2) : 0, first_tile = (cv_block(1) * WARPS_C + role.channels) * TILES;

    // Packed as [group][tile][step][filter row][half][lane]. A warp past the end reads the last tile and step again.
    weight_step weights[own_steps][taps_y][TILES];
#pragma unroll
    for (int j = 0; j < own_steps; j++)
#pragma unroll
        for (int t = 0; t < TILES; t++) {
            int tile = first_tile + t, step = role.sum * own_steps + j;
            if (packed_tiles(s) % (TILES * WARPS_C) && tile >= packed_tiles(s)) tile = packed_tiles(s) - 1;
            if (steps % WARPS_K && step >= steps) step = steps - 1;
            const cv_chunk *from = (const cv_chunk *)p.at[CV_AT_WEIGHTS] +
                                   (((group * packed_tiles(s) + tile) * steps + step) * taps_y * 64 + role.lane);
#pragma unroll
            for (int i = 0; i < 2 * taps_y; i++) weights[j][i / 2][t].halves[i % 2] = cv_load_constant(from + i * 32);
        }
    finisher outputs = {p, s, role, group, first_tile};
    outputs.load_bias();
    stage_source_weights(p);

    char *const buffers = cv_shared() + BUFFERS_AT;
    int patch = cv_block(0);
    cv_pixel corner = corner_of(patch);
    patch_copy copy;
    if (BUFFERS) copy.prepare(s, patch, group);
    if (patches_down > 1) cv_pin(corner.y);
    if (patches_across > 1) cv_pin(corner.x);
    cv_follow(p);

    auto start_copy = [&](int ahead, int buffer) {
        const int later = patch + ahead * cv_blocks(0);
        if (ahead == 0 || later < patches) {
            if (ahead) copy.prepare(s, later, group);
            copy.start(s, p.at[CV_AT_X], buffers + buffer * patch_bytes);
        }
        cv_copy_commit();
    };
#pragma unroll
    for (int i = 0; i < BUFFERS - LOOPS; i++) start_copy(i, i);

    for (int buffer = 0;; buffer = buffer + 1 >= BUFFERS ? 0 : buffer + 1) {
        const int top = corner.y + role.pixels * ROWS;
        auto pixel_at = [&](int row, int column) {
            return cv_pixel{corner.image, top + row, corner.x + column,
                            is_inside(s, top + row, corner.x + column, s.out_height, s.out_width)};
        };
        input_chunk rows[own_steps][in_rows];
#pragma unroll
        for (int j = 0; j < own_steps && !BUFFERS; j++) {
            const chunk_place place(s, role, j);
            const cv_pixel first = {corner.image, top * s.stride_y - s.pad_y,
                                    corner.x * s.stride_x - s.pad_x + place.column, place.bytes_left > 0};
            fetch_rows(p, s, first, group * s.channels + place.channel,
                       s.channels % chunk_channels ? s.channels - place.channel : chunk_channels, rows[j]);
        }
        outputs.load_operands(pixel_at);
        if constexpr (BUFFERS > 0) {
            cv_copy_wait<BUFFERS - 1 - LOOPS>();
            cv_sync_block();
            if (LOOPS) start_copy(BUFFERS - 1, (buffer ? buffer : BUFFERS) - 1);
        }

        float sums[ROWS][TILES][4] = {};
#pragma unroll
        for (int j = 0; j < own_steps; j++) {
            const chunk_place place(s, role, j);
            const char *from = buffers + buffer * patch_bytes +
                               (role.pixels * ROWS * stride_y * PATCH_COLUMNS + place.column) * PITCH +
                               place.channel * (int)sizeof(OPERAND);
#pragma unroll
            for (int i = 0; i < in_rows && BUFFERS; i++) {
                rows[j][i] = place.bytes_left > 0 ? staged_chunk(from + i * PATCH_COLUMNS * PITCH) : input_chunk{};
                if (row_bytes % 16) rows[j][i].keep(place.bytes_left / (int)sizeof(OPERAND));
            }
#pragma unroll
            for (int y = 0; y < taps_y; y++)
#pragma unroll
                for (int i = 0; i < ROWS * TILES; i++)
                    multiply_step(sums[i / TILES][i % TILES], weights[j][y][i % TILES],
                                  rows[j][i / TILES * stride_y + y * dilation_y]);
        }
        outputs.finish(sums, buffers + BUFFERS * patch_bytes, pixel_at);

        patch += cv_blocks(0);
        if (!LOOPS || patch >= patches) break;
        corner = corner_of(patch);
        if (!BUFFERS && WARPS_K > 1) cv_sync_block();
    }
}
