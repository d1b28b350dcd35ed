// The contexts of one plan, lent to runs on any threads and streams.
#pragma once

#include <convoy/model.h>

#include <pthread.h>

typedef struct cv_loan {
    convoy_loan visible;
    void *lender;
    bool is_captured; // its run is part of a caller's graph, which may be replayed at any time
    bool is_queued;   // its latest run is on `stream`, and may not have ended
    convoy_stream stream;
    pthread_t thread;    // one handle can name another stream on each thread
    convoy_event *ended; // follows that run
    struct cv_loan *next;
} cv_loan;

typedef struct cv_context_pool {
    pthread_mutex_t lock;
    convoy_plan *plan;
    cv_loan *idle; // the latest used first
} cv_context_pool;

// Gives a context on which a run can be queued on `stream`, or with null run from host memory.
convoy_status cv_context_pool_take(cv_context_pool *pool, const convoy_stream *stream, cv_loan **loan);
// Marks the end of the loan's run on its stream. The pool has the context back even after a failure.
convoy_status cv_context_pool_put(cv_context_pool *pool, cv_loan *loan);
// Waits for the queued runs.
void cv_context_pool_clear(cv_context_pool *pool);
