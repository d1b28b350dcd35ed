// The general tensor-core convolution: an implicit matrix product, whose weights and inputs both flow through BUFFERS
// shared-memory buffers of STEPS steps each. The sum runs over the chunks of all taps as one list, so that any channel
// count wastes less than one chunk a tap.
#include "gpu/tile.h"

constexpr int block_pixels = 8 * ROWS * WARPS_P, block_tiles = TILES * WARPS_C;
// Each step has a plane of 64 bytes a pixel. The gap puts two steps of one pixel into different banks.
constexpr int plane_bytes = block_pixels * 64 + 64;
constexpr int weight_bytes = block_tiles * STEPS * 1024, buffer_bytes = weight_bytes + STEPS * plane_bytes;

// Divides by multiplying, which is exact while the number times the divisor is below 2^32.
struct divider {
    unsigned long long factor;
    CV_DEVICE explicit divider(unsigned divisor) : factor(0xffffffffU / divisor + 1ULL) {}
    CV_DEVICE int operator()(unsigned number) const { return (int)(number * factor >> 32); }
};

static CV_DEVICE cv_pixel output_pixel(const cv_stage &s, unsigned number) {
    const bool exists = number < (unsigned)(s.images * s.out_height * s.out_width);
    if (s.images * s.out_height == 1) return {0, 0, (int)number, exists};
    const unsigned row = number / s.out_width;
    return {(int)(row / s.out_height), (int)(row % s.out_height), (int)(number % s.out_width), exists};
}

// One thread's share of the inputs: the same chunk of several pixels.
struct input_copy {
    static constexpr int at_once = threads / (4 * STEPS), items = (block_pixels + at_once - 1) / at_once;
    const cv_stage &s;
    const int pixel_chunks;
    const divider by_pixel_chunks, by_taps_x;
    int origins[items], tops[items], lefts[items];

    CV_DEVICE input_copy(const cv_stage &stage, int first_pixel, int group)
        : s(stage), pixel_chunks((s.channels + chunk_channels - 1) / chunk_channels), by_pixel_chunks(pixel_chunks),
          by_taps_x(s.taps_x) {
#pragma unroll
        for (int i = 0; i < items; i++) {
            const int number = first_pixel + i * at_once + cv_thread() / (4 * STEPS),
                      last = s.images * s.out_height * s.out_width - 1;
            const cv_pixel out = output_pixel(s, number < last ? number : last);
            tops[i] = out.y * s.stride_y - s.pad_y, lefts[i] = out.x * s.stride_x - s.pad_x;
            origins[i] = cv_offset(s.x, {out.image, tops[i], lefts[i]}, group * s.channels);
            cv_pin(origins[i]);
        }
    }

    CV_DEVICE void start(const void *x, int round, char *planes) const {
        const unsigned own = (unsigned)cv_thread() % (4 * STEPS), pixel = (unsigned)cv_thread() / (4 * STEPS);
        const int chunk = round * 4 * STEPS + (int)own, tap = by_pixel_chunks(chunk),
                  channel = (chunk - tap * pixel_chunks) * chunk_channels;
        const int tap_y = by_taps_x(tap), down = tap_y * s.dilation_y, across = (tap - tap_y * s.taps_x) * s.dilation_x;
        const int offset = cv_offset(s.x, {0, down, across}, channel),
                  left = tap_y < s.taps_y ? s.channels - channel : 0;
        const bool is_padded = s.pad_y || s.pad_x ||
                               (s.out_height - 1) * s.stride_y + (s.taps_y - 1) * s.dilation_y >= s.height ||
                               (s.out_width - 1) * s.stride_x + (s.taps_x - 1) * s.dilation_x >= s.width;
        char *to = planes + own / 4 * plane_bytes + pixel * 64 + own % 4 * 16;
#pragma unroll
        for (int i = 0; i < items; i++) {
            if (block_pixels % at_once && i * at_once + pixel >= block_pixels) break;
            const bool inside = !is_padded || ((unsigned)(tops[i] + down) < (unsigned)s.height &&
                                               (unsigned)(lefts[i] + across) < (unsigned)s.width);
            if constexpr (copies_directly)
                copy_input(to + i * at_once * 64, x, origins[i] + offset, inside ? left : 0);
            else
                put_input(to + i * at_once * 64, load_input<chunk_channels>(s, x, origins[i] + offset, left, inside));
        }
    }
};

CV_KERNEL(threads, BLOCKS) conv_pipelined(const cv_pointers p, const cv_stage sizes) {
    const cv_stage s = CV_SIZES_OR(sizes);
    const warp_role role;
    // Blocks that read the same pixels are neighbours, so that they meet in the cache.
    const unsigned channel_blocks = (packed_tiles(s) + block_tiles - 1) / block_tiles;
    const int block_tile = (int)(cv_block(0) % channel_blocks) * block_tiles,
              first_pixel = (int)(cv_block(0) / channel_blocks) * block_pixels;
    const int group = s.groups > 1 ? cv_block(1) : 0;
    const input_copy inputs(s, first_pixel, group);
    const int steps = (s.taps_y * s.taps_x * inputs.pixel_chunks + 3) / 4, rounds = (steps + STEPS - 1) / STEPS;

    // Packed as [group][tile][step][half][lane].
    const cv_chunk *const weights =
        (const cv_chunk *)p.at[CV_AT_WEIGHTS] + (group * packed_tiles(s) + block_tile) * steps * 64;
    auto start_weights = [&](int round, char *buffer) {
#pragma unroll
        for (int first = 0; first < weight_bytes / 16; first += threads) {
            const int i = first + (int)((unsigned)cv_thread() % threads), tile = i / (STEPS * 64),
                      place = round * STEPS * 64 + i % (STEPS * 64);
            const bool exists = (packed_tiles(s) % block_tiles == 0 || block_tile + tile < packed_tiles(s)) &&
                                (steps % STEPS == 0 || place < steps * 64);
            if (i < weight_bytes / 16)
                cv_copy_async(buffer + i * 16, weights + (exists ? tile * steps * 64 + place : 0), exists ? 16 : 0);
        }
    };
#pragma unroll
    for (int round = 0; round < BUFFERS - 1; round++)
        if (round < rounds) start_weights(round, cv_shared() + round * buffer_bytes);
    cv_follow(p);
#pragma unroll
    for (int round = 0; round < BUFFERS - 1; round++) {
        if (round < rounds) inputs.start(p.at[CV_AT_X], round, cv_shared() + round * buffer_bytes + weight_bytes);
        cv_copy_commit();
    }

    finisher outputs = {p, s, role, group, block_tile + role.channels * TILES};
    auto pixel_at = [&](int row, int column) {
        return output_pixel(s, first_pixel + (role.pixels * ROWS + row) * 8 + column);
    };
    constexpr bool has_spare_registers = ROWS * TILES <= 16;
    if (has_spare_registers) outputs.load_bias(), outputs.load_operands(pixel_at);

    float sums[ROWS][TILES][4] = {};
#pragma unroll 1
    for (int round = 0, buffer = 0; round < rounds; round++, buffer = buffer + 1 == BUFFERS ? 0 : buffer + 1) {
        cv_copy_wait<BUFFERS - 2>();
        cv_sync_block();
        const char *own = cv_shared() + buffer * buffer_bytes + role.lane * 16;
#pragma unroll
        for (int j = 0; j < STEPS / WARPS_K; j++) {
            const int step = j * WARPS_K + role.sum;
            weight_step w[TILES];
            input_chunk x[ROWS];
#pragma unroll
            for (int i = 0; i < 2 * TILES; i++)
                w[i / 2].halves[i % 2] =
                    *(const cv_chunk *)(own + ((role.channels * TILES + i / 2) * STEPS + step) * 1024 + i % 2 * 512);
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                x[r] = staged_chunk(own + weight_bytes + step * plane_bytes + (role.pixels * ROWS + r) * 512);
            if (j == 0) { // the copies are started while the first fragments are on their way
                char *freed = cv_shared() + ((buffer ? buffer : BUFFERS) - 1) * buffer_bytes;
                if (round + BUFFERS - 1 < rounds)
                    start_weights(round + BUFFERS - 1, freed),
                        inputs.start(p.at[CV_AT_X], round + BUFFERS - 1, freed + weight_bytes);
                cv_copy_commit();
            }
#pragma unroll
            for (int i = 0; i < ROWS * TILES; i++)
                multiply_step(sums[i / TILES][i % TILES], w[i % TILES], x[i / TILES]);
        }
    }
    if (!has_spare_registers) outputs.load_bias(), outputs.load_operands(pixel_at);
    if (WARPS_K > 1) cv_sync_block(); // the sums are exchanged through the buffers
    outputs.finish(sums, cv_shared(), pixel_at);
}
