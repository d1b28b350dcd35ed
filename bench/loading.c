// Measures the host memory that loading a model peaks at, and what a new input shape costs beyond its run.
#include <convoy/convoy.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

enum { SHAPES = 16, MOST_BATCH = 8, FIRST_SIZE = 96, SIZE_STEP = 32 };

static void require(bool holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "bench_loading: %s\n", message ? message : convoy_last_error());
    exit(1);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double peak_megabytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss * 1024 / 1e6;
}

// All differ, if the model leaves its last axis open. Otherwise the first MOST_BATCH do.
static convoy_shape shape_number(convoy_shape shape, int number) {
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] >= 0) continue;
        shape.dims[axis] = axis ? FIRST_SIZE + (axis == shape.rank - 1) * number * SIZE_STEP : 1 + number % MOST_BATCH;
    }
    return shape;
}

static double time_run(convoy_model *model, const convoy_shape *shape, const void *input, convoy_output *outputs) {
    double start = milliseconds();
    require(convoy_model_run(model, shape, &input, outputs) == CONVOY_OK, NULL);
    return milliseconds() - start;
}

static double time_planning(convoy_model *model, const convoy_shape *shape) {
    double start = milliseconds();
    convoy_loan *loan;
    require(convoy_model_borrow(model, shape, NULL, NULL, &loan) == CONVOY_OK, NULL);
    require(convoy_model_give_back(loan) == CONVOY_OK, NULL);
    return milliseconds() - start;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *what, double *times, int count) {
    qsort(times + 1, (size_t)count - 1, sizeof *times, ascending); // the first run is not that of a new shape
    printf("%s %.1f ms (the median of %d), and at most %.1f ms\n", what, times[count / 2], count - 1, times[count - 1]);
}

static void measure_shapes(convoy_model *model, convoy_signature signature) {
    const convoy_shape declared = signature.inputs[0].shape;
    int count = declared.dims[declared.rank - 1] < 0 ? SHAPES : MOST_BATCH;
    convoy_output *outputs = calloc((size_t)signature.output_count, sizeof *outputs);
    double planning[SHAPES], excess[SHAPES];
    for (int i = 0; i < count; i++) {
        convoy_shape shape = shape_number(declared, i);
        size_t elements = 1;
        for (int axis = 0; axis < shape.rank; axis++) elements *= (size_t)shape.dims[axis];
        void *input = calloc(elements, convoy_dtype_size(signature.inputs[0].dtype));
        require(input && outputs, "out of memory");
        planning[i] = time_planning(model, &shape);
        excess[i] = time_run(model, &shape, input, outputs);
        excess[i] -= time_run(model, &shape, input, outputs);
        free(input);
    }
    report("a new shape is ready to run in", planning, count);
    report("its first run, on fresh memory, takes longer than its second by", excess, count);
    for (int i = 0; i < signature.output_count; i++) free(outputs[i].data);
    free(outputs);
}

static convoy_model *load(const char *path, const char *device, convoy_tune tune) {
    convoy_model_options options = {.tune = tune};
    convoy_model *model;
    require(convoy_device_parse(device, &options.device) == CONVOY_OK, NULL);
    require(convoy_model_load(path, &options, &model) == CONVOY_OK, NULL);
    return model;
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: bench_loading MODEL DEVICE");
    convoy_model *model = load(argv[1], argv[2], CONVOY_TUNE_OFF);
    convoy_signature signature = convoy_model_signature(model);
    require(signature.input_count == 1 && signature.inputs[0].shape.rank > 0, "it needs one input, of a known rank");

    convoy_plan *plan;
    convoy_context *context;
    convoy_shape first = shape_number(signature.inputs[0].shape, 0);
    require(convoy_plan_create(model, &first, &plan) == CONVOY_OK, NULL);
    require(convoy_context_create(plan, &context) == CONVOY_OK, NULL);
    convoy_plan_info info = convoy_plan_describe(plan);
    printf("loading peaks at %.0f MB, with an arena of %.0f MB and %.0f MB of packed weights\n", peak_megabytes(),
           (double)info.arena_bytes / 1e6, (double)info.weight_bytes / 1e6);
    convoy_context_destroy(context);
    convoy_plan_destroy(plan);
    convoy_model_destroy(model);

    model = load(argv[1], argv[2], CONVOY_TUNE_QUICK);
    signature = convoy_model_signature(model);
    if (!signature.inputs[0].bytes) measure_shapes(model, signature);
    convoy_model_destroy(model);
    return 0;
}
