#include "model/context_pool.h"

#include "model/model.h"

#include <stdlib.h>

// With this many runs under way on other streams, the next waits for one of them. More lets more streams overlap, and
// each costs an arena.
enum { MOST_QUEUED = 8 };

static void destroy(cv_loan *loan) {
    if (loan->is_queued) convoy_event_synchronize(loan->ended);
    convoy_event_destroy(loan->ended);
    convoy_context_destroy(loan->visible.context);
    free(loan);
}

static convoy_status create(convoy_plan *plan, cv_loan **loan) {
    *loan = malloc(sizeof **loan);
    if (!*loan) return CV_OUT_OF_MEMORY();
    **loan = (cv_loan){.visible = {.signature = convoy_plan_signature(plan), .sizes_vary = plan->graph.counted_axes}};
    CV_TRY(convoy_event_create(convoy_model_device(plan->model), false, &(*loan)->ended));
    return convoy_context_create(plan, &(*loan)->visible.context);
}

static bool is_on(const cv_loan *loan, const convoy_stream *stream) {
    return stream && loan->is_queued && convoy_stream_equal(loan->stream, *stream);
}

static bool is_busy(cv_loan *loan) {
    bool happened;
    if (loan->is_queued && convoy_event_query(loan->ended, &happened) == CONVOY_OK) loan->is_queued = !happened;
    return loan->is_queued;
}

// Gives null if a new context would be better than any of these.
static cv_loan **choose(cv_context_pool *pool, const convoy_stream *stream) {
    for (cv_loan **link = &pool->idle; *link; link = &(*link)->next)
        if (is_on(*link, stream)) return link;
    int busy = 0;
    for (cv_loan **link = &pool->idle; *link; link = &(*link)->next)
        if (!is_busy(*link) || ++busy == MOST_QUEUED) return link;
    return NULL;
}

static convoy_status follow_latest_run(cv_loan *loan, const convoy_stream *stream, bool capturing) {
    if (!loan->is_queued) return CONVOY_OK;
    if (!stream || capturing) return convoy_event_synchronize(loan->ended);
    if (is_on(loan, stream) && pthread_equal(loan->thread, pthread_self())) return CONVOY_OK;
    return convoy_stream_wait_event(*stream, loan->ended);
}

convoy_status cv_context_pool_take(cv_context_pool *pool, const convoy_stream *stream, cv_loan **loan) {
    bool capturing = false;
    if (stream) CV_TRY(cv_stream_is_capturing(*stream, &capturing));
    pthread_mutex_lock(&pool->lock);
    cv_loan **link = choose(pool, stream), *taken = link ? *link : NULL;
    if (taken) *link = taken->next;
    pthread_mutex_unlock(&pool->lock);
    convoy_status status = taken ? follow_latest_run(taken, stream, capturing) : create(pool->plan, &taken);
    if (status != CONVOY_OK) {
        if (taken) destroy(taken);
        return status;
    }
    taken->is_captured = capturing;
    taken->is_queued = stream && !capturing;
    if (stream) taken->stream = *stream;
    taken->thread = pthread_self();
    *loan = taken;
    return CONVOY_OK;
}

convoy_status cv_context_pool_put(cv_context_pool *pool, cv_loan *loan) {
    convoy_status status = CONVOY_OK;
    if (loan->is_queued && convoy_event_record(loan->ended, loan->stream) != CONVOY_OK)
        status = convoy_stream_synchronize(loan->stream);
    pthread_mutex_lock(&pool->lock);
    loan->next = pool->idle;
    pool->idle = loan;
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void cv_context_pool_clear(cv_context_pool *pool) {
    for (cv_loan *next; (next = pool->idle);) {
        pool->idle = next->next;
        destroy(next);
    }
    pthread_mutex_destroy(&pool->lock);
}
