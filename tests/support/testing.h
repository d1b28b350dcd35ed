// What every C test starts from.
#pragma once

#include <convoy/base.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { TEST_SKIPPED = 77 }; // the exit status of a program that has nothing it can test here

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if ((call) != CONVOY_OK) test_fail(#call, __FILE__, __LINE__);                                                 \
    } while (0)

_Noreturn void test_fail(const char *call, const char *file, int line);

// Seeded numbers that are the same on every machine.
typedef struct test_random {
    uint64_t state;
} test_random;

int64_t test_random_between(test_random *random, int64_t lowest, int64_t highest); // both included
float test_random_real(test_random *random);                                       // from -1 to 1
