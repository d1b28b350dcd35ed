// The gradient of a convolution's weights on targets with warpgroups. One warpgroup fills the ring, and each of
// GROUPS_C x GROUPS_P others adds up 64 output channels by COLUMNS columns of the list of all taps' channels.
#include "gpu/gradient_rows.h"
#include "gpu/ring.h"

constexpr int multipliers = GROUPS_C * GROUPS_P, block_outputs = 64 * GROUPS_C, block_columns = COLUMNS * GROUPS_P;
constexpr int plane_bytes = round_pixels * 128; // a buffer has a plane for each 64 outputs or columns
typedef gradient_share<block_outputs, block_columns> block_share;

struct shared_memory {
    char planes[BUFFERS][(block_outputs + block_columns) / 64][plane_bytes];
    cv_barrier filled[BUFFERS], emptied[BUFFERS];
};

static CV_DEVICE void fill_buffers(const cv_pointers &p, const cv_gradient_sizes &g, const block_share &share,
                                   shared_memory &shared) {
    const row_copy<block_outputs, block_columns, 128> copy(g, share);
    ring_place place;
#pragma unroll 1
    for (int pixel = share.first_pixel; pixel < share.end; pixel += round_pixels, place.advance()) {
        cv_barrier_wait(&shared.emptied[place.buffer], place.parity ^ 1);
        copy.start(p, pixel, [&](unsigned row, unsigned chunk) {
            return shared.planes[place.buffer][chunk / 8] + row * 128 + (chunk ^ row) % 8 * 16;
        });
        cv_barrier_arrive_after_copies(&shared.filled[place.buffer]);
    }
    cv_copy_commit();
    cv_copy_wait<0>();
}

static CV_DEVICE void add_up(const cv_pointers &p, const cv_gradient_sizes &g, const block_share &share,
                             shared_memory &shared, int warpgroup) {
    const int lane = cv_thread() % 32, own_output = warpgroup % GROUPS_C * 64,
              own_column = warpgroup / GROUPS_C * COLUMNS;
    float sums[1][COLUMNS / 2] = {};
    ring_place place;
    settle(sums);
#pragma unroll 1
    for (int pixel = share.first_pixel, last_buffer = 0; pixel < share.end; pixel += round_pixels, place.advance()) {
        cv_barrier_wait(&shared.filled[place.buffer], place.parity);
        const unsigned dy = cv_shared_address(shared.planes[place.buffer][own_output / 64]),
                       x = cv_shared_address(shared.planes[place.buffer][(block_outputs + own_column) / 64]);
        cv_warpgroup_begin();
#pragma unroll
        for (int row = 0; row < round_pixels; row += 16)
            cv_warpgroup_multiply<COLUMNS, cv_same<OPERAND, cv_bfloat16>, plane_bytes>(sums[0], dy + row * 128,
                                                                                       x + row * 128);
        cv_warpgroup_commit();
        cv_warpgroup_wait<1>();
        if (pixel > share.first_pixel && lane == 0) cv_barrier_arrive(&shared.emptied[last_buffer]);
        last_buffer = place.buffer;
    }
    cv_warpgroup_wait<0>();
    settle(sums);
#pragma unroll
    for (int i = 0; i < COLUMNS / 4; i++)
        share.store(p, g, own_output + cv_thread() / 32 % 4 * 16 + i % 2 * 8 + lane / 4,
                    own_column + i / 2 * 8 + lane % 4 * 2, cv_vector<float, 2>{{sums[0][2 * i], sums[0][2 * i + 1]}});
}

CV_KERNEL(128 * (1 + multipliers), BLOCKS) gradient_warpgroup(const cv_pointers p, const cv_gradient_sizes) {
    constexpr cv_gradient_sizes g = CV_SIZES;
    shared_memory &shared = *(shared_memory *)cv_shared();
    if (cv_thread() < BUFFERS)
        cv_barrier_create(&shared.filled[cv_thread()], 128),
            cv_barrier_create(&shared.emptied[cv_thread()], 4 * multipliers);
    cv_sync_block();
    const block_share share(g);
    cv_follow(p);
    const int warpgroup = cv_uniform(cv_thread() / 128);
    if (warpgroup == 0)
        fill_buffers(p, g, share, shared);
    else
        add_up(p, g, share, shared, warpgroup - 1);
}
