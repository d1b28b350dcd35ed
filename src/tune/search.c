#include "tune/search.h"

#include "base/numbers.h"
#include "plan/executor.h"
#include "tune/candidates.h"
#include "tune/loaded.h"

#include <stdlib.h>

// More of each finds quicker kernels, and compiling them is most of a first start.
typedef struct effort {
    int passes, picks; // each pass learns from the ones before, and picks this many candidates for each kind
    int finalists;     // of each kind, compared again with the neighbours' times counted in
    double seconds;    // for each timing of the network
} effort;

static const effort gpu_efforts[] = {[CONVOY_TUNE_QUICK] = {2, 3, 2, 0.004}, [CONVOY_TUNE_FULL] = {5, 4, 4, 0.006}};
static const effort cpu_effort = {4, 3, 0, 0.15};

typedef struct search {
    cv_sites *sites;
    const cv_tune_options *options;
    effort effort;
    cv_weights *weights;
    cv_cover cover;
    // For each kind:
    cv_candidates *candidates;
    cv_candidate **trials;
    bool *wanted;
    // For each site of the cover:
    double *times, *best_times;
} search;

static void choose(search *s, int k, const cv_candidate *candidate) {
    cv_kind *kind = &s->sites->kinds.items[k];
    kind->choice = (int)(candidate->config - kind->configs.items);
    if (candidate->state == CV_CANDIDATE_TIMED) kind->microseconds = candidate->microseconds;
}

static int kind_at(const search *s, int place) { return s->sites->sites.items[s->cover.items[place]].kind; }

static convoy_status profile_recipes(search *s, const cv_recipe_list *recipes, double *times) {
    const cv_recipe **order = calloc((size_t)recipes->count + 1, sizeof(cv_recipe *));
    if (!order) return CV_OUT_OF_MEMORY();
    for (int i = 0; i < recipes->count; i++) order[i] = &recipes->items[i];
    cv_plan *plan = NULL;
    cv_executor *executor = NULL;
    convoy_status status =
        cv_plan_create(s->sites->graph, order, recipes->count, &(cv_plan_options){.streams = 1}, &plan);
    if (status == CONVOY_OK) status = cv_executor_create(plan, s->options->device, s->weights, &executor);
    if (status == CONVOY_OK) status = cv_executor_profile(executor, s->effort.seconds, times);
    cv_executor_destroy(executor);
    cv_plan_destroy(plan);
    free(order);
    return status;
}

static convoy_status profile_cover(search *s, double *times) {
    cv_recipe_list recipes = {0};
    convoy_status status = cv_sites_write_recipes(s->sites, &s->cover, &recipes);
    if (status == CONVOY_OK) status = profile_recipes(s, &recipes, times);
    cv_recipe_list_clear(&recipes);
    return status;
}

static convoy_status pick_candidates(search *s, cv_recipe_list *recipes) {
    for (int k = 0; k < s->sites->kinds.count; k++)
        for (int i = 0; i < s->effort.picks; i++) {
            const cv_candidate *pick = cv_candidates_pick(&s->candidates[k]);
            if (!pick) break;
            CV_TRY(CV_APPEND(recipes, (cv_recipe){0}));
            CV_TRY(cv_solvers_write_recipe(&s->sites->sites.items[s->sites->kinds.items[k].site].problem, pick->config,
                                           &recipes->items[recipes->count - 1]));
        }
    return CONVOY_OK;
}

static convoy_status load_kernels(const search *s, const cv_recipe_list *recipes) {
    return cv_recipes_load_kernels(recipes, s->options->device, &s->options->progress);
}

// Makes each kind's next picked candidate its choice. Gives how many are still to be timed.
static int begin_trials(search *s) {
    int waiting = 0;
    for (int k = 0; k < s->sites->kinds.count; k++) {
        s->trials[k] = NULL;
        for (int i = s->candidates[k].count - 1; i >= 0; i--)
            if (s->candidates[k].items[i].state == CV_CANDIDATE_PICKED)
                s->trials[k] = &s->candidates[k].items[i], waiting++;
        s->wanted[k] = s->trials[k];
        if (s->trials[k]) choose(s, k, s->trials[k]);
    }
    return waiting;
}

static void log_trial(const search *s, int k, const cv_candidate *trial) {
    if (!cv_log_enabled(CONVOY_LOG_DEBUG)) return;
    const cv_kind *kind = &s->sites->kinds.items[k];
    const cv_config *config = trial->config;
    cv_text text = {0};
    for (int i = 0; i < CV_CONFIG_NUMBERS; i++)
        cv_text_append(&text, "%s%d", i ? "," : " numbers=", config->numbers[i]);
    for (int i = 0; i < CV_COST_TERMS; i++) cv_text_append(&text, "%s%.4g", i ? "," : " terms=", config->terms[i]);
    if (!text.failed)
        cv_log(CONVOY_LOG_DEBUG, "timed kind=%08x solver=%s us=%.3f estimate=%.3f%s", (unsigned)kind->key.low,
               cv_solver_of(config)->name, trial->microseconds, config->microseconds, text.data);
    free(text.data);
}

static void end_trials(search *s) {
    for (int k = 0; k < s->sites->kinds.count; k++) {
        if (!s->trials[k]) continue;
        double sum = 0;
        int count = 0;
        for (int i = 0; i < s->cover.count; i++)
            if (kind_at(s, i) == k) sum += s->times[i], count++;
        if (!count) continue;
        cv_candidates_record(&s->candidates[k], s->trials[k], sum / count);
        log_trial(s, k, s->trials[k]);
        choose(s, k, cv_candidates_ranked(&s->candidates[k], 0));
    }
}

// Another version of the compiler may refuse a configuration, such as for its registers. That one has only lost.
static convoy_status drop_unloadable(search *s, int k) {
    const cv_problem *problem = &s->sites->sites.items[s->sites->kinds.items[k].site].problem;
    for (int i = 0; i < s->candidates[k].count; i++) {
        cv_candidate *candidate = &s->candidates[k].items[i];
        if (candidate->state != CV_CANDIDATE_PICKED) continue;
        cv_recipe recipe;
        CV_TRY(cv_solvers_write_recipe(problem, candidate->config, &recipe));
        convoy_status status = load_kernels(s, &(cv_recipe_list){.items = &recipe, .count = 1});
        cv_recipe_clear(&recipe);
        if (status == CONVOY_OK) continue;
        if (status != CONVOY_ERROR_DEVICE) return status;
        cv_log(CONVOY_LOG_INFO, "tuning leaves a kernel out: %s", convoy_last_error());
        candidate->state = CV_CANDIDATE_DROPPED;
    }
    return CONVOY_OK;
}

static convoy_status run_pass(search *s) {
    cv_recipe_list picked = {0};
    convoy_status status = pick_candidates(s, &picked);
    if (status == CONVOY_OK) status = load_kernels(s, &picked);
    int total = picked.count;
    cv_recipe_list_clear(&picked);
    if (status != CONVOY_ERROR_DEVICE) CV_TRY(status);
    for (int k = 0; k < s->sites->kinds.count && status != CONVOY_OK; k++) CV_TRY(drop_unloadable(s, k));
    for (int waiting = begin_trials(s); waiting; waiting = begin_trials(s)) {
        cv_progress_report(&s->options->progress, "timing", total - waiting, total);
        CV_TRY(cv_sites_cover(s->sites, s->wanted, &s->cover));
        CV_TRY(profile_cover(s, s->times));
        end_trials(s);
    }
    if (total) cv_progress_report(&s->options->progress, "timing", total, total);
    return CONVOY_OK;
}

// How much quicker the last profile was than the best one, at a kind's sites and next to them.
static double gain_near(const search *s, int k) {
    double gain = 0;
    for (int i = 0; i < s->cover.count; i++)
        if (kind_at(s, i) == k || (i > 0 && kind_at(s, i - 1) == k) ||
            (i + 1 < s->cover.count && kind_at(s, i + 1) == k))
            gain += s->best_times[i] - s->times[i];
    return gain;
}

// A kernel that leaves no room for the next, or finds none beside the last, shows in its neighbours' times and not in
// its own. So each kind's runners-up get a run in which nothing else changes.
static convoy_status compare_finalists(search *s) {
    const double close_ratio = 1.15;
    CV_TRY(cv_sites_cover(s->sites, NULL, &s->cover));
    CV_TRY(profile_cover(s, s->best_times));
    for (int k = 0; k < s->sites->kinds.count; k++) s->wanted[k] = false;
    for (int i = 0; i < s->cover.count; i++) s->wanted[kind_at(s, i)] = true;
    for (int k = 0; k < s->sites->kinds.count; k++) {
        const cv_candidate *first = cv_candidates_ranked(&s->candidates[k], 0), *best = first;
        for (int rank = 1; rank < s->effort.finalists && s->wanted[k]; rank++) {
            const cv_candidate *rival = cv_candidates_ranked(&s->candidates[k], rank);
            if (!rival || rival->microseconds > close_ratio * first->microseconds) break;
            choose(s, k, rival);
            CV_TRY(profile_cover(s, s->times));
            if (gain_near(s, k) > 0) {
                double *beaten = s->best_times;
                s->best_times = s->times, s->times = beaten, best = rival;
            }
            choose(s, k, best);
            s->sites->kinds.items[k].microseconds = first->microseconds; // so that the cover stays the one compared
        }
        cv_progress_report(&s->options->progress, "comparing", k + 1, s->sites->kinds.count);
    }
    return CONVOY_OK;
}

static convoy_status run_search(search *s) {
    for (int k = 0; k < s->sites->kinds.count; k++)
        if (!s->sites->kinds.items[k].is_settled)
            CV_TRY(cv_candidates_gather(&s->sites->kinds.items[k].configs, &s->candidates[k]));
    CV_TRY(cv_weights_create(s->options->device, &s->weights));
    for (int pass = 0; pass < s->effort.passes; pass++) CV_TRY(run_pass(s));
    return s->effort.finalists > 1 ? compare_finalists(s) : CONVOY_OK;
}

convoy_status cv_search_kernels(cv_sites *sites, const cv_tune_options *options) {
    size_t kinds = (size_t)sites->kinds.count, places = (size_t)sites->sites.count;
    search s = {.sites = sites,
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
