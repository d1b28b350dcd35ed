// Eight threads share convolutions, filters, workspace states, the allocator and the cache. It is meant for
// ThreadSanitizer, and for a real GPU.
#include "support/layers.h"

#include <pthread.h>

enum { THREADS = 8, SHARED = 2, ROUNDS = 24 };

static struct {
    convoy_conv_descriptor descriptor;
    convoy_conv *conv;
    convoy_conv_filter *filter;
} shared[SHARED];

// The threads' layers have one seed, so that the filters stand for the weights of each.
static test_layer layer_on(convoy_stream stream, int number) {
    return test_layer_create(shared[number].descriptor, stream, (uint64_t)number, false);
}

static void run_round(test_layer *layer, int number, int turn) {
    convoy_conv_direction direction = (convoy_conv_direction)(turn % 4);
    bool is_own = turn % 5 == 0, is_prepared = !is_own && turn % 3 == 0;
    convoy_conv *conv = is_own ? test_layer_conv(layer, (convoy_conv_options){0}) : shared[number].conv;
    convoy_conv_call call = test_layer_call(layer);
    call.filter = is_prepared ? shared[number].filter : NULL;
    call.uses_state = turn % 7 < 4, call.state = turn % 7;
    call.scales = number == 0, call.alpha = 2 + (float)turn / 16, call.beta = -0.5F;
    if (turn == ROUNDS && number == 1)
        assert_ok(convoy_conv_find(conv, direction, &call, CONVOY_SEARCH_QUICK, NULL, 0, &(int){0}));
    test_layer_run(layer, conv, direction, call);
    if (turn % 11 == 0) assert_ok(convoy_workspace_reset(layer->stream.device, turn % CONVOY_WORKSPACE_STATES));
    if (is_own) convoy_conv_destroy(conv);
}

static void *work(void *first_turn) {
    convoy_stream stream = test_pool_stream();
    test_layer layers[SHARED];
    for (int i = 0; i < SHARED; i++) layers[i] = layer_on(stream, i);
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < SHARED; i++) run_round(&layers[i], i, *(int *)first_turn + round);
    for (int i = 0; i < SHARED; i++) test_layer_destroy(&layers[i]);
    return NULL;
}

static void eight_threads_get_right_results(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    for (int i = 0; i < SHARED; i++) {
        shared[i].descriptor = test_square(CONVOY_FLOAT32, 2, 8, 8 + 8 * i, 7, 3);
        test_layer layer = layer_on(stream, i);
        bool searches = i == 1 && !test_is_on_gpu(); // there, one find is all that there is time to compile for
        shared[i].conv = test_layer_conv(
            &layer, (convoy_conv_options){.search = searches ? CONVOY_SEARCH_QUICK : CONVOY_SEARCH_NONE});
        assert_ok(convoy_conv_filter_create(shared[i].conv, stream, layer.weights.data, NULL, &shared[i].filter));
        test_layer_destroy(&layer);
    }
    pthread_t threads[THREADS];
    int first_turns[THREADS];
    for (int i = 0; i < THREADS; i++) {
        first_turns[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, work, &first_turns[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < SHARED; i++) {
        convoy_conv_filter_destroy(shared[i].filter);
        convoy_conv_destroy(shared[i].conv);
    }
    for (int i = 0; i < CONVOY_WORKSPACE_STATES; i++) assert_ok(convoy_workspace_reset(stream.device, i));
    convoy_memory_statistics memory;
    assert_ok(convoy_memory_describe(stream.device, &memory));
    assert_int_equal(memory.used_bytes, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(eight_threads_get_right_results, test_make_cache, test_remove_cache)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
