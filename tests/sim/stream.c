// One thread runs all streams. It lets work pile up for a moment and then prefers the newest that may run, so that a
// missing wait, on the host or between streams, gives a wrong result.
#include "sim.h"

#include "base/clock.h"

#include <stdlib.h>

enum { DELAY_NANOSECONDS = 2000000 };

typedef struct item {
    uint64_t number;
    sim_position after;
    sim_graph graph;
    void *staged;
    uint64_t *time;
    struct item *next;
} item;

struct sim_stream {
    item *first, *last;
    uint64_t pushed, finished;
    sim_stream *next;
};

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t more_work = PTHREAD_COND_INITIALIZER, progress = PTHREAD_COND_INITIALIZER;
static sim_stream *streams;
static uint64_t pushed;
static int waiters;
static sim_fault first_fault;

sim_fault sim_first_fault(void) { return first_fault; }
sim_position sim_stream_end(sim_stream *stream) { return (sim_position){stream, stream->pushed}; }
bool sim_reached(sim_position position) { return !position.stream || position.stream->finished >= position.items; }

static sim_stream *choose(void) {
    sim_stream *chosen = NULL;
    for (sim_stream *stream = streams; stream; stream = stream->next)
        if (stream->first && sim_reached(stream->first->after) &&
            (!chosen || stream->first->number > chosen->first->number))
            chosen = stream;
    return chosen;
}

static void run_first(sim_stream *stream) {
    item *first = stream->first;
    if (!first_fault) first_fault = sim_graph_run(&first->graph);
    if (first->time) *first->time = cv_clock_nanoseconds();
    stream->first = first->next;
    stream->finished++;
    sim_graph_clear(&first->graph);
    free(first->staged);
    free(first);
    pthread_cond_broadcast(&progress);
}

static void *run_device(void *unused) {
    pthread_mutex_lock(&sim_lock);
    for (;;) {
        while (!choose()) pthread_cond_wait(&more_work, &sim_lock);
        const uint64_t start = cv_clock_nanoseconds() + DELAY_NANOSECONDS;
        const struct timespec deadline = {(time_t)(start / 1000000000), (long)(start % 1000000000)};
        while (!waiters && pthread_cond_clockwait(&more_work, &sim_lock, CLOCK_MONOTONIC, &deadline) == 0) continue;
        for (sim_stream *stream; (stream = choose());) run_first(stream);
    }
    return unused;
}

sim_stream *sim_stream_create(void) {
    pthread_t thread;
    if (!streams && (pthread_create(&thread, NULL, run_device, NULL) != 0 || pthread_detach(thread) != 0)) abort();
    sim_stream *stream = sim_zeroed(sizeof *stream);
    stream->next = streams;
    return streams = stream;
}

void sim_stream_push(sim_stream *stream, sim_position after, sim_graph graph, void *staged) {
    item *added = sim_zeroed(sizeof *added);
    *added = (item){.number = ++pushed, .after = after, .graph = graph, .staged = staged};
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    stream->pushed++;
    pthread_cond_signal(&more_work);
}

void sim_stream_push_time(sim_stream *stream, uint64_t *nanoseconds) {
    sim_stream_push(stream, (sim_position){0}, (sim_graph){0}, NULL);
    stream->last->time = nanoseconds;
}

void sim_forget_time(const uint64_t *nanoseconds) {
    for (sim_stream *stream = streams; stream; stream = stream->next)
        for (item *queued = stream->first; queued; queued = queued->next)
            if (queued->time == nanoseconds) queued->time = NULL;
}

void sim_wait(sim_position position) {
    waiters++;
    pthread_cond_signal(&more_work);
    while (!sim_reached(position)) pthread_cond_wait(&progress, &sim_lock);
    waiters--;
}

void sim_wait_for_all(void) {
    for (sim_stream *stream = streams; stream; stream = stream->next) sim_wait(sim_stream_end(stream));
}
