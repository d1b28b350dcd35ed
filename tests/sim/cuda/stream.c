// The driver's streams, events and stream capture.
#include "sim/cuda/cuda.h"

#include <stdlib.h>

enum { MAX_TAILS = 32 };

// The nodes of a capture that whatever comes next must follow.
typedef struct tails {
    uint64_t capture; // its number, or 0 outside a capture
    int count, nodes[MAX_TAILS];
} tails;

typedef struct stream {
    sim_stream *queue;
    cv_gpu_context context;
    int priority;
    bool is_default;
    tails tails;
    struct stream *next;
} stream;

typedef struct event {
    cv_gpu_context context;
    bool timed;
    sim_position position;
    uint64_t nanoseconds;
    tails tails;
} event;

typedef struct capture {
    uint64_t number;
    sim_graph *graph;
    const stream *origin;
    pthread_t thread;
    cv_gpu_capture_mode mode;
    bool spoilt;
    struct capture *next;
} capture;

static stream *streams;
static capture *captures;
static _Thread_local cv_gpu_capture_mode thread_mode = TEST_CAPTURE_GLOBAL;

static stream *add_stream(int priority, bool is_default) {
    stream *added = sim_zeroed(sizeof *added);
    *added = (stream){sim_stream_create(), current_context(), priority, is_default, .next = streams};
    return streams = added;
}

// Null unless the handle is a stream of the current context.
static stream *find_stream(cv_gpu_stream handle) {
    for (stream *s = streams; s; s = s->next)
        if (s->context == current_context() && (handle ? s == handle : s->is_default)) return s;
    return handle ? NULL : add_stream(0, true);
}

#define FIND_STREAM(name, handle)                                                                                      \
    stream *const name = find_stream(handle); /* NOLINT(bugprone-macro-parentheses) */                                 \
    REQUIRE(name, INVALID_HANDLE)

static capture *capture_of(const tails *t) {
    capture *c = captures;
    while (c && c->number != t->capture) c = c->next;
    return c;
}

static cv_gpu_result spoil(capture *c, cv_gpu_result result) {
    if (c) c->spoilt = true;
    return result;
}

bool spoil_captures(void) {
    bool any = false;
    for (capture *c = captures; c && thread_mode != CV_GPU_CAPTURE_RELAXED; c = c->next) {
        bool conflicts = pthread_equal(c->thread, pthread_self())
                             ? c->mode != CV_GPU_CAPTURE_RELAXED
                             : c->mode == TEST_CAPTURE_GLOBAL && thread_mode == TEST_CAPTURE_GLOBAL;
        if (conflicts) any = c->spoilt = true;
    }
    return any;
}

bool is_captured(cv_gpu_stream handle) {
    const stream *s = find_stream(handle);
    return s && capture_of(&s->tails);
}

static cv_gpu_result add_to_capture(capture *c, stream *s, const sim_work *work, bool early) {
    REQUIRE(!c->spoilt, CAPTURE_INVALIDATED);
    int node = sim_graph_add_node(c->graph, work);
    for (int i = 0; i < s->tails.count; i++) {
        int parent = s->tails.nodes[i];
        sim_graph_add_edge(c->graph, (sim_edge){parent, node, early && c->graph->nodes[parent].kind == SIM_LAUNCH});
    }
    s->tails = (tails){c->number, 1, {node}};
    return CV_GPU_SUCCESS;
}

cv_gpu_result submit(cv_gpu_stream handle, const sim_work *work, bool early, void *staged) {
    stream *s = find_stream(handle);
    if (!s || capture_of(&s->tails)) {
        free(staged);
        return s ? add_to_capture(capture_of(&s->tails), s, work, early) : INVALID_HANDLE;
    }
    sim_graph graph = {0};
    sim_graph_add_node(&graph, work);
    sim_stream_push(s->queue, (sim_position){0}, graph, staged);
    return CV_GPU_SUCCESS;
}

#define REFUSE_CAPTURE(s) REQUIRE(!capture_of(&(s)->tails), spoil(capture_of(&(s)->tails), CAPTURE_UNSUPPORTED))

cv_gpu_result submit_graph(cv_gpu_stream handle, const sim_graph *graph, sim_position *order) {
    FIND_STREAM(s, handle);
    REFUSE_CAPTURE(s);
    sim_stream_push(s->queue, *order, sim_graph_copy(graph), NULL);
    *order = sim_stream_end(s->queue);
    return CV_GPU_SUCCESS;
}

cv_gpu_result finish_stream(cv_gpu_stream handle) {
    FIND_STREAM(s, handle);
    REFUSE_CAPTURE(s);
    sim_wait(sim_stream_end(s->queue));
    return fault_result();
}

cv_gpu_result cuStreamCreateWithPriority(cv_gpu_stream *handle, unsigned flags, int priority) {
    ENTER(CONTEXT);
    REQUIRE(flags == CV_GPU_STREAM_NON_BLOCKING, NOT_SUPPORTED);
    *handle = add_stream(priority, false);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuStreamGetPriority(cv_gpu_stream handle, int *priority) {
    ENTER(CONTEXT);
    FIND_STREAM(s, handle);
    *priority = s->priority;
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuStreamQuery(cv_gpu_stream handle) {
    ENTER(UNSAFE);
    FIND_STREAM(s, handle);
    REFUSE_CAPTURE(s);
    return sim_reached(sim_stream_end(s->queue)) ? CV_GPU_SUCCESS : CV_GPU_NOT_READY;
}

cv_gpu_result cuStreamSynchronize(cv_gpu_stream handle) {
    ENTER(UNSAFE);
    return finish_stream(handle);
}

cv_gpu_result cuThreadExchangeStreamCaptureMode(cv_gpu_capture_mode *mode) {
    cv_gpu_capture_mode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuStreamIsCapturing(cv_gpu_stream handle, cv_gpu_capture_status *status) {
    ENTER(CONTEXT);
    FIND_STREAM(s, handle);
    const capture *c = capture_of(&s->tails);
    *status = !c ? CV_GPU_NOT_CAPTURING : 1 + c->spoilt;
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuStreamBeginCapture_v2(cv_gpu_stream handle, cv_gpu_capture_mode mode) {
    static uint64_t begun;
    ENTER(CONTEXT);
    FIND_STREAM(s, handle);
    REQUIRE(!s->is_default, CAPTURE_UNSUPPORTED);
    REQUIRE(!capture_of(&s->tails), ILLEGAL_STATE);
    capture *c = sim_zeroed(sizeof *c);
    *c = (capture){++begun, sim_zeroed(sizeof *c->graph), s, pthread_self(), mode, .next = captures};
    captures = c;
    s->tails = (tails){.capture = c->number};
    return CV_GPU_SUCCESS;
}

// Whether every node leads to the origin's tails.
static bool is_joined(const sim_graph *graph, const tails *ends) {
    for (int node = 0; node < graph->node_count; node++) {
        bool followed = false;
        for (int i = 0; i < ends->count; i++) followed |= ends->nodes[i] == node;
        for (int i = 0; i < graph->edge_count; i++) followed |= graph->edges[i].from == node;
        if (!followed) return false;
    }
    return true;
}

cv_gpu_result cuStreamEndCapture(cv_gpu_stream handle, cv_gpu_graph *graph) {
    ENTER(CONTEXT);
    FIND_STREAM(s, handle);
    capture *c = capture_of(&s->tails), **link = &captures;
    REQUIRE(c && c->origin == s, ILLEGAL_STATE);
    cv_gpu_result result = c->spoilt ? CAPTURE_INVALIDATED : is_joined(c->graph, &s->tails) ? 0 : CAPTURE_UNJOINED;
    *graph = result ? NULL : c->graph;
    count_objects(!result);
    if (result) {
        sim_graph_clear(c->graph);
        free(c->graph);
    }
    while (*link != c) link = &(*link)->next;
    *link = c->next;
    free(c);
    return result;
}

static cv_gpu_result join_capture(stream *s, const tails *awaited) {
    capture *own = capture_of(&s->tails), *other = capture_of(awaited);
    REQUIRE(other && (!own || own == other), spoil(own, own ? CAPTURE_ISOLATION : CAPTURED_EVENT));
    if (!own) s->tails = (tails){.capture = other->number};
    REQUIRE(s->tails.count + awaited->count <= MAX_TAILS, spoil(other, NOT_SUPPORTED));
    for (int i = 0; i < awaited->count; i++) s->tails.nodes[s->tails.count++] = awaited->nodes[i];
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuStreamWaitEvent(cv_gpu_stream handle, cv_gpu_event awaited, unsigned flags) {
    ENTER(CONTEXT);
    FIND_STREAM(s, handle);
    const event *e = awaited;
    REQUIRE(!flags, NOT_SUPPORTED);
    if (e->tails.capture || capture_of(&s->tails)) return join_capture(s, &e->tails);
    sim_stream_push(s->queue, e->position, (sim_graph){0}, NULL);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuEventCreate(cv_gpu_event *handle, unsigned flags) {
    ENTER(CONTEXT);
    event *e = sim_zeroed(sizeof *e);
    *e = (event){.context = current_context(), .timed = !(flags & CV_GPU_EVENT_UNTIMED)};
    *handle = e;
    count_objects(1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuEventDestroy_v2(cv_gpu_event handle) {
    ENTER(RELEASE);
    sim_forget_time(&((event *)handle)->nanoseconds);
    free(handle);
    count_objects(-1);
    return CV_GPU_SUCCESS;
}

cv_gpu_result cuEventRecord(cv_gpu_event recorded, cv_gpu_stream handle) {
    ENTER(CONTEXT);
    FIND_STREAM(s, handle);
    event *e = recorded;
    REQUIRE(e->context == s->context, INVALID_HANDLE);
    e->tails = capture_of(&s->tails) ? s->tails : (tails){0};
    if (e->tails.capture) return CV_GPU_SUCCESS;
    if (e->timed) {
        sim_forget_time(&e->nanoseconds);
        sim_stream_push_time(s->queue, &e->nanoseconds);
    }
    e->position = sim_stream_end(s->queue);
    return CV_GPU_SUCCESS;
}

static cv_gpu_result query(const event *e) {
    REQUIRE(!e->tails.capture, spoil(capture_of(&e->tails), CAPTURED_EVENT));
    return sim_reached(e->position) ? CV_GPU_SUCCESS : CV_GPU_NOT_READY;
}

cv_gpu_result cuEventQuery(cv_gpu_event handle) {
    ENTER(UNSAFE);
    return query(handle);
}

cv_gpu_result cuEventSynchronize(cv_gpu_event handle) {
    ENTER(UNSAFE);
    cv_gpu_result result = query(handle);
    if (result != CV_GPU_NOT_READY) return result;
    sim_wait(((event *)handle)->position);
    return fault_result();
}

cv_gpu_result cuEventElapsedTime(float *milliseconds, cv_gpu_event start, cv_gpu_event end) {
    ENTER(CONTEXT);
    const event *first = start, *second = end;
    REQUIRE(first->timed && second->timed && first->position.stream && second->position.stream, INVALID_HANDLE);
    REQUIRE(!query(first) && !query(second), CV_GPU_NOT_READY);
    *milliseconds = (float)(int64_t)(second->nanoseconds - first->nanoseconds) * 1e-6F;
    return CV_GPU_SUCCESS;
}
