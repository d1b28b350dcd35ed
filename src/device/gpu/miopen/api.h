// The part of MIOpen's interface that Convoy uses, as it is in both ROCm 6 and 7. tests/vendor/miopen_declarations.h
// holds it to the real header.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void *cv_miopen_handle, *cv_miopen_stream, *cv_miopen_tensor, *cv_miopen_window;
typedef int cv_miopen_result, cv_miopen_type, cv_miopen_layout, cv_miopen_mode, cv_miopen_attribute;

// X(our name, value, MIOpen's name)
#define CV_MIOPEN_CONSTANTS(X)                                                                                         \
    X(SUCCESS, 0, miopenStatusSuccess)                                                                                 \
    X(ALLOCATION_FAILED, 4, miopenStatusAllocFailed)                                                                   \
    X(HALF, 0, miopenHalf)                                                                                             \
    X(FLOAT, 1, miopenFloat)                                                                                           \
    X(BFLOAT, 5, miopenBFloat16)                                                                                       \
    X(NCHW, 0, miopenTensorNCHW)                                                                                       \
    X(NHWC, 1, miopenTensorNHWC)                                                                                       \
    X(NCDHW, 7, miopenTensorNCDHW)                                                                                     \
    X(NDHWC, 8, miopenTensorNDHWC)                                                                                     \
    X(CONVOLUTION, 0, miopenConvolution)                                                                               \
    X(HALVES_AS_BFLOATS, 0, MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL)                                                   \
    X(DETERMINISTIC, 1, MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC)

// These came with tf32, during ROCm 7.
#define CV_MIOPEN_LATER_CONSTANTS(X)                                                                                   \
    X(MATH_TYPE, 3, MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE)                                                               \
    X(PEDANTIC, 1, miopenMathPedantic)

enum {
#define X(name, value, miopen_name) CV_MIOPEN_##name = (value),
    CV_MIOPEN_CONSTANTS(X) CV_MIOPEN_LATER_CONSTANTS(X)
#undef X
};

typedef struct cv_miopen_solution { // NOLINT(clang-analyzer-optin.performance.Padding): the layout is MIOpen's
    float milliseconds;
    size_t workspace_bytes;
    uint64_t id;
    int algorithm;
} cv_miopen_solution;

typedef struct cv_miopen_timing {
    int algorithm;
    float milliseconds;
    size_t workspace_bytes;
} cv_miopen_timing;

// X(our name, symbol, result, parameters)
// clang-format off
#define CV_MIOPEN_FUNCTIONS(X) \
    X(version, miopenGetVersion, cv_miopen_result, (size_t *, size_t *, size_t *)) \
    X(error_string, miopenGetErrorString, const char *, (cv_miopen_result)) \
    X(handle_create, miopenCreate, cv_miopen_result, (cv_miopen_handle *)) \
    X(set_stream, miopenSetStream, cv_miopen_result, (cv_miopen_handle, cv_miopen_stream)) \
    X(tensor_create, miopenCreateTensorDescriptor, cv_miopen_result, (cv_miopen_tensor *)) \
    X(tensor_set, miopenSetNdTensorDescriptorWithLayout, cv_miopen_result, \
      (cv_miopen_tensor, cv_miopen_type, cv_miopen_layout, const int *, int)) \
    X(tensor_destroy, miopenDestroyTensorDescriptor, cv_miopen_result, (cv_miopen_tensor)) \
    X(window_create, miopenCreateConvolutionDescriptor, cv_miopen_result, (cv_miopen_window *)) \
    X(window_set, miopenInitConvolutionNdDescriptor, cv_miopen_result, \
      (cv_miopen_window, int, const int *, const int *, const int *, cv_miopen_mode)) \
    X(window_set_groups, miopenSetConvolutionGroupCount, cv_miopen_result, (cv_miopen_window, int)) \
    X(window_set_attribute, miopenSetConvolutionAttribute, cv_miopen_result, \
      (cv_miopen_window, cv_miopen_attribute, int)) \
    X(window_destroy, miopenDestroyConvolutionDescriptor, cv_miopen_result, (cv_miopen_window))

// Each direction has these, which take the two tensors that it reads, the window, and the tensor that it writes.
#define CV_MIOPEN_DIRECTION_FUNCTIONS(X, Direction) \
    X(workspace_bytes, miopenConvolution##Direction##GetWorkSpaceSize, cv_miopen_result, \
      (cv_miopen_handle, cv_miopen_tensor, cv_miopen_tensor, cv_miopen_window, cv_miopen_tensor, size_t *)) \
    X(find, miopenFindConvolution##Direction##Algorithm, cv_miopen_result, \
      (cv_miopen_handle, cv_miopen_tensor, const void *, cv_miopen_tensor, const void *, cv_miopen_window, \
       cv_miopen_tensor, void *, int, int *, cv_miopen_timing *, void *, size_t, bool)) \
    X(solutions, miopenConvolution##Direction##GetSolution, cv_miopen_result, \
      (cv_miopen_handle, cv_miopen_tensor, cv_miopen_tensor, cv_miopen_window, cv_miopen_tensor, size_t, size_t *, \
       cv_miopen_solution *)) \
    X(solution_bytes, miopenConvolution##Direction##GetSolutionWorkspaceSize, cv_miopen_result, \
      (cv_miopen_handle, cv_miopen_tensor, cv_miopen_tensor, cv_miopen_window, cv_miopen_tensor, uint64_t, size_t *)) \
    X(run, miopenConvolution##Direction##Immediate, cv_miopen_result, \
      (cv_miopen_handle, cv_miopen_tensor, const void *, cv_miopen_tensor, const void *, cv_miopen_window, \
       cv_miopen_tensor, void *, void *, size_t, uint64_t))

#define CV_MIOPEN_ALL_FUNCTIONS(X) \
    CV_MIOPEN_FUNCTIONS(X) CV_MIOPEN_DIRECTION_FUNCTIONS(X, Forward) CV_MIOPEN_DIRECTION_FUNCTIONS(X, BackwardData) \
    CV_MIOPEN_DIRECTION_FUNCTIONS(X, BackwardWeights)
// clang-format on

#define CV_MIOPEN_MEMBER(name, symbol, result, parameters)                                                             \
    result(*name) parameters; // NOLINT(bugprone-macro-parentheses)

typedef struct cv_miopen_direction {
    CV_MIOPEN_DIRECTION_FUNCTIONS(CV_MIOPEN_MEMBER, Any)
} cv_miopen_direction;

typedef struct cv_miopen_functions {
    CV_MIOPEN_FUNCTIONS(CV_MIOPEN_MEMBER)
    cv_miopen_direction directions[3]; // forward, backward-data and backward-weights
} cv_miopen_functions;
