// Packs weights of type SOURCE that are not known before the run, as OPERAND, one chunk to a thread.
#include "gpu/channels.h"
#include "gpu/filter.h"

CV_KERNEL(THREADS, 1) pack_filter(const cv_pointers p, const cv_filter sizes) {
    const cv_filter f = CV_SIZES_OR(sizes);
    constexpr int count = 16 / sizeof(OPERAND);
    // A warp takes 4 chunks of 8 outputs, which are whole sectors of a channels-last source whichever way it is read.
    const unsigned outputs = f.padded_outputs < 8 ? 1 : 8, chunks = 32 / outputs,
                   across = (f.chunks + chunks - 1) / chunks;
    const unsigned item = (unsigned)cv_block(0) * THREADS + cv_thread(), lane = item % 32,
                   row = item / 32 / across / f.runs * outputs + lane / chunks;
    const cv_filter_chunk chunk = {(int)(row / f.padded_outputs), (int)(row % f.padded_outputs),
                                   (int)(item / 32 / across % f.runs),
                                   (int)(item / 32 % across * chunks + lane % chunks)};
    int offsets[count], places[4];
    cv_filter_sources(&f, chunk, count, offsets);
    cv_filter_places(&f, chunk, places);
    cv_follow(p);
    if (chunk.number >= f.chunks || chunk.part >= f.groups * f.spread_y * f.spread_x) return;

    float values[count];
#pragma unroll
    for (int i = 0; i < count; i++)
        values[i] = offsets[i] == CV_NO_WEIGHT ? 0 : cv_widen(((const SOURCE *)p.at[0])[offsets[i]]);
    const auto run = cv_run<OPERAND, count>::of(values);
    if (f.order != CV_ORDER_TILES && !ROUNDS_TO_TF32 && !f.has_remainders) {
        ((cv_chunk *)p.at[1])[places[0] / 4] = {{run.words[0], run.words[1], run.words[2], run.words[3]}};
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) cv_filter_store(&f, ROUNDS_TO_TF32, run.words[i], (unsigned *)p.at[1] + places[i]);
}
