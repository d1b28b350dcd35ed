// Proves a plan free of races from what the executor acts on alone: the steps, the arguments and the offsets.
#include "plan/plan.h"

#include <stdlib.h>
#include <string.h>

// What is known to have happened at some point of a run.
typedef struct knowledge {
    bool started;             // the caller's earlier work has finished
    int step[CV_MAX_STREAMS]; // each stream's launches before this step have finished
} knowledge;

typedef struct timing {
    int step, stream; // `step` is CV_NONE until the launch is issued
    knowledge at_start;
} timing;

// A range of the arena, up to the next one's start, and the buffer that had it last.
typedef struct tenancy {
    int64_t start;
    int buffer;
} tenancy;

typedef struct checker {
    const cv_plan *plan;
    timing *tasks;
    knowledge *events;
    bool *moved_in; // for each buffer
    tenancy *tenancies;
    int tenancy_count;
} checker;

#define FLAW(...) CV_FAIL(CONVOY_ERROR_INTERNAL, "the plan is unsafe: " __VA_ARGS__)

static const char *name_of(const checker *c, int task) {
    const char *name = cv_task_node(c->plan, &c->plan->tasks.items[task])->name;
    return name ? name : "";
}

static void learn(knowledge *known, const knowledge *more) {
    known->started |= more->started;
    for (int s = 0; s < CV_MAX_STREAMS; s++)
        if (more->step[s] > known->step[s]) known->step[s] = more->step[s];
}

static convoy_status follow_steps(checker *c) {
    const cv_plan *plan = c->plan;
    // A launch that skips its wait knows only what the last launch that waited knew. It still waits before it ends.
    knowledge now[CV_MAX_STREAMS] = {{.started = true}}, at_last_wait[CV_MAX_STREAMS] = {0};
    for (int t = 0; t < plan->tasks.count; t++) c->tasks[t].step = CV_NONE;
    for (int i = 0; i < plan->steps.count; i++) {
        const cv_step *step = &plan->steps.items[i];
        int s = step->stream;
        if (step->kind == CONVOY_STEP_RECORD) {
            c->events[step->index] = now[s];
        } else if (step->kind == CONVOY_STEP_WAIT) {
            learn(&now[s], &c->events[step->index]);
        } else {
            if (c->tasks[step->index].step != CV_NONE) return FLAW("\"%s\" runs twice", name_of(c, step->index));
            if (!plan->tasks.items[step->index].beside) at_last_wait[s] = now[s];
            c->tasks[step->index] = (timing){i, s, at_last_wait[s]};
            now[s].step[s] = i + 1;
        }
    }
    for (int t = 0; t < plan->tasks.count; t++) {
        const timing *task = &c->tasks[t];
        if (!task->at_start.started) return FLAW("\"%s\" does not follow the start of the run", name_of(c, t));
        if (task->step >= now[0].step[task->stream]) return FLAW("\"%s\" may outlast the run", name_of(c, t));
    }
    return CONVOY_OK;
}

static convoy_status check_order(const checker *c, int earlier, int later) {
    const timing *first = &c->tasks[earlier];
    if (first->step < c->tasks[later].at_start.step[first->stream]) return CONVOY_OK;
    return FLAW("\"%s\" may start before \"%s\" has finished with memory that both use", name_of(c, later),
                name_of(c, earlier));
}

// A launch reads constants and packings before it waits, which is safe because nothing may write them.
static convoy_status check_arguments(const checker *c, int t) {
    const cv_plan *plan = c->plan;
    const cv_task *task = &plan->tasks.items[t];
    for (int slot = 0; slot < CV_MAX_POINTERS; slot++)
        if (task->launch->arguments[slot].kind == CV_ARGUMENT_PACKED && task->launch->arguments[slot].written)
            return FLAW("\"%s\" writes packed weights", name_of(c, t));
    for (int a = task->first_access; a < task->end_access; a++) {
        const cv_access *access = &plan->accesses.items[a];
        const cv_storage *storage = &plan->buffers.items[access->buffer].storage;
        if (access->written && (storage->kind == CV_STORAGE_CONSTANT || storage->kind == CV_STORAGE_INPUT))
            return FLAW("\"%s\" writes a constant or an input", name_of(c, t));
        if (access->value != CV_NONE && plan->graph->values.items[access->value].constant &&
            storage->kind != CV_STORAGE_CONSTANT)
            return FLAW("\"%s\" may read early from memory that is not constant", name_of(c, t));
        if (access->region.start < 0 || access->region.end > storage->bytes)
            return FLAW("\"%s\" reaches outside a buffer", name_of(c, t));
        for (int b = a; (b = cv_plan_earlier_conflict(plan, a, b)) != CV_NONE;)
            CV_TRY(check_order(c, plan->accesses.items[b].task, t));
    }
    return CONVOY_OK;
}

// Every use of the old tenant must come before every use of the new one, but for a launch that works in place.
static convoy_status check_handover(const checker *c, const cv_buffer *old, const cv_buffer *new) {
    const cv_access *all = c->plan->accesses.items;
    for (int a = old->last_access; a != CV_NONE; a = all[a].previous)
        for (int b = new->last_access; b != CV_NONE; b = all[b].previous) {
            bool in_place = all[a].task == all[b].task &&
                            old->offset == new->offset &&cv_plan_may_overwrite(c->plan, &all[b], &all[a]);
            if (!in_place) CV_TRY(check_order(c, all[a].task, all[b].task));
        }
    return CONVOY_OK;
}

static int tenancy_at(const checker *c, int64_t offset) {
    int low = 0, high = c->tenancy_count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *(c->tenancies[middle].start <= offset ? &low : &high) = middle;
    }
    return low;
}

// Order is transitive, so a buffer need only follow the last tenant of each of its bytes.
static convoy_status move_in(checker *c, int number) {
    const cv_buffer *buffer = &c->plan->buffers.items[number];
    int64_t start = buffer->offset, end = start + buffer->storage.bytes;
    if (start < 0 || end > c->plan->arena_bytes) return FLAW("a buffer lies outside the arena");
    if (start == end) return CONVOY_OK;
    int first = tenancy_at(c, start), last = tenancy_at(c, end);
    for (int i = first; i <= last && c->tenancies[i].start < end; i++)
        if (c->tenancies[i].buffer != CV_NONE)
            CV_TRY(check_handover(c, &c->plan->buffers.items[c->tenancies[i].buffer], buffer));
    const tenancy mine[] = {{start, number}, {end, c->tenancies[last].buffer}};
    int at = first + (c->tenancies[first].start < start), after = c->tenancy_count - last - 1;
    memmove(&c->tenancies[at + 2], &c->tenancies[last + 1], (size_t)after * sizeof(tenancy));
    memcpy(&c->tenancies[at], mine, sizeof mine);
    c->tenancy_count = at + 2 + after;
    return CONVOY_OK;
}

static convoy_status check_arena(checker *c, const cv_task *task) {
    for (int a = task->first_access; a < task->end_access; a++) {
        int buffer = c->plan->accesses.items[a].buffer;
        if (c->moved_in[buffer] || !cv_buffer_is_in_arena(&c->plan->buffers.items[buffer])) continue;
        c->moved_in[buffer] = true;
        CV_TRY(move_in(c, buffer));
    }
    return CONVOY_OK;
}

static convoy_status check(checker *c) {
    CV_TRY(follow_steps(c));
    c->tenancies[c->tenancy_count++] = (tenancy){0, CV_NONE};
    for (int i = 0; i < c->plan->steps.count; i++) {
        const cv_step *step = &c->plan->steps.items[i];
        if (step->kind != CONVOY_STEP_LAUNCH) continue;
        CV_TRY(check_arguments(c, step->index));
        CV_TRY(check_arena(c, &c->plan->tasks.items[step->index]));
    }
    return CONVOY_OK;
}

convoy_status cv_plan_check_races(const cv_plan *plan) {
    checker c = {.plan = plan,
                 .tasks = calloc((size_t)plan->tasks.count + 1, sizeof(timing)),
                 .events = calloc((size_t)plan->event_count + 1, sizeof(knowledge)),
                 .moved_in = calloc((size_t)plan->buffers.count + 1, sizeof(bool)),
                 .tenancies = calloc(2 * (size_t)plan->buffers.count + 1, sizeof(tenancy))};
    convoy_status status = c.tasks && c.events && c.moved_in && c.tenancies ? check(&c) : CV_OUT_OF_MEMORY();
    free(c.tasks);
    free(c.events);
    free(c.moved_in);
    free(c.tenancies);
    return status;
}
