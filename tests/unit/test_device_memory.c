// What every back end must do: the caching allocator and the workspace states.
#include "support/device.h"

static convoy_memory_statistics statistics(void) {
    convoy_memory_statistics now;
    assert_ok(convoy_memory_describe(test_device_name(), &now));
    return now;
}

static void *allocate(convoy_stream stream, size_t bytes) {
    void *memory;
    assert_ok(convoy_memory_allocate(stream, bytes, &memory));
    assert_int_equal((uintptr_t)memory % 256, 0);
    return memory;
}

static void release(void *memory) { convoy_memory_free(test_device_name(), memory); }

static int leave_nothing(void **state) {
    (void)state;
    for (int i = 0; i < CONVOY_WORKSPACE_STATES; i++) assert_ok(convoy_workspace_reset(test_device_name(), i));
    assert_ok(convoy_memory_release_cache(test_device_name()));
    convoy_memory_statistics now = statistics();
    return now.used_bytes || now.cached_bytes || now.driver_allocations != now.driver_frees;
}

static void a_block_is_reused_on_its_own_stream_with_no_wait(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream(), other = test_pool_stream();
    void *first = allocate(stream, 10000), *empty = allocate(stream, 0);
    assert_non_null(empty);
    convoy_memory_statistics before = statistics();
    assert_int_equal(before.used_bytes, 10240 + 256);
    test_close_gate(stream);
    release(first);
    assert_int_equal(statistics().cached_bytes, 10240);
    assert_ptr_equal(allocate(stream, 9000), first);
    bool finished;
    assert_ok(convoy_stream_query(stream, &finished));
    assert_false(finished);
    test_open_gate();
    assert_int_equal(statistics().driver_allocations, before.driver_allocations);
    release(first);
    void *elsewhere = allocate(other, 10000), *small = allocate(stream, 100);
    assert_ptr_not_equal(elsewhere, first);
    assert_ptr_not_equal(small, first);
    release(elsewhere), release(small), release(empty), release(NULL);
}

static void a_block_waits_for_its_use_on_another_stream(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream(), other = test_pool_stream();
    void *block = allocate(stream, TEST_BYTES), *spare = allocate(stream, TEST_BYTES);
    release(spare);
    assert_ok(convoy_memory_record_use(other, block));
    assert_fails(convoy_memory_record_use(other, spare), CONVOY_ERROR_INVALID_ARGUMENT, "not the start of memory");
    test_close_gate(other);
    release(block);
    assert_ptr_equal(allocate(stream, TEST_BYTES), spare);
    test_open_gate();
    assert_ok(convoy_stream_synchronize(other));
    assert_ptr_equal(allocate(stream, TEST_BYTES), block);
    release(block), release(spare);
}

static void a_block_with_a_foreign_use_is_never_reused(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    void *block = allocate(stream, TEST_BYTES);
    assert_ok(convoy_memory_record_foreign_use(stream.device, block));
    release(block);
    assert_fails(convoy_memory_record_foreign_use(stream.device, block), CONVOY_ERROR_INVALID_ARGUMENT,
                 "not the start");
    void *next = allocate(stream, TEST_BYTES);
    assert_ptr_not_equal(next, block);
    release(next);
}

static void releasing_the_cache_spares_queued_work(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    uint32_t *input = test_words(stream, 4), *output = test_words(stream, 0);
    assert_ok(test_queue_step(stream, output, input, true));
    release(input);
    assert_ok(convoy_memory_release_cache(stream.device));
    assert_int_equal(test_read(stream, output), 13);
    release(output);
}

static void the_cache_is_bounded(void **state) {
    (void)state;
    for (int i = 0; i < 24; i++) release(allocate(test_pool_stream(), 4 << 20));
    assert_in_range(statistics().cached_bytes, 32 << 20, (64 + 4) << 20);
}

static void too_much_is_a_clear_error(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    void *memory = &memory;
    assert_fails(convoy_memory_allocate(stream, SIZE_MAX, &memory), CONVOY_ERROR_OUT_OF_MEMORY, "MiB were asked for");
    assert_null(memory);
    uint32_t *words = test_words(stream, 9);
    assert_int_equal(test_read(stream, words), 9);
    release(words);
}

typedef struct plugged_calls {
    _Alignas(256) char memory[256];
    int allocations, frees, uses;
} plugged_calls;

static convoy_status plugged_allocate(void *user, convoy_stream stream, size_t bytes, void **memory) {
    (void)stream;
    plugged_calls *calls = user;
    *memory = calls->memory;
    calls->allocations++;
    return bytes <= sizeof calls->memory ? CONVOY_OK : CONVOY_ERROR_OUT_OF_MEMORY;
}

static void plugged_free(void *user, convoy_device device, void *memory) {
    (void)device;
    ((plugged_calls *)user)->frees += memory == user;
}

static convoy_status plugged_record_use(void *user, convoy_stream stream, void *memory) {
    (void)stream;
    ((plugged_calls *)user)->uses += memory == user;
    return CONVOY_OK;
}

static void an_allocator_can_be_plugged_in(void **state) {
    (void)state;
    static plugged_calls calls;
    const convoy_allocator allocator = {plugged_allocate, plugged_free, plugged_record_use, &calls};
    convoy_stream stream = test_pool_stream();
    void *memory = allocate(stream, 1);
    assert_fails(convoy_memory_set_allocator(stream.device, &allocator), CONVOY_ERROR_INVALID_ARGUMENT, "in use");
    release(memory);
    assert_fails(convoy_memory_set_allocator(stream.device, &(convoy_allocator){.free = plugged_free}),
                 CONVOY_ERROR_INVALID_ARGUMENT, "needs all");
    assert_ok(convoy_memory_set_allocator(stream.device, &allocator));
    assert_fails(convoy_memory_allocate(stream, 1000, &memory), CONVOY_ERROR_OUT_OF_MEMORY, "refused 1000 bytes");
    assert_ptr_equal(memory = allocate(stream, 200), calls.memory);
    assert_ok(convoy_memory_record_use(stream, memory));
    assert_fails(convoy_memory_set_allocator(stream.device, NULL), CONVOY_ERROR_INVALID_ARGUMENT, "in use");
    release(memory);
    assert_ok(convoy_memory_set_allocator(stream.device, NULL));
    assert_true(calls.allocations == 2 && calls.frees == 1 && calls.uses == 1);
}

// Takes `words` through two steps by way of the scratch buffer.
typedef struct layer {
    uint32_t *words;
    size_t bytes;
    bool slow;
    convoy_status result;
    convoy_stream stream, current;
    size_t held;
} layer;

static convoy_status run_layer(void *user, convoy_workspace *workspace) {
    layer *l = user;
    void *scratch;
    l->stream = convoy_workspace_stream(workspace);
    CV_TRY(convoy_stream_current(l->stream.device, &l->current));
    CV_TRY(convoy_workspace_buffer(workspace, l->bytes, &scratch));
    l->held = convoy_workspace_bytes(workspace);
    uint32_t *end = (uint32_t *)((char *)scratch + l->bytes) - TEST_WORDS;
    CV_TRY(test_queue_step(l->stream, end, l->words, l->slow));
    CV_TRY(test_queue_step(l->stream, l->words, end, false));
    return l->result;
}

static void a_state_is_fenced_even_when_its_callback_fails(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    layer l = {test_words(stream, 0), TEST_BYTES, true, .result = CONVOY_ERROR_UNSUPPORTED};
    assert_ok(test_queue_step(stream, l.words, NULL, true));
    assert_fails(convoy_workspace_run(stream, 3, run_layer, &l), CONVOY_ERROR_UNSUPPORTED, "callback failed");
    assert_int_equal(test_read(stream, l.words), 13);
    assert_false(convoy_stream_equal(l.stream, stream));
    assert_true(convoy_stream_equal(l.current, l.stream));
    assert_ok(convoy_stream_current(stream.device, &l.current));
    assert_int_equal(l.current.id, 0);
    release(l.words);
}

static void fifty_layers_share_one_buffer(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    uint32_t *words = test_words(stream, 0), expected = 0;
    convoy_memory_statistics warm = {0};
    for (int pass = 0; pass < 2; pass++) {
        if (pass) test_close_gate(stream);
        for (int i = 0; i < 50; i++, expected = 9 * expected + 4) {
            layer l = {words, TEST_BYTES * (1 + i * 7 % 50), .slow = !pass && i < 3};
            assert_ok(convoy_workspace_run(stream, 0, run_layer, &l));
            if (pass) assert_int_equal(l.held, 50 * TEST_BYTES);
        }
        if (pass) {
            bool finished;
            assert_ok(convoy_stream_query(stream, &finished));
            assert_false(finished);
            test_open_gate();
            assert_int_equal(statistics().allocations, warm.allocations);
        }
        assert_int_equal(test_read(stream, words), expected);
        warm = statistics();
        assert_int_equal(warm.used_bytes, 51 * TEST_BYTES);
    }
    assert_ok(convoy_workspace_reset(stream.device, 0));
    assert_int_equal(statistics().used_bytes, TEST_BYTES);
    release(words);
}

static void an_inline_workspace_is_the_callers_stream(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    layer l = {test_words(stream, 1), TEST_BYTES, .slow = true};
    assert_ok(convoy_workspace_run_inline(stream, run_layer, &l));
    assert_true(convoy_stream_equal(l.stream, stream) && convoy_stream_equal(l.current, stream));
    assert_int_equal(statistics().used_bytes, TEST_BYTES);
    assert_int_equal(test_read(stream, l.words), 13);
    release(l.words);
}

static convoy_status run_state_again(void *user, convoy_workspace *workspace) {
    return convoy_workspace_run(convoy_workspace_stream(workspace), 1, run_layer, user);
}

static void misused_states_are_errors(void **state) {
    (void)state;
    convoy_stream stream = test_pool_stream();
    layer l = {test_words(stream, 1), .bytes = SIZE_MAX};
    assert_fails(convoy_workspace_run(stream, -1, run_layer, &l), CONVOY_ERROR_INVALID_ARGUMENT, "use 0 to 3");
    assert_fails(convoy_workspace_reset(stream.device, 4), CONVOY_ERROR_INVALID_ARGUMENT, "use 0 to 3");
    assert_fails(convoy_workspace_run(stream, 1, run_state_again, &l), CONVOY_ERROR_INVALID_ARGUMENT, "own callback");
    assert_fails(convoy_workspace_run(stream, 1, run_layer, &l), CONVOY_ERROR_OUT_OF_MEMORY, "out of memory");
    l.bytes = TEST_BYTES;
    assert_ok(convoy_workspace_run(stream, 2, run_state_again, &l));
    assert_int_equal(test_read(stream, l.words), 13);
    release(l.words);
}

int main(void) {
#define MEMORY_TEST(name) cmocka_unit_test_teardown(name, leave_nothing)
    const struct CMUnitTest tests[] = {MEMORY_TEST(a_block_is_reused_on_its_own_stream_with_no_wait),
                                       MEMORY_TEST(a_block_waits_for_its_use_on_another_stream),
                                       MEMORY_TEST(a_block_with_a_foreign_use_is_never_reused),
                                       MEMORY_TEST(releasing_the_cache_spares_queued_work),
                                       MEMORY_TEST(the_cache_is_bounded),
                                       MEMORY_TEST(too_much_is_a_clear_error),
                                       MEMORY_TEST(an_allocator_can_be_plugged_in),
                                       MEMORY_TEST(a_state_is_fenced_even_when_its_callback_fails),
                                       MEMORY_TEST(fifty_layers_share_one_buffer),
                                       MEMORY_TEST(an_inline_workspace_is_the_callers_stream),
                                       MEMORY_TEST(misused_states_are_errors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
