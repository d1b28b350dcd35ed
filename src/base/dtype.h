// Element types, and one element's way to and from the types that arithmetic is done in.
#pragma once

#include <convoy/base.h>

static inline bool cv_dtype_is_float(convoy_dtype dtype) { return dtype <= CONVOY_BFLOAT16; }

float cv_load_float(const void *data, convoy_dtype dtype, int64_t index);
void cv_store_float(void *data, convoy_dtype dtype, int64_t index, float value);
// A float that no int64 holds saturates, and NaN gives 0. Narrower integers wrap.
int64_t cv_load_integer(const void *data, convoy_dtype dtype, int64_t index);
void cv_store_integer(void *data, convoy_dtype dtype, int64_t index, int64_t value);
