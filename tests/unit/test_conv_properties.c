// Every solver, in every direction, against float64 on seeded layers. CONVOY_TEST_CASES sets how many there are, and an
// argument picks one by its number.
#include "base/numbers.h"
#include "base/parallel.h"
#include "support/layers.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#define PICK(random, ...) pick(random, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]){__VA_ARGS__})

enum { MOST_SOLVERS = 16, MOST_THREADS = 16 };

static atomic_int next_case, failures, runs;
static int end_case;

static int64_t pick(test_random *random, int64_t count, const int64_t *choices) {
    return choices[test_random_between(random, 0, count - 1)];
}

static void choose_axis(test_random *r, convoy_conv_descriptor *d, int i) {
    int64_t taps = d->filter_size[i] = d->spatial_rank == 3 ? PICK(r, 1, 2, 3) : PICK(r, 1, 2, 3, 3, 3, 4, 5);
    int64_t stride = d->stride[i] = PICK(r, 1, 1, 1, 2, 2, 3), dilation = d->dilation[i] = PICK(r, 1, 1, 1, 2, 3);
    int64_t size = d->input_size[i] = test_random_between(r, 1, (int64_t[]){40, 11, 4}[d->spatial_rank - 1]);
    int64_t reach = (taps - 1) * dilation;
    d->pad_before[i] = PICK(r, 0, reach / 2, reach / 2, reach + 1), d->pad_after[i] = PICK(r, 0, reach / 2, reach + 2);
    if (d->transposed) {
        d->output_padding[i] = test_random_between(r, 0, cv_larger(stride, dilation) - 1);
        int64_t spare = (size - 1) * stride + reach + d->output_padding[i];
        d->pad_before[i] = cv_smaller(d->pad_before[i], spare);
        d->pad_after[i] = cv_smaller(d->pad_after[i], spare - d->pad_before[i]);
    } else {
        d->pad_after[i] = cv_larger(d->pad_after[i], reach + 1 - size - d->pad_before[i]);
    }
}

// Any order of axes, with gaps.
static void scatter(test_random *r, const convoy_shape *shape, convoy_conv_tensor *tensor) {
    for (int64_t stride = PICK(r, 1, 1, 2), left = shape->rank; left;) {
        int64_t axis = test_random_between(r, 0, shape->rank - 1);
        if (tensor->strides[axis]) continue;
        tensor->strides[axis] = stride;
        stride = stride * shape->dims[axis] + PICK(r, 0, 0, 1, 8);
        left--;
    }
}

// A usual layer is one that the fastest solvers take.
static convoy_conv_descriptor choose_layer(test_random *r, bool is_usual) {
    convoy_conv_descriptor d = {.negative_slope = 0.1F};
    d.dtype = (convoy_dtype)PICK(r, CONVOY_FLOAT32, CONVOY_FLOAT32, CONVOY_FLOAT16, CONVOY_FLOAT16, CONVOY_BFLOAT16);
    d.spatial_rank = is_usual ? 2 : (int)PICK(r, 1, 2, 2, 3);
    d.batch = PICK(r, 1, 2, 3, 5), d.groups = PICK(r, 1, 1, 1, 2, 3, 24), d.transposed = PICK(r, 0, 0, 1);
    d.in_channels = d.groups * (d.groups > 3 ? 1 : is_usual ? PICK(r, 8, 16, 24) : PICK(r, 1, 3, 4, 9));
    d.out_channels = d.groups * (d.groups > 3 ? PICK(r, 1, 1, 2)
                                 : is_usual   ? PICK(r, 8, 16, 40)
                                              : PICK(r, 1, 2, 5, 17));
    d.activation = (convoy_activation)(PICK(r, 0, 1) * test_random_between(r, 1, CONVOY_ACTIVATION_GELU));
    for (int i = 0; i < d.spatial_rank; i++) choose_axis(r, &d, i);
    for (int i = 0, is_plain = is_usual && !d.transposed && PICK(r, 0, 1); i < 2 && is_plain; i++)
        d.filter_size[i] = 3, d.stride[i] = d.dilation[i] = d.pad_before[i] = d.pad_after[i] = 1;
    convoy_shape shapes[3];
    assert_ok(convoy_conv_shapes(&d, &shapes[0], &shapes[1], &shapes[2]));
    convoy_conv_tensor *tensors[] = {&d.x, &d.weights, &d.y};
    for (int i = 0, layout = (int)PICK(r, 0, 1, 1); i < 3; i++) {
        tensors[i]->layout = (convoy_layout)(is_usual ? layout : PICK(r, 0, 1));
        if (!is_usual && PICK(r, 0, 1)) scatter(r, &shapes[i], tensors[i]);
    }
    return d;
}

typedef struct trial {
    int number;
    test_layer layer;
    convoy_conv_direction direction;
    convoy_conv_call call;
    bool is_prepared, residual_in_place;
    double inner_products[3]; // of each direction's plain result with the tensor that it has the shape of, or NaN
    double norms;
} trial;

static void choose_call(trial *t) {
    test_random *r = &t->layer.random;
    bool is_plain = t->number % 4 < 2;
    t->call = test_layer_call(&t->layer);
    t->is_prepared = t->direction <= CONVOY_CONV_BACKWARD_DATA && PICK(r, 0, 1);
    t->residual_in_place = !is_plain && t->direction == CONVOY_CONV_FORWARD && PICK(r, 0, 0, 0, 1);
    if (is_plain) return;
    t->call.bias = PICK(r, 0, 1, 1) ? t->layer.bias.data : NULL;
    t->call.residual = PICK(r, 0, 1) ? t->layer.residual.data : NULL;
    t->call.scales = PICK(r, 0, 1, 1);
    t->call.alpha = (float)PICK(r, 4, 4, -3, 5) / 4, t->call.beta = (float)PICK(r, 0, 4, -2) / 4;
    t->call.uses_state = PICK(r, 0, 0, 1), t->call.state = t->number % CONVOY_WORKSPACE_STATES;
}

static void note_inner_product(trial *t, const test_tensor *output) {
    const test_tensor *other = (const test_tensor *[]){&t->layer.dy, &t->layer.x, &t->layer.weights}[t->direction];
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < output->count; i++) {
        sum += output->values[i] * other->values[i];
        squares += pow(output->values[i] * other->values[i], 2);
    }
    t->inner_products[t->direction] = sum;
    t->norms = fmax(t->norms, sqrt(squares));
}

static convoy_conv *create(trial *t, const char *solver) {
    convoy_conv *conv = test_layer_conv(&t->layer, (convoy_conv_options){.solver = solver});
    t->call.filter = NULL;
    if (t->is_prepared)
        assert_ok(convoy_conv_filter_create(conv, t->call.stream, t->call.weights, t->call.bias, &t->call.filter));
    return conv;
}

static void destroy(trial *t, convoy_conv *conv) {
    convoy_conv_filter_destroy(t->call.filter);
    convoy_conv_destroy(conv);
}

static void run_solver(trial *t, const char *solver) {
    convoy_conv *conv = create(t, solver);
    test_tensor output = test_output_create(&t->layer, t->direction, &t->call, t->residual_in_place);
    const char *fault = convoy_conv_run(conv, t->direction, &t->call) != CONVOY_OK
                            ? convoy_last_error()
                            : test_output_check(&t->layer, t->direction, &t->call, &output);
    if (fault) print_error("case %d, direction %d, %s: %s\n", t->number, t->direction, solver, fault);
    failures += fault != NULL;
    if (t->direction != CONVOY_CONV_BACKWARD_BIAS) note_inner_product(t, &output);
    assert_ok(convoy_stream_synchronize(t->layer.stream));
    test_tensor_destroy(&output);
    destroy(t, conv);
    runs++;
}

static void run_direction(trial *t) {
    choose_call(t);
    convoy_conv *conv = create(t, NULL);
    test_tensor output = test_output_create(&t->layer, t->direction, &t->call, t->residual_in_place);
    convoy_conv_result solvers[MOST_SOLVERS];
    int count;
    assert_ok(convoy_conv_find(conv, t->direction, &t->call, CONVOY_SEARCH_NONE, solvers, MOST_SOLVERS, &count));
    assert_true(count > 0 && test_tensor_is_unchanged(&output, t->layer.stream));
    test_tensor_destroy(&output);
    destroy(t, conv);
    // The slowest come first, so that the inner products are the fastest's. A solver's name gets its general build,
    // which cases share, and a configuration's its specialised one.
    while (count--) run_solver(t, t->number % 8 == 6 ? solvers[count].configuration : solvers[count].solver);
}

// <conv(x, w), dy> = <x, dx> = <w, dw>, whatever a convolution is taken to be.
static void check_adjoints(const trial *t) {
    static const double roundings[] = {[CONVOY_FLOAT32] = 1e-5, [CONVOY_FLOAT16] = 0x1p-11, [CONVOY_BFLOAT16] = 0x1p-8};
    const double *products = t->inner_products;
    for (int i = 1; i < 3; i++) {
        if (fabs(products[i] - products[0]) <= 4 * roundings[t->layer.descriptor.dtype] * t->norms) continue;
        print_error("case %d, direction %d: the inner product is %g, not %g\n", t->number, i, products[i], products[0]);
        failures++;
    }
}

static void *run_cases(void *unused) {
    convoy_stream stream = test_pool_stream();
    for (int number; (number = next_case++) < end_case;) {
        test_random random = {(uint64_t)number};
        bool is_usual = number % 2 == 0, is_plain = number % 4 < 2;
        convoy_conv_descriptor descriptor = choose_layer(&random, is_usual);
        if (is_plain) descriptor.activation = CONVOY_ACTIVATION_NONE;
        trial t = {number, test_layer_create(descriptor, stream, random.state, !is_usual && PICK(&random, 0, 1)),
                   .norms = 0};
        for (t.direction = CONVOY_CONV_FORWARD; t.direction <= CONVOY_CONV_BACKWARD_BIAS; t.direction++)
            run_direction(&t);
        if (is_plain) check_adjoints(&t);
        test_layer_destroy(&t.layer);
    }
    return unused;
}

// On a GPU, the threads are what lets kernels compile side by side.
static void every_solver_agrees_with_float64(void **state) {
    (void)state;
    pthread_t threads[MOST_THREADS];
    int count = (int)cv_smaller(cv_parallel_threads(), MOST_THREADS), cases = end_case - next_case;
    for (int i = 0; i < count; i++) assert_int_equal(pthread_create(&threads[i], NULL, run_cases, NULL), 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    assert_true(runs >= 4 * cases);
    if (failures) fail_msg("%d faults in %d runs", failures, runs);
}

int main(int argc, char **argv) {
    const char *wanted = getenv("CONVOY_TEST_CASES");
    end_case = wanted ? (int)strtol(wanted, NULL, 10) : test_is_simulated() ? 4 : test_is_on_gpu() ? 32 : 200;
    if (argc > 1) {
        next_case = (int)strtol(argv[1], NULL, 10);
        end_case = next_case + 1;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_solver_agrees_with_float64)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
