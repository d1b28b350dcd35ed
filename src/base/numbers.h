// Small integer helpers.
#pragma once

#include <stdint.h>

#define CV_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t cv_smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t cv_larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t cv_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t cv_round_up(int64_t a, int64_t multiple) { return cv_divide_up(a, multiple) * multiple; }
