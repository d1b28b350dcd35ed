// Suppression and compaction on the CPU. Both are bound by branches, so they have no vectorised kernels.
#include "solvers/selection.h"

typedef struct suppression {
    cv_suppress_sizes sizes;
    convoy_dtype box_dtype, score_dtype;
    float overlap, threshold;
} suppression;

typedef struct candidate {
    cv_box box;
    float score;
    int index;
} candidate;

static int list_candidates(const cv_pointers *pointers, const suppression *job, int64_t image, int64_t kind,
                           candidate *list) {
    const cv_suppress_sizes *s = &job->sizes;
    int count = 0;
    for (int i = 0; i < s->boxes; i++) {
        float numbers[4],
            score = cv_load_float(pointers->at[1], job->score_dtype,
                                  image * s->score_strides[0] + kind * s->score_strides[1] + i * s->score_strides[2]);
        if (!cv_score_passes(score, job->threshold)) continue;
        for (int j = 0; j < 4; j++)
            numbers[j] = cv_load_float(pointers->at[0], job->box_dtype,
                                       image * s->box_strides[0] + i * s->box_strides[1] + j * s->box_strides[2]);
        list[count++] = (candidate){cv_box_from(numbers, (int)s->centred), score, i};
    }
    return count;
}

// Takes the best candidate off the list, with all that it overlaps, and gives its index or -1.
static int choose(candidate *list, int *count, float overlap) {
    candidate best = {.index = -1};
    for (int i = 0; i < *count; i++)
        if (cv_score_beats(list[i].score, list[i].index, best.score, best.index)) best = list[i];
    int kept = 0;
    for (int i = 0; i < *count; i++)
        if (list[i].index != best.index && !cv_boxes_overlap(&best.box, &list[i].box, overlap)) list[kept++] = list[i];
    *count = kept;
    return best.index;
}

static void suppress(const cv_pointers *pointers, const void *sizes, int64_t task, int slot) {
    (void)slot;
    const suppression *job = sizes;
    const cv_suppress_sizes *s = &job->sizes;
    int64_t image = task / s->classes, kind = task % s->classes;
    int64_t *chosen = (int64_t *)pointers->at[2] + image * s->chosen_strides[0] + kind * s->chosen_strides[1];
    candidate *list = (candidate *)pointers->at[3] + task * s->boxes;
    int count = list_candidates(pointers, job, image, kind, list);
    for (int64_t i = 0; i < s->limit; i++) chosen[i * s->chosen_strides[2]] = choose(list, &count, job->overlap);
}

static void compact(const cv_pointers *pointers, const void *sizes, int64_t task, int slot) {
    (void)task, (void)slot;
    const cv_compact_sizes *s = sizes;
    const uint8_t *flags = pointers->at[0];
    int64_t *positions = pointers->at[1], count = 0;
    for (int64_t i = 0; i < s->length; i++) {
        positions[count * s->position_stride] = i;
        count += flags[i * s->flag_stride] != 0;
    }
    for (int64_t i = count; i < s->length; i++) positions[i * s->position_stride] = 0;
    *(int64_t *)pointers->at[2] = count;
}

static convoy_status write_suppress(const cv_problem *problem, cv_recipe *recipe) {
    const cv_node *node = cv_problem_node(problem, 0);
    const suppression job = {cv_suppress_sizes_of(problem), cv_node_input(problem->graph, node, 0)->tensor.dtype,
                             cv_node_input(problem->graph, node, 1)->tensor.dtype, node->op.suppress.overlap,
                             node->op.suppress.threshold};
    cv_recipe_launch *launch;
    CV_TRY(cv_recipe_add_launch(recipe, &job, sizeof job, &launch));
    launch->cpu_kernel = suppress;
    launch->geometry.threads = problem->target->processors;
    return cv_suppress_bind(problem, sizeof(candidate), recipe, launch);
}

static convoy_status write_recipe(const cv_problem *problem, const cv_config *config, cv_recipe *recipe) {
    (void)config;
    const cv_node *node = cv_problem_node(problem, 0);
    if (node->op.kind == CV_OP_SUPPRESS) return write_suppress(problem, recipe);
    cv_compact_sizes sizes = cv_compact_sizes_of(problem);
    cv_recipe_launch *launch;
    CV_TRY(cv_recipe_add_launch(recipe, &sizes, sizeof sizes, &launch));
    launch->cpu_kernel = compact;
    launch->geometry = (cv_geometry){.grid = {1}, .threads = 1};
    launch->arguments[0] = cv_reads(node->inputs[0]);
    for (int i = 0; i < 2; i++) launch->arguments[1 + i] = cv_writes(cv_reads(node->outputs[i]));
    return CONVOY_OK;
}

const cv_solver cv_solver_cpu_selection = {
    .name = "cpu_selection", .list_configs = cv_selection_list_configs, .write_recipe = write_recipe};
