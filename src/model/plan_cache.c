// Runs a model on any shapes, from a bounded cache of plans.
#include "base/numbers.h"
#include "base/thread.h"
#include "model/model.h"

#include <stdlib.h>

enum {
    USUAL_CAPACITY = 16, // more shapes are planned only once, and each keeps an arena
    RECURRING_RUNS = 4,  // fewer speed a shape up sooner, and spend tuning on more shapes that never come back
};

typedef enum standing { GENERAL, TUNING_TRIED, PREPARED } standing;

typedef struct entry {
    cv_hash key;
    convoy_plan *plan;
    CV_LIST(convoy_context *) idle;
    standing standing;
    int64_t runs;
    int users; // the cache itself, runs in progress and the tuner
    struct entry *next;
} entry;

typedef struct cv_plan_cache {
    pthread_mutex_t lock; // over the entries too, and never held while a plan is made, run or destroyed
    entry *entries;       // the most recently used first
    bool is_tuning;       // in the background
    pthread_cond_t tuning_ended;
} cache;

convoy_status cv_plan_cache_create(convoy_model *model) {
    model->cache = malloc(sizeof *model->cache);
    if (!model->cache) return CV_OUT_OF_MEMORY();
    *model->cache = (cache){.lock = PTHREAD_MUTEX_INITIALIZER, .tuning_ended = PTHREAD_COND_INITIALIZER};
    return CONVOY_OK;
}

static void release(cache *plans, entry *used) {
    if (!used) return;
    pthread_mutex_lock(&plans->lock);
    bool is_last = --used->users == 0;
    pthread_mutex_unlock(&plans->lock);
    if (!is_last) return;
    for (int i = 0; i < used->idle.count; i++) convoy_context_destroy(used->idle.items[i]);
    free((void *)used->idle.items);
    convoy_plan_destroy(used->plan);
    free(used);
}

convoy_status convoy_model_freeze(convoy_model *model) {
    CV_REQUIRE(model);
    cache *plans = model->cache;
    pthread_mutex_lock(&plans->lock);
    model->frozen = true;
    while (plans->is_tuning) pthread_cond_wait(&plans->tuning_ended, &plans->lock);
    pthread_mutex_unlock(&plans->lock);
    return CONVOY_OK;
}

void cv_plan_cache_destroy(convoy_model *model) {
    cache *plans = model->cache;
    if (!plans) return;
    convoy_model_freeze(model);
    for (entry *next; (next = plans->entries);) {
        plans->entries = next->next;
        release(plans, next);
    }
    pthread_cond_destroy(&plans->tuning_ended);
    pthread_mutex_destroy(&plans->lock);
    free(plans);
}

// Shapes that are not valid get a key too, and are refused when they are planned.
static cv_hash key_of(const convoy_model *model, const convoy_shape *shapes, const void *const *inputs) {
    convoy_signature signature = convoy_model_signature(model);
    cv_hash key = {0};
    for (int i = 0; i < signature.input_count; i++) {
        const convoy_shape *shape = shapes ? &shapes[i] : &signature.inputs[i].shape;
        key = cv_hash_bytes(key, &shape->rank, sizeof shape->rank);
        key = cv_hash_bytes(key, shape->dims,
                            (size_t)cv_smaller((unsigned)shape->rank, CONVOY_MAX_RANK) * sizeof(int64_t));
        size_t bytes = inputs && inputs[i] ? cv_onnx_deciding_bytes(model->onnx, shapes, i) : 0;
        if (bytes) key = cv_hash_bytes(key, inputs[i], bytes);
    }
    return key;
}

static entry *unlink_entry(cache *plans, cv_hash key) {
    entry **link = &plans->entries;
    while (*link && !cv_hash_equal((*link)->key, key)) link = &(*link)->next;
    entry *found = *link;
    if (found) *link = found->next;
    return found;
}

static void link_first(cache *plans, entry *first) {
    first->next = plans->entries;
    plans->entries = first;
}

static entry *find(cache *plans, cv_hash key) {
    pthread_mutex_lock(&plans->lock);
    entry *found = unlink_entry(plans, key);
    if (found) {
        found->users++;
        link_first(plans, found);
    }
    pthread_mutex_unlock(&plans->lock);
    return found;
}

static entry *unlink_excess(cache *plans, int capacity) {
    for (entry *next = plans->entries; next; next = next->next)
        if (next->standing != PREPARED && capacity-- == 0) return unlink_entry(plans, next->key);
    return NULL;
}

// Another thread may have planned the same shapes meanwhile. The plan that had more care stays.
static void insert(convoy_model *model, entry *fresh) {
    cache *plans = model->cache;
    pthread_mutex_lock(&plans->lock);
    entry *rival = unlink_entry(plans, fresh->key);
    bool wins = !rival || rival->standing == GENERAL || (rival->standing != PREPARED && fresh->standing != GENERAL);
    fresh->users++;
    link_first(plans, wins ? fresh : rival);
    entry *excess = unlink_excess(plans, model->options.cached_shapes ? model->options.cached_shapes : USUAL_CAPACITY);
    pthread_mutex_unlock(&plans->lock);
    release(plans, wins ? rival : fresh);
    release(plans, excess);
}

// Makes a plan with one context, so that its first run has nothing left to set up. Release it after a failure too.
static convoy_status add(convoy_model *model, const convoy_shape *shapes, const void *const *inputs, standing kind,
                         entry **added) {
    static const cv_plan_effort efforts[] = {
        [GENERAL] = CV_PLAN_GENERAL, [TUNING_TRIED] = CV_PLAN_TUNED_QUIETLY, [PREPARED] = CV_PLAN_TUNED};
    entry *fresh = *added = malloc(sizeof *fresh);
    if (!fresh) return CV_OUT_OF_MEMORY();
    *fresh = (entry){.key = key_of(model, shapes, inputs), .standing = kind, .users = 1};
    CV_TRY(cv_model_plan(model, shapes, inputs, efforts[kind], &fresh->plan));
    CV_TRY(CV_APPEND(&fresh->idle, NULL));
    CV_TRY(convoy_context_create(fresh->plan, fresh->idle.items));
    insert(model, fresh);
    return CONVOY_OK;
}

convoy_status convoy_model_prepare(convoy_model *model, const convoy_shape *shapes) {
    CV_REQUIRE(model);
    entry *prepared;
    convoy_status status = add(model, shapes, NULL, PREPARED, &prepared);
    release(model->cache, prepared);
    return status;
}

static void *tune_in_background(void *argument) {
    entry *general = argument, *tuned;
    convoy_model *model = general->plan->model;
    cache *plans = model->cache;
    if (add(model, general->plan->shapes, general->plan->fixed, TUNING_TRIED, &tuned) == CONVOY_OK)
        cv_log(CONVOY_LOG_INFO, "a recurring shape now runs on kernels tuned for it");
    else if (!model->frozen)
        cv_log(CONVOY_LOG_WARNING, "a recurring shape stays on general kernels: %s", convoy_last_error());
    release(plans, tuned);
    release(plans, general);
    pthread_mutex_lock(&plans->lock);
    plans->is_tuning = false;
    pthread_cond_broadcast(&plans->tuning_ended);
    pthread_mutex_unlock(&plans->lock);
    return NULL;
}

// Called with the lock held. One shape is tuned at a time; another's turn comes with one of its later runs. CPU kernels
// always take their sizes as arguments, and a search would take the very cores that the runs need.
static void count_run(convoy_model *model, entry *used) {
    if (++used->runs < RECURRING_RUNS || used->standing != GENERAL || model->cache->is_tuning || model->frozen ||
        !model->target.is_gpu || model->options.tune == CONVOY_TUNE_OFF)
        return;
    if (!cv_thread_start("convoy-tuner", tune_in_background, used)) return;
    model->cache->is_tuning = true;
    used->standing = TUNING_TRIED;
    used->users++;
}

static convoy_status fit_outputs(const convoy_plan *plan, convoy_output *outputs, void **addresses) {
    convoy_signature signature = convoy_plan_signature(plan);
    for (int i = 0; i < signature.output_count; i++) {
        convoy_output *output = &outputs[i];
        if (!output->data || output->capacity < signature.outputs[i].bytes) {
            free(output->data);
            *output = (convoy_output){.data = malloc(signature.outputs[i].bytes + 1)};
            if (!output->data) return CV_OUT_OF_MEMORY();
            output->capacity = signature.outputs[i].bytes;
        }
        output->info = signature.outputs[i];
        addresses[i] = output->data;
    }
    return CONVOY_OK;
}

static convoy_status run(convoy_model *model, entry *used, const void *const *inputs, void *const *addresses,
                         convoy_output *outputs) {
    cache *plans = model->cache;
    pthread_mutex_lock(&plans->lock);
    convoy_context *context = used->idle.count ? used->idle.items[--used->idle.count] : NULL;
    pthread_mutex_unlock(&plans->lock);
    if (!context) CV_TRY(convoy_context_create(used->plan, &context));
    convoy_status status = convoy_context_run(context, inputs, addresses);
    for (int i = 0; i < convoy_model_signature(model).output_count && status == CONVOY_OK; i++)
        status = convoy_context_output(context, i, &outputs[i].info);
    pthread_mutex_lock(&plans->lock);
    bool is_kept = CV_APPEND(&used->idle, context) == CONVOY_OK;
    count_run(model, used);
    pthread_mutex_unlock(&plans->lock);
    if (!is_kept) convoy_context_destroy(context);
    return status;
}

convoy_status convoy_model_run(convoy_model *model, const convoy_shape *shapes, const void *const *inputs,
                               convoy_output *outputs) {
    CV_REQUIRE(model);
    CV_REQUIRE(outputs);
    void **addresses = (void **)calloc((size_t)convoy_model_signature(model).output_count + 1, sizeof(void *));
    if (!addresses) return CV_OUT_OF_MEMORY();
    entry *used = find(model->cache, key_of(model, shapes, NULL)); // a plan that fixes no input serves any
    if (!used) used = find(model->cache, key_of(model, shapes, inputs));
    convoy_status status = used ? CONVOY_OK : add(model, shapes, inputs, GENERAL, &used);
    if (status == CONVOY_OK) status = fit_outputs(used->plan, outputs, addresses);
    if (status == CONVOY_OK) status = run(model, used, inputs, addresses, outputs);
    release(model->cache, used);
    free((void *)addresses);
    return status;
}
