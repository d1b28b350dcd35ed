#include "solvers/cpu/staging.h"

#include "solvers/cpu/pointwise.h"

static const double copied_floats_per_microsecond = 4000, launch_microseconds = 2;

static int input_of(const cv_problem *problem) { return cv_problem_node(problem, 0)->inputs[0]; }
static int output_of(const cv_problem *problem) {
    return cv_problem_node(problem, problem->node_count - 1)->outputs[0];
}
static const cv_tensor *tensor_of(const cv_problem *problem, int value) {
    return &problem->graph->values.items[value].tensor;
}

static bool suits(const cv_tensor *t) { return t->dtype == CONVOY_FLOAT32 && (t->dims[1] == 1 || t->strides[1] == 1); }

cv_cpu_staging cv_cpu_staging_for(const cv_problem *problem, bool wanted) {
    const cv_tensor *x = tensor_of(problem, input_of(problem)), *y = tensor_of(problem, output_of(problem));
    cv_cpu_staging staging = {.copies_x = wanted && !suits(x), .copies_y = wanted && !suits(y)};
    staging.x = staging.copies_x ? cv_cpu_channels_last(x) : *x;
    staging.y = staging.copies_y ? cv_cpu_channels_last(y) : *y;
    return staging;
}

static double copying_microseconds(const cv_tensor *tensor, int threads) {
    return launch_microseconds + (double)cv_tensor_elements(tensor) / copied_floats_per_microsecond / threads;
}

double cv_cpu_staging_microseconds(const cv_cpu_staging *staging, int threads) {
    return (staging->copies_x ? copying_microseconds(&staging->x, threads) : 0) +
           (staging->copies_y ? copying_microseconds(&staging->y, threads) : 0);
}

convoy_status cv_cpu_stage_in(const cv_problem *problem, cv_recipe *recipe, int threads, cv_cpu_staging *staging) {
    staging->x_argument = cv_reads(input_of(problem));
    staging->y_argument = cv_writes(cv_reads(output_of(problem)));
    if (staging->copies_y) CV_TRY(cv_cpu_add_workspace(recipe, cv_tensor_elements(&staging->y), &staging->y_argument));
    if (!staging->copies_x) return CONVOY_OK;
    return cv_cpu_copy_to_channels_last(problem, recipe, threads, tensor_of(problem, input_of(problem)),
                                        &staging->x_argument);
}

convoy_status cv_cpu_stage_out(const cv_problem *problem, cv_recipe *recipe, int threads,
                               const cv_cpu_staging *staging) {
    if (!staging->copies_y) return CONVOY_OK;
    cv_cpu_arguments arguments = {2, {staging->y_argument, cv_writes(cv_reads(output_of(problem)))}};
    arguments.items[0].written = false;
    return cv_cpu_add_copy(problem, recipe, threads,
                           (const cv_tensor *[]){&staging->y, tensor_of(problem, output_of(problem))}, &arguments);
}
