#include "tune/search.h"

#include "tune/trials.h"

#include <stdlib.h>

static const cv_search_effort gpu_efforts[] = {
    [CONVOY_TUNE_QUICK] = {2, 3, 2, 0.004, 2}, [CONVOY_TUNE_FULL] = {5, 4, 4, 0.006, 5}};
static const cv_search_effort cpu_effort = {4, 3, 0, 0.15, 0};

int cv_search_first_picks(convoy_tune effort) { return gpu_efforts[effort].picks; }

// How much quicker the last profile was than the best one, at a kind's sites and next to them.
static double gain_near(const cv_search *s, int k) {
    double gain = 0;
    for (int i = 0; i < s->cover.count; i++)
        if (cv_search_kind_at(s, i) == k || (i > 0 && cv_search_kind_at(s, i - 1) == k) ||
            (i + 1 < s->cover.count && cv_search_kind_at(s, i + 1) == k))
            gain += s->best_times[i] - s->times[i];
    return gain;
}

// A kernel that leaves no room for the next, or finds none beside the last, shows in its neighbours' times and not in
// its own. So each kind's runners-up get a run in which nothing else changes.
static convoy_status compare_finalists(cv_search *s) {
    const double close_ratio = 1.15;
    CV_TRY(cv_sites_cover(s->sites, NULL, &s->cover));
    CV_TRY(cv_search_profile(s, s->best_times));
    for (int k = 0; k < s->sites->kinds.count; k++) s->wanted[k] = false;
    for (int i = 0; i < s->cover.count; i++) s->wanted[cv_search_kind_at(s, i)] = true;
    for (int k = 0; k < s->sites->kinds.count; k++) {
        const cv_candidate *first = cv_candidates_ranked(&s->candidates[k], 0), *best = first;
        for (int rank = 1; rank < s->effort.finalists && s->wanted[k]; rank++) {
            const cv_candidate *rival = cv_candidates_ranked(&s->candidates[k], rank);
            if (!rival || rival->microseconds > close_ratio * first->microseconds) break;
            cv_search_try(s, k, rival);
            CV_TRY(cv_search_profile(s, s->times));
            if (gain_near(s, k) > 0) {
                double *beaten = s->best_times;
                s->best_times = s->times, s->times = beaten, best = rival;
            }
            cv_search_try(s, k, best);
        }
        cv_progress_report(&s->options->progress, "comparing", k + 1, s->sites->kinds.count);
    }
    return CONVOY_OK;
}

static convoy_status run_search(cv_search *s) {
    for (int k = 0; k < s->sites->kinds.count; k++)
        if (!s->sites->kinds.items[k].is_settled)
            CV_TRY(cv_candidates_gather(&s->sites->kinds.items[k].configs, &s->candidates[k]));
    CV_TRY(cv_weights_create(s->options->device, &s->weights));
    for (int pass = 0; pass < s->effort.passes; pass++) {
        for (int k = 0; k < s->sites->kinds.count; k++)
            for (int i = 0; i < s->effort.picks && cv_candidates_pick(&s->candidates[k]); i++) continue;
        CV_TRY(cv_search_time_picks(s));
    }
    if (s->effort.finalists > 1) CV_TRY(compare_finalists(s));
    return s->effort.lean_picks ? cv_search_for_overlap(s) : CONVOY_OK;
}

convoy_status cv_search_kernels(cv_sites *sites, const cv_tune_options *options) {
    size_t kinds = (size_t)sites->kinds.count, places = (size_t)sites->sites.count;
    cv_search s = {.sites = sites,
                   .options = options,
                   .effort = options->target->is_gpu ? gpu_efforts[options->effort] : cpu_effort,
                   .candidates = calloc(kinds, sizeof(cv_candidates)),
                   .trials = calloc(kinds, sizeof(cv_candidate *)),
                   .wanted = calloc(kinds, sizeof(bool)),
                   .times = calloc(places, sizeof(double)),
                   .best_times = calloc(places, sizeof(double))};
    convoy_status status =
        s.candidates && s.trials && s.wanted && s.times && s.best_times ? run_search(&s) : CV_OUT_OF_MEMORY();
    for (size_t k = 0; s.candidates && k < kinds; k++) free(s.candidates[k].items);
    cv_weights_destroy(s.weights);
    free(s.cover.items);
    free(s.candidates);
    free(s.trials);
    free(s.wanted);
    free(s.times);
    free(s.best_times);
    return status;
}
