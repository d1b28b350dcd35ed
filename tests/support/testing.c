#include "support/testing.h"

void test_fail(const char *call, const char *file, int line) {
    print_error("%s failed: %s\n", call, convoy_last_error());
    _fail(file, line);
    abort();
}

static uint32_t next_bits(test_random *random) {
    random->state = random->state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)((random->state ^ random->state >> 29) * 0x9e3779b97f4a7c15ULL >> 32);
}

int64_t test_random_between(test_random *random, int64_t lowest, int64_t highest) {
    return lowest + next_bits(random) % (highest - lowest + 1);
}

float test_random_real(test_random *random) { return (float)(next_bits(random) >> 8) * 0x1p-23F - 1; }
