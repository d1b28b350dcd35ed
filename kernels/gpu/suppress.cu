// Non-maximum suppression, with one block for each class of each image. Every thread keeps a list of its own
// candidates, which shrinks as boxes are chosen, so nothing is sorted and the work follows the number that pass.
#include "gpu/common.h"
#include "suppress.h"

struct candidate {
    float score;
    int index;
};

CV_DEVICE candidate better(candidate a, candidate b) {
    return cv_score_beats(a.score, a.index, b.score, b.index) ? a : b;
}

CV_DEVICE candidate best_of_block(candidate own) {
    for (int lanes = CV_WARP_SIZE / 2; lanes > 0; lanes /= 2)
        own = better(
            own, {cv_from_bits(cv_shuffle_xor(cv_to_bits(own.score), lanes)), (int)cv_shuffle_xor(own.index, lanes)});
    candidate *of_warp = (candidate *)cv_shared();
    if (cv_thread() % CV_WARP_SIZE == 0) of_warp[cv_thread() / CV_WARP_SIZE] = own;
    cv_sync_block();
    for (int warp = 0; warp < CV_THREADS / CV_WARP_SIZE; warp++) own = better(own, of_warp[warp]);
    cv_sync_block();
    return own;
}

CV_DEVICE cv_box load_box(const cv_suppress_sizes &s, const CV_BOX *boxes, int index) {
    float numbers[4];
    for (int i = 0; i < 4; i++) numbers[i] = cv_widen(boxes[index * s.box_strides[1] + i * s.box_strides[2]]);
    return cv_box_from(numbers, (int)s.centred);
}

CV_KERNEL(CV_THREADS, 1) suppress(cv_pointers pointers, cv_suppress_sizes argument) {
    const cv_suppress_sizes s = CV_SIZES_OR(argument);
    cv_follow(pointers);
    long long group = cv_block(0), image = group / s.classes, kind = group % s.classes;
    const CV_BOX *boxes = (const CV_BOX *)pointers.at[0] + image * s.box_strides[0];
    const CV_SCORE *scores = (const CV_SCORE *)pointers.at[1] + image * s.score_strides[0] + kind * s.score_strides[1];
    long long *chosen = (long long *)pointers.at[2] + image * s.chosen_strides[0] + kind * s.chosen_strides[1];
    candidate *list = (candidate *)pointers.at[3] + group * s.boxes; // the threads' lists, interleaved

    long long end = cv_thread(), count = 0;
    candidate own = {0, -1};
    for (long long i = cv_thread(); i < s.boxes; i += CV_THREADS) {
        candidate next = {cv_widen(scores[i * s.score_strides[2]]), (int)i};
        if (!cv_score_passes(next.score, cv_from_bits((unsigned)s.threshold_bits))) continue;
        list[end] = next;
        end += CV_THREADS;
        own = better(own, next);
    }
    for (; count < s.limit; count++) {
        int best = best_of_block(own).index;
        if (best < 0) break;
        if (cv_thread() == 0) chosen[count * s.chosen_strides[2]] = best;
        cv_box best_box = load_box(s, boxes, best);
        long long kept = cv_thread();
        own.index = -1;
        for (long long i = cv_thread(); i < end; i += CV_THREADS) {
            candidate next = list[i];
            cv_box box = load_box(s, boxes, next.index);
            if (next.index == best || cv_boxes_overlap(&best_box, &box, cv_from_bits((unsigned)s.overlap_bits)))
                continue;
            list[kept] = next;
            kept += CV_THREADS;
            own = better(own, next);
        }
        end = kept;
    }
    for (long long i = count + cv_thread(); i < s.limit; i += CV_THREADS) chosen[i * s.chosen_strides[2]] = -1;
}
