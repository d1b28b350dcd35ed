// Turns an order and a choice of streams into launches, records and waits.
#include "plan/schedule.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

typedef struct writer {
    cv_plan *plan;
    CV_LIST(cv_step) steps;                       // launches and waits
    int *issued;                                  // each task's place in the order
    int *events;                                  // each task's, and then the start's; CV_NONE where nothing waits
    int finished[CV_MAX_STREAMS][CV_MAX_STREAMS]; // as in cv_task, for the next launch on each stream
    int last[CV_MAX_STREAMS];                     // the latest task on each stream
} writer;

static convoy_status add_wait(writer *w, int stream, int source) {
    if (w->events[source] == CV_NONE) w->events[source] = w->plan->event_count++;
    return CV_APPEND(&w->steps, (cv_step){CONVOY_STEP_WAIT, stream, w->events[source]});
}

// Waits for the latest of the tasks first, since its wait may imply the others but never the other way round.
static convoy_status wait_for_all(writer *w, int stream, const int *tasks, int first, int end) {
    int *finished = w->finished[stream];
    for (;;) {
        int latest = CV_NONE;
        for (int i = first; i < end; i++) {
            const cv_task *task = &w->plan->tasks.items[tasks[i]];
            if (task->position < finished[task->stream]) continue;
            if (latest == CV_NONE || w->issued[tasks[i]] > w->issued[latest]) latest = tasks[i];
        }
        if (latest == CV_NONE) return CONVOY_OK;
        CV_TRY(add_wait(w, stream, latest));
        const cv_task *source = &w->plan->tasks.items[latest];
        for (int s = 0; s < CV_MAX_STREAMS; s++) finished[s] = (int)cv_larger(finished[s], source->finished[s]);
        finished[source->stream] = source->position + 1;
    }
}

static convoy_status add_launch(writer *w, const cv_dependencies *dependencies, int t) {
    cv_task *task = &w->plan->tasks.items[t];
    int stream = task->stream, steps_before = w->steps.count;
    CV_TRY(wait_for_all(w, stream, dependencies->tasks.items, dependencies->first[t], dependencies->first[t + 1]));
    task->position = w->finished[stream][stream];
    if (stream && !task->position && w->steps.count == steps_before) CV_TRY(add_wait(w, stream, w->plan->tasks.count));
    memcpy(task->finished, task->beside ? w->plan->tasks.items[w->last[stream]].finished : w->finished[stream],
           sizeof task->finished);
    w->finished[stream][stream]++;
    w->last[stream] = t;
    return CV_APPEND(&w->steps, (cv_step){CONVOY_STEP_LAUNCH, stream, t});
}

static convoy_status add_record(const writer *w, int stream, int source) {
    if (w->events[source] == CV_NONE) return CONVOY_OK;
    return CV_APPEND(&w->plan->steps, (cv_step){CONVOY_STEP_RECORD, stream, w->events[source]});
}

static convoy_status write_steps(writer *w, const cv_dependencies *dependencies, const int *order) {
    cv_plan *plan = w->plan;
    for (int i = 0; i <= plan->tasks.count; i++) w->events[i] = CV_NONE;
    for (int i = 0; i < plan->tasks.count; i++) {
        w->issued[order[i]] = i;
        CV_TRY(add_launch(w, dependencies, order[i]));
    }
    CV_TRY(wait_for_all(w, 0, w->last, 1, plan->stream_count));

    CV_TRY(add_record(w, 0, plan->tasks.count));
    for (int i = 0; i < w->steps.count; i++) {
        cv_step step = w->steps.items[i];
        CV_TRY(CV_APPEND(&plan->steps, step));
        if (step.kind == CONVOY_STEP_LAUNCH) CV_TRY(add_record(w, step.stream, step.index));
    }
    return CONVOY_OK;
}

convoy_status cv_plan_write_steps(cv_plan *plan, const cv_dependencies *dependencies, const int *order) {
    size_t count = (size_t)plan->tasks.count + 1;
    writer w = {.plan = plan, .issued = calloc(count, sizeof(int)), .events = calloc(count, sizeof(int))};
    convoy_status status = w.issued && w.events ? write_steps(&w, dependencies, order) : CV_OUT_OF_MEMORY();
    free(w.steps.items);
    free(w.issued);
    free(w.events);
    return status;
}
