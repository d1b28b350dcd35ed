// Fails each host allocation in turn, from loading a model to running it. LeakSanitizer finds what that leaks on the
// host, and the allocator's statistics what it leaks on the device.
#include "base/numbers.h"
#include "base/status.h"
#include "support/branches.h"
#include "support/graphs.h"
#include "support/layers.h"

#include <errno.h>
#include <stdatomic.h>

static atomic_long countdown; // the allocation that brings it to 0 fails

#define WRAP(type, name, failure, parameters, arguments)                                                               \
    type __real_##name parameters, __wrap_##name parameters; /* NOLINT */                                              \
    type __wrap_##name parameters {                                                                                    \
        return --countdown ? __real_##name arguments : (errno = ENOMEM, (failure));                                    \
    } /* NOLINT */

typedef void *address;
WRAP(address, malloc, NULL, (size_t size), (size))
WRAP(address, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(address, realloc, NULL, (address old, size_t size), (old, size))
WRAP(address, reallocarray, NULL, (address old, size_t count, size_t size), (old, count, size))
WRAP(address, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **memory, size_t alignment, size_t size), (memory, alignment, size))

enum { SIDE = 3, FEATURES = TEST_BRANCHES_FEATURES * SIDE * SIDE };

static float input[TEST_BRANCHES_CHANNELS * SIDE * SIDE];

typedef struct journey {
    convoy_model *model;
    convoy_plan *plan;
    convoy_context *context;
    convoy_output outputs[2];
    float features[FEATURES];
} journey;

typedef convoy_status route(journey *j, const convoy_shape *shape);

static convoy_status through_a_context(journey *j, const convoy_shape *shape) {
    float mean[TEST_BRANCHES_FEATURES];
    CV_TRY(convoy_plan_create(j->model, shape, &j->plan));
    CV_TRY(convoy_context_create(j->plan, &j->context));
    return convoy_context_run(j->context, (const void *[]){input}, (void *[]){j->features, mean});
}

static convoy_status through_the_checks(journey *j, const convoy_shape *shape) {
    convoy_step_time times[64];
    convoy_verification result;
    CV_TRY(through_a_context(j, shape));
    CV_TRY(convoy_plan_profile(j->plan, 0, times));
    CV_TRY(convoy_plan_verify(j->plan, (const void *[]){input}, &result));
    assert_true(result.agrees);
    return CONVOY_OK;
}

static convoy_status through_the_cache(journey *j, const convoy_shape *shape) {
    CV_TRY(convoy_model_run(j->model, shape, (const void *[]){input}, j->outputs));
    memcpy(j->features, j->outputs[0].data, sizeof j->features);
    return CONVOY_OK;
}

static void end_plan(journey *j) {
    convoy_context_destroy(j->context);
    convoy_plan_destroy(j->plan);
    j->context = NULL;
    j->plan = NULL;
}

// After a failure the same model must still work. Gives whether the allocation was reached.
static bool travel(route *go, const convoy_model_options *options, long failing, float *features) {
    const convoy_shape shape = test_branches_shape(1, SIDE, SIDE);
    journey j = {0};
    countdown = failing;
    convoy_status status = test_branches_load(1, 1, options, &j.model);
    if (status == CONVOY_OK) status = go(&j, &shape);
    if (status != CONVOY_OK) {
        if (status != CONVOY_ERROR_OUT_OF_MEMORY || !strstr(convoy_last_error(), "memory"))
            fail_msg("allocation %ld gave status %d: %s", failing, status, convoy_last_error());
        end_plan(&j);
        if (!j.model) assert_ok(test_branches_load(1, 1, options, &j.model));
        assert_ok(go(&j, &shape));
    }
    end_plan(&j);
    convoy_model_destroy(j.model);
    for (int i = 0; i < 2; i++) free(j.outputs[i].data);
    memcpy(features, j.features, sizeof j.features);
    return atomic_exchange(&countdown, 0) <= 0;
}

static void sweep(route *go, const convoy_model_options *options) {
    float expected[FEATURES], features[FEATURES];
    travel(go, options, 0, expected);
    long failing = 1;
    for (; travel(go, options, failing, features); failing++) {
        assert_true(test_relative_error(features, expected, CONVOY_FLOAT32, FEATURES) < 1e-5);
        convoy_memory_statistics memory;
        assert_ok(convoy_memory_describe(options->device, &memory));
        assert_int_equal(memory.used_bytes, 0);
    }
    print_message("%ld allocations\n", failing - 1);
    assert_true(failing > 100);
}

static void a_plan_on_several_streams(void **state) {
    (void)state;
    convoy_model_options options = test_branches_options();
    options.schedule = CONVOY_SCHEDULE_CONSTANT;
    sweep(through_the_checks, &options);
}

static void a_tuned_plan(void **state) {
    (void)state;
    convoy_model_options options = test_branches_options();
    options.tune = options.device.kind == CONVOY_DEVICE_CPU ? CONVOY_TUNE_FULL : CONVOY_TUNE_QUICK;
    sweep(through_a_context, &options);
}

static void the_plan_cache(void **state) {
    (void)state;
    convoy_model_options options = test_branches_options();
    sweep(through_the_cache, &options);
}

static convoy_status convolve(convoy_conv **conv, convoy_conv_call *call) {
    const convoy_conv_descriptor descriptor = test_square(CONVOY_FLOAT32, 1, 1, 1, SIDE, 3);
    CV_TRY(convoy_conv_create(call->stream.device, &descriptor, NULL, conv));
    CV_TRY(convoy_conv_filter_create(*conv, call->stream, input, input, &call->filter));
    CV_TRY(convoy_conv_find(*conv, CONVOY_CONV_FORWARD, call, CONVOY_SEARCH_QUICK, &(convoy_conv_result){0}, 1,
                            &(int){0}));
    CV_TRY(convoy_conv_run(*conv, CONVOY_CONV_FORWARD, call));
    return convoy_conv_backward(*conv, call);
}

static void a_convolution(void **state) {
    (void)state;
    static _Alignas(16) float outputs[4][16];
    long failing = 0;
    for (bool is_reached = true; is_reached; failing++) {
        convoy_conv *conv = NULL;
        convoy_conv_call call = {.stream.device.kind = CONVOY_DEVICE_CPU,
                                 .x = input,
                                 .dy = input,
                                 .y = outputs[0],
                                 .dx = outputs[1],
                                 .dweights = outputs[2],
                                 .dbias = outputs[3],
                                 .scales = true,
                                 .alpha = 2};
        countdown = failing;
        convoy_status status = convolve(&conv, &call);
        is_reached = atomic_exchange(&countdown, 0) <= 0;
        if (status != CONVOY_OK && status != CONVOY_ERROR_OUT_OF_MEMORY)
            fail_msg("allocation %ld gave status %d: %s", failing, status, convoy_last_error());
        assert_ok(convoy_stream_synchronize(call.stream));
        convoy_conv_filter_destroy(call.filter);
        convoy_conv_destroy(conv);
        convoy_memory_statistics memory;
        assert_ok(convoy_memory_describe(call.stream.device, &memory));
        assert_int_equal(memory.used_bytes, 0);
    }
    assert_true(failing > 100);
}

int main(void) {
    test_fill_random(&(test_random){4}, input, CONVOY_FLOAT32, CV_COUNT(input), 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_plan_on_several_streams), cmocka_unit_test(a_tuned_plan),
                                       cmocka_unit_test(the_plan_cache), cmocka_unit_test(a_convolution)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
