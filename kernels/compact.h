// The sizes that the kernels for CV_OP_COMPACT take (C and CUDA C).
#pragma once

typedef struct cv_compact_sizes {
    long long length, flag_stride, position_stride;
    long long run; // GPU: how many neighbouring flags one thread takes
} cv_compact_sizes;
