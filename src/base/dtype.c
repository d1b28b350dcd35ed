#include "base/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [CONVOY_FLOAT32] = {"float32", 4}, [CONVOY_FLOAT16] = {"float16", 2}, [CONVOY_BFLOAT16] = {"bfloat16", 2},
    [CONVOY_INT64] = {"int64", 8},     [CONVOY_INT32] = {"int32", 4},     [CONVOY_INT8] = {"int8", 1},
    [CONVOY_UINT8] = {"uint8", 1},     [CONVOY_BOOL] = {"bool", 1},
};

size_t convoy_dtype_size(convoy_dtype dtype) { return (unsigned)dtype <= CONVOY_BOOL ? dtypes[dtype].size : 0; }

const char *convoy_dtype_name(convoy_dtype dtype) {
    return (unsigned)dtype <= CONVOY_BOOL ? dtypes[dtype].name : "unknown";
}

typedef union float_bits {
    float value;
    uint32_t bits;
} float_bits;

static float widen_half(uint16_t half) {
    float_bits wide = {.bits = (half & 0x7fffU) << 13};
    if ((half & 0x7c00U) == 0x7c00U)
        wide.bits |= 0x7f800000U;
    else
        wide.value *= 0x1p112F; // moves the exponent's bias, and normalises a subnormal
    wide.bits |= (half & 0x8000U) << 16;
    return wide.value;
}

static uint16_t narrow_to_half(float value) {
    uint32_t sign = (float_bits){value}.bits >> 16 & 0x8000U, bits = (float_bits){fabsf(value)}.bits;
    if (isnan(value)) return (uint16_t)(sign | 0x7e00U);
    if (fabsf(value) >= 65520.0F) return (uint16_t)(sign | 0x7c00U);
    // Floats next to 0.5 are as far apart as subnormal halves, so the addition does the rounding.
    if (fabsf(value) < 0x1p-14F) return (uint16_t)(sign | ((float_bits){fabsf(value) + 0.5F}.bits & 0x7ffU));
    return (uint16_t)(sign | (bits - (112U << 23) + 0xfffU + (bits >> 13 & 1)) >> 13);
}

static uint16_t narrow_to_bfloat(float value) {
    uint32_t bits = (float_bits){value}.bits;
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40U : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

static int64_t truncate_float(float value) {
    if (isnan(value)) return 0;
    return value >= 0x1p63F ? INT64_MAX : value <= -0x1p63F ? INT64_MIN : (int64_t)value;
}

static inline float load_real(const void *data, convoy_dtype dtype, int64_t index) {
    if (dtype == CONVOY_FLOAT32) return ((const float *)data)[index];
    uint16_t bits = ((const uint16_t *)data)[index];
    return dtype == CONVOY_FLOAT16 ? widen_half(bits) : (float_bits){.bits = (uint32_t)bits << 16}.value;
}

static inline void store_real(void *data, convoy_dtype dtype, int64_t index, float value) {
    if (dtype == CONVOY_FLOAT32)
        ((float *)data)[index] = value;
    else
        ((uint16_t *)data)[index] = dtype == CONVOY_FLOAT16 ? narrow_to_half(value) : narrow_to_bfloat(value);
}

int64_t cv_load_integer(const void *data, convoy_dtype dtype, int64_t index) {
    switch (dtype) {
    case CONVOY_INT64: return ((const int64_t *)data)[index];
    case CONVOY_INT32: return ((const int32_t *)data)[index];
    case CONVOY_INT8: return ((const int8_t *)data)[index];
    case CONVOY_UINT8: return ((const uint8_t *)data)[index];
    case CONVOY_BOOL: return ((const uint8_t *)data)[index] != 0;
    default: return truncate_float(load_real(data, dtype, index));
    }
}

void cv_store_integer(void *data, convoy_dtype dtype, int64_t index, int64_t value) {
    switch (dtype) {
    case CONVOY_INT64: ((int64_t *)data)[index] = value; break;
    case CONVOY_INT32: ((uint32_t *)data)[index] = (uint32_t)value; break;
    case CONVOY_INT8:
    case CONVOY_UINT8: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case CONVOY_BOOL: ((uint8_t *)data)[index] = value != 0; break;
    default: store_real(data, dtype, index, (float)value);
    }
}

float cv_load_float(const void *data, convoy_dtype dtype, int64_t index) {
    return cv_dtype_is_float(dtype) ? load_real(data, dtype, index) : (float)cv_load_integer(data, dtype, index);
}

void cv_store_float(void *data, convoy_dtype dtype, int64_t index, float value) {
    if (cv_dtype_is_float(dtype))
        store_real(data, dtype, index, value);
    else
        cv_store_integer(data, dtype, index, dtype == CONVOY_BOOL ? value != 0 : truncate_float(value));
}

void convoy_convert(void *to, convoy_dtype to_dtype, const void *from, convoy_dtype from_dtype, size_t count) {
    if (count == 0) return;
    if (to_dtype == from_dtype) {
        memcpy(to, from, count * convoy_dtype_size(to_dtype));
    } else if (cv_dtype_is_float(from_dtype)) {
        for (int64_t i = 0; i < (int64_t)count; i++) cv_store_float(to, to_dtype, i, load_real(from, from_dtype, i));
    } else {
        for (int64_t i = 0; i < (int64_t)count; i++)
            cv_store_integer(to, to_dtype, i, cv_load_integer(from, from_dtype, i));
    }
}
