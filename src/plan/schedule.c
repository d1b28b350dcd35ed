// A list scheduler. It takes the tasks by the length of the longest path from each to the end of the network.
#include "plan/schedule.h"

#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>

// What a dependency between streams is taken to cost. More keeps short branches on the stream that they fork from.
static const double crossing_microseconds = 1;

typedef struct ranked_task {
    int task;
    cv_cost cost;
    double path; // from its start to the end of the network
    int level;
} ranked_task;

static convoy_status find_dependencies(const cv_plan *plan, cv_dependencies *dependencies) {
    for (int t = 0; t < plan->tasks.count; t++) {
        const cv_task *task = &plan->tasks.items[t];
        for (int a = task->first_access; a < task->end_access; a++)
            for (int b = a; (b = cv_plan_earlier_conflict(plan, a, b)) != CV_NONE;)
                CV_TRY(CV_APPEND(&dependencies->tasks, plan->accesses.items[b].task));
        dependencies->first[t + 1] = dependencies->tasks.count;
    }
    return CONVOY_OK;
}

static void measure_paths(const cv_plan *plan, const cv_plan_options *options, const cv_dependencies *dependencies,
                          ranked_task *ranked) {
    cv_cost_model *costs = options->costs ? options->costs : cv_cost_constant;
    for (int t = plan->tasks.count - 1; t >= 0; t--) {
        const cv_task *task = &plan->tasks.items[t];
        ranked[t].task = t;
        ranked[t].cost = costs(options->target, plan->graph, task->recipe, task->launch);
        ranked[t].cost.microseconds = fmax(ranked[t].cost.microseconds, 0);
        ranked[t].path += ranked[t].cost.microseconds;
        for (int d = dependencies->first[t]; d < dependencies->first[t + 1]; d++) {
            ranked_task *earlier = &ranked[dependencies->tasks.items[d]];
            earlier->path = fmax(earlier->path, ranked[t].path);
        }
    }
}

// Puts each task in the first level that comes after all that it depends on.
static void assign_levels(const cv_plan *plan, const cv_dependencies *dependencies, ranked_task *ranked) {
    for (int t = 0; t < plan->tasks.count; t++)
        for (int d = dependencies->first[t]; d < dependencies->first[t + 1]; d++)
            ranked[t].level = (int)cv_larger(ranked[t].level, ranked[dependencies->tasks.items[d]].level + 1);
}

// No task comes before one that it depends on: that one's path is at least as long, and its number is lower.
static int compare_ranks(const void *first, const void *second) {
    const ranked_task *a = first, *b = second;
    if (a->level != b->level) return a->level - b->level;
    return a->path > b->path ? -1 : a->path < b->path ? 1 : a->task - b->task;
}

// The run as the cost model predicts it so far.
typedef struct forecast {
    double stream_free[CV_MAX_STREAMS];
    double device_free; // when the work would end if it were packed so as to fill the device
    double *ends;       // of each task
} forecast;

typedef struct slot {
    int stream;
    double start, end;
    double score; // lower is better
} slot;

static slot try_stream(const cv_plan *plan, const cv_dependencies *dependencies, const forecast *run,
                       const ranked_task *next, int stream) {
    double start = run->stream_free[stream];
    bool branches = stream != 0;
    for (int d = dependencies->first[next->task]; d < dependencies->first[next->task + 1]; d++) {
        int earlier = dependencies->tasks.items[d];
        bool crosses = plan->tasks.items[earlier].stream != stream;
        start = fmax(start, run->ends[earlier] + (crosses ? crossing_microseconds : 0));
        if (!crosses) branches = false;
    }
    double end = fmax(start + next->cost.microseconds, run->device_free + next->cost.microseconds * next->cost.fill);
    // A branch that leaves for another stream will have to cross back.
    return (slot){stream, start, end, end + (branches ? crossing_microseconds : 0)};
}

static convoy_status assign_streams(cv_plan *plan, const cv_dependencies *dependencies, const ranked_task *ranked,
                                    int limit) {
    forecast run = {.ends = calloc((size_t)plan->tasks.count + 1, sizeof(double))};
    if (!run.ends) return CV_OUT_OF_MEMORY();
    for (const ranked_task *next = ranked; next < ranked + plan->tasks.count; next++) {
        slot best = try_stream(plan, dependencies, &run, next, 0);
        for (int s = 1; s <= plan->stream_count && s < limit; s++) {
            slot other = try_stream(plan, dependencies, &run, next, s);
            if (other.score < best.score) best = other;
        }
        plan->tasks.items[next->task].stream = best.stream;
        if (best.stream == plan->stream_count) plan->stream_count++;
        run.ends[next->task] = run.stream_free[best.stream] = best.end;
        run.device_free += next->cost.microseconds * next->cost.fill;
    }
    free(run.ends);
    return CONVOY_OK;
}

static convoy_status schedule(cv_plan *plan, const cv_plan_options *options, cv_dependencies *dependencies,
                              ranked_task *ranked, int *order) {
    CV_TRY(find_dependencies(plan, dependencies));
    measure_paths(plan, options, dependencies, ranked);
    if (options->levels) assign_levels(plan, dependencies, ranked);
    if (options->levels || options->streams > 1)
        qsort(ranked, (size_t)plan->tasks.count, sizeof *ranked, compare_ranks);
    plan->stream_count = 1;
    if (!options->levels && options->streams > 1)
        CV_TRY(assign_streams(plan, dependencies, ranked, (int)cv_smaller(options->streams, CV_MAX_STREAMS)));
    for (int i = 0; i < plan->tasks.count; i++) {
        // The recipes' own order keeps fewer values alive, so it is only given up for a gain.
        order[i] = options->levels || plan->stream_count > 1 ? ranked[i].task : i;
        plan->tasks.items[order[i]].beside = options->levels && i && ranked[i].level == ranked[i - 1].level;
    }
    return cv_plan_write_steps(plan, dependencies, order);
}

convoy_status cv_plan_schedule(cv_plan *plan, const cv_plan_options *options) {
    size_t count = (size_t)plan->tasks.count + 1;
    cv_dependencies dependencies = {.first = calloc(count, sizeof(int))};
    ranked_task *ranked = calloc(count, sizeof *ranked);
    int *order = calloc(count, sizeof *order);
    convoy_status status = dependencies.first && ranked && order ? schedule(plan, options, &dependencies, ranked, order)
                                                                 : CV_OUT_OF_MEMORY();
    free(dependencies.tasks.items);
    free(dependencies.first);
    free(ranked);
    free(order);
    return status;
}
