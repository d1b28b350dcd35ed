// Small pieces of work that are the same on every device, for the tests of the device layer.
#pragma once

#include "device/device.h"
#include "device/gpu/driver.h"
#include "sim/control.h"
#include "support/testing.h"

#define assert_fails(call, status, words)                                                                              \
    do {                                                                                                               \
        assert_int_equal(call, status);                                                                                \
        if (!strstr(convoy_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", convoy_last_error(), words);          \
    } while (0)

enum { TEST_WORDS = 1024, TEST_BYTES = TEST_WORDS * sizeof(uint32_t) };

// The device that CONVOY_TEST_DEVICE names, or else the CPU.
convoy_device test_device_name(void);
cv_device *test_device(void);
convoy_stream test_pool_stream(void);

// TEST_WORDS words that all hold `value` once the call returns.
uint32_t *test_words(convoy_stream stream, uint32_t value);
// Waits for the stream, and gives the value of the words, which must all be the same.
uint32_t test_read(convoy_stream stream, const uint32_t *words);

// Sets each word of `out` to 3 a + b + 1, where a null input counts as 0. A slow step first spends two milliseconds.
cv_launch test_step(uint32_t *out, const uint32_t *a, const uint32_t *b, bool slow);
convoy_status test_queue_step(convoy_stream stream, uint32_t *out, const uint32_t *a, bool slow);

// Holds a stream up until the gate is opened. Meanwhile other streams need not make progress.
void test_close_gate(convoy_stream stream);
void test_open_gate(void);

// Runs a function in a forked child, which a failed assertion ends. The last of these waits for it to succeed.
int test_start_child(void (*body)(void *), void *argument);
int test_wait_for_child(int child); // gives the wait status
void test_in_child(void (*body)(void *), void *argument);

// A fresh, empty folder that CONVOY_CACHE_DIR names until the test ends: a cmocka set-up and tear-down. The test's
// state is its path.
int test_make_cache(void **state);
int test_remove_cache(void **state);

// The test device's driver, if it is a GPU.
const cv_driver *test_driver(void);

// The controls of the simulated GPU, which are null if that is not what the process has loaded.
typedef struct test_simulator_functions {
    TEST_SIMULATOR_FUNCTIONS(CV_GPU_MEMBER)
} test_simulator_functions;

test_simulator_functions test_simulator(void);
