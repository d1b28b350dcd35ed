// Asks cuDNN's heuristics for engines, and plans those whose numerical notes are acceptable.
#include "base/numbers.h"
#include "device/gpu/cudnn/cudnn.h"

#include <inttypes.h>
#include <stdlib.h>

#define NOTE(name) ((uint64_t)1 << CV_CUDNN_NUMERICAL_NOTE_##name)

typedef struct planner {
    cv_cudnn_handle handle;
    const cv_vendor_conv *conv;
    cv_cudnn_descriptor graph;
    cv_cudnn_descriptors descriptors;
    cv_native_plans *plans;
} planner;

bool cv_cudnn_accepts(const cv_vendor_conv *conv, uint64_t notes) {
    uint64_t refused = NOTE(REDUCED_PRECISION_REDUCTION) | NOTE(WINOGRAD_TILE_13x13);
    if (!conv->allows_nondeterminism) refused |= NOTE(NONDETERMINISTIC);
    // On float32, tensor cores mean tf32, and converting down means 16 bits. The other types have nothing below them.
    if (conv->dtype == CONVOY_FLOAT32)
        refused |= NOTE(DOWN_CONVERT_INPUTS) | (conv->allows_tf32 ? 0 : NOTE(TENSOR_CORE));
    return !(notes & refused);
}

// Reads at most `*count` values, and gives how many there are.
static convoy_status read_list(cv_cudnn_descriptor descriptor, cv_cudnn_attribute attribute, cv_cudnn_type type,
                               int64_t *count, void *values) {
    return cv_cudnn_status(cv_cudnn.get(descriptor, attribute, type, *count, count, values), "read attribute %d",
                           attribute);
}

static convoy_status read_one(cv_cudnn_descriptor descriptor, cv_cudnn_attribute attribute, cv_cudnn_type type,
                              void *value) {
    return read_list(descriptor, attribute, type, &(int64_t){1}, value);
}

static convoy_status read_engine(planner *p, cv_cudnn_descriptor config, int64_t *number, uint64_t *notes) {
    cv_cudnn_descriptor engine;
    CV_TRY(cv_cudnn_create(&p->descriptors, CV_CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    CV_TRY(read_one(config, CV_CUDNN_ATTR_ENGINECFG_ENGINE, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, &engine));
    CV_TRY(read_one(engine, CV_CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CV_CUDNN_TYPE_INT64, number));
    int listed[64];
    int64_t count = CV_COUNT(listed);
    CV_TRY(read_list(engine, CV_CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CV_CUDNN_TYPE_NUMERICAL_NOTE, &count, listed));
    *notes = 0;
    for (int i = 0; i < cv_smaller(count, CV_COUNT(listed)); i++)
        if ((unsigned)listed[i] < 64) *notes |= (uint64_t)1 << listed[i];
    return CONVOY_OK;
}

static convoy_status finalize_plan(const planner *p, cv_cudnn_descriptor config, cv_native_plan *plan) {
    const cv_cudnn_setting settings[] = {
        {CV_CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &config},
        {CV_CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CV_CUDNN_TYPE_HANDLE, 1, &p->handle},
    };
    CV_TRY(cv_cudnn_finalize(plan->native, "a plan", settings, CV_COUNT(settings)));
    return read_one(plan->native, CV_CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CV_CUDNN_TYPE_INT64,
                    &plan->workspace_bytes);
}

static convoy_status try_config(planner *p, cv_cudnn_descriptor config) {
    int64_t engine;
    uint64_t notes;
    CV_TRY(read_engine(p, config, &engine, &notes));
    bool is_acceptable = cv_cudnn_accepts(p->conv, notes);
    cv_log(CONVOY_LOG_DEBUG, "cuDNN suggests engine %" PRId64 " with notes %#" PRIx64 "%s", engine, notes,
           is_acceptable ? "" : ", which rule it out");
    if (!is_acceptable) return CONVOY_OK;
    cv_native_plan plan = {.made_from = config, .engine = (int)engine};
    CV_TRY(cv_cudnn_status(cv_cudnn.create(CV_CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan.native), "create a plan"));
    // A suggestion is no promise: only planning it tells whether it applies.
    if (finalize_plan(p, config, &plan) == CONVOY_OK) {
        p->plans->items[p->plans->count++] = plan;
        cv_cudnn_disown(&p->descriptors, config);
    } else {
        cv_cudnn.destroy(plan.native);
    }
    return CONVOY_OK;
}

static convoy_status try_results(planner *p, cv_cudnn_descriptor heuristic, cv_cudnn_descriptor *configs,
                                 int64_t capacity) {
    for (int64_t i = 0; i < capacity; i++)
        CV_TRY(cv_cudnn_create(&p->descriptors, CV_CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configs[i]));
    int64_t count = capacity;
    CV_TRY(read_list(heuristic, CV_CUDNN_ATTR_ENGINEHEUR_RESULTS, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, &count, configs));
    for (int64_t i = 0; i < cv_smaller(count, capacity) && p->plans->count < CV_VENDOR_MOST_CALLS; i++)
        CV_TRY(try_config(p, configs[i]));
    return CONVOY_OK;
}

static convoy_status try_heuristic(planner *p, int mode) {
    const cv_cudnn_setting settings[] = {
        {CV_CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &p->graph},
        {CV_CUDNN_ATTR_ENGINEHEUR_MODE, CV_CUDNN_TYPE_HEUR_MODE, 1, &mode},
    };
    cv_cudnn_descriptor heuristic;
    CV_TRY(cv_cudnn_make(&p->descriptors, CV_CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, "a heuristic", settings,
                         CV_COUNT(settings), &heuristic));
    int64_t count = 0;
    CV_TRY(read_list(heuristic, CV_CUDNN_ATTR_ENGINEHEUR_RESULTS, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, &count, NULL));
    if (count <= 0) return CONVOY_OK;
    cv_cudnn_descriptor *configs = calloc((size_t)count, sizeof *configs);
    convoy_status status = configs ? try_results(p, heuristic, configs, count) : CV_OUT_OF_MEMORY();
    free(configs);
    return status;
}

static convoy_status plan_all(planner *p) {
    cv_cudnn_descriptor operation;
    CV_TRY(cv_cudnn_describe_operation(&p->descriptors, p->conv, &operation));
    const cv_cudnn_setting settings[] = {
        {CV_CUDNN_ATTR_OPERATIONGRAPH_OPS, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &operation},
        {CV_CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CV_CUDNN_TYPE_HANDLE, 1, &p->handle},
    };
    CV_TRY(cv_cudnn_make(&p->descriptors, CV_CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, "a graph", settings,
                         CV_COUNT(settings), &p->graph));
    convoy_status status = try_heuristic(p, CV_CUDNN_HEUR_MODE_A);
    // The fallback engines are general, and slow enough to hold up a search.
    return p->plans->count ? status : try_heuristic(p, CV_CUDNN_HEUR_MODE_FALLBACK);
}

convoy_status cv_cudnn_plan(cv_cudnn_handle handle, const cv_vendor_conv *conv, cv_native_plans *plans) {
    planner p = {.handle = handle, .conv = conv, .plans = plans};
    convoy_status status = plan_all(&p);
    cv_cudnn_clear(&p.descriptors);
    return status;
}
