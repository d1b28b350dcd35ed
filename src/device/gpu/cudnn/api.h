// The part of cuDNN 9's graph interface that Convoy uses. tests/vendor/cudnn_declarations.c holds it to the real
// header.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef void *cv_cudnn_handle, *cv_cudnn_stream, *cv_cudnn_descriptor;
typedef int cv_cudnn_result, cv_cudnn_kind, cv_cudnn_attribute, cv_cudnn_type;

// X(cuDNN's name without its prefix, value)
// clang-format off
#define CV_CUDNN_CONSTANTS(X) \
    X(STATUS_SUCCESS, 0) \
    X(STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED, 4003) \
    X(STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, 4004) \
    X(DATA_FLOAT, 0) \
    X(DATA_HALF, 2) \
    X(DATA_BFLOAT16, 9) \
    X(CROSS_CORRELATION, 1) \
    X(HEUR_MODE_A, 3) \
    X(HEUR_MODE_FALLBACK, 2) \
    X(TYPE_HANDLE, 0) \
    X(TYPE_DATA_TYPE, 1) \
    X(TYPE_INT64, 3) \
    X(TYPE_FLOAT, 4) \
    X(TYPE_VOID_PTR, 6) \
    X(TYPE_CONVOLUTION_MODE, 7) \
    X(TYPE_HEUR_MODE, 8) \
    X(TYPE_NUMERICAL_NOTE, 11) \
    X(TYPE_BACKEND_DESCRIPTOR, 15) \
    X(NUMERICAL_NOTE_TENSOR_CORE, 0) \
    X(NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1) \
    X(NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 2) \
    X(NUMERICAL_NOTE_NONDETERMINISTIC, 4) \
    X(NUMERICAL_NOTE_WINOGRAD_TILE_13x13, 8) \
    X(BACKEND_CONVOLUTION_DESCRIPTOR, 1) \
    X(BACKEND_ENGINE_DESCRIPTOR, 2) \
    X(BACKEND_ENGINECFG_DESCRIPTOR, 3) \
    X(BACKEND_ENGINEHEUR_DESCRIPTOR, 4) \
    X(BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5) \
    X(BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10) \
    X(BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11) \
    X(BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, 12) \
    X(BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15) \
    X(BACKEND_VARIANT_PACK_DESCRIPTOR, 16) \
    X(BACKEND_TENSOR_DESCRIPTOR, 17) \
    X(ATTR_CONVOLUTION_COMP_TYPE, 100) \
    X(ATTR_CONVOLUTION_CONV_MODE, 101) \
    X(ATTR_CONVOLUTION_DILATIONS, 102) \
    X(ATTR_CONVOLUTION_FILTER_STRIDES, 103) \
    X(ATTR_CONVOLUTION_POST_PADDINGS, 104) \
    X(ATTR_CONVOLUTION_PRE_PADDINGS, 105) \
    X(ATTR_CONVOLUTION_SPATIAL_DIMS, 106) \
    X(ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 700) \
    X(ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 701) \
    X(ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702) \
    X(ATTR_OPERATION_CONVOLUTION_FORWARD_W, 703) \
    X(ATTR_OPERATION_CONVOLUTION_FORWARD_X, 704) \
    X(ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 705) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 706) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 707) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, 708) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, 709) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, 710) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, 711) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 712) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 713) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 714) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, 715) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, 716) \
    X(ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 717) \
    X(ATTR_ENGINEHEUR_MODE, 200) \
    X(ATTR_ENGINEHEUR_OPERATION_GRAPH, 201) \
    X(ATTR_ENGINEHEUR_RESULTS, 202) \
    X(ATTR_ENGINECFG_ENGINE, 300) \
    X(ATTR_EXECUTION_PLAN_HANDLE, 400) \
    X(ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401) \
    X(ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402) \
    X(ATTR_OPERATIONGRAPH_HANDLE, 800) \
    X(ATTR_OPERATIONGRAPH_OPS, 801) \
    X(ATTR_TENSOR_BYTE_ALIGNMENT, 900) \
    X(ATTR_TENSOR_DATA_TYPE, 901) \
    X(ATTR_TENSOR_DIMENSIONS, 902) \
    X(ATTR_TENSOR_STRIDES, 903) \
    X(ATTR_TENSOR_UNIQUE_ID, 906) \
    X(ATTR_VARIANT_PACK_UNIQUE_IDS, 1000) \
    X(ATTR_VARIANT_PACK_DATA_POINTERS, 1001) \
    X(ATTR_VARIANT_PACK_WORKSPACE, 1003) \
    X(ATTR_ENGINE_GLOBAL_INDEX, 1301) \
    X(ATTR_ENGINE_NUMERICAL_NOTE, 1303)

// X(our name, cuDNN's symbol, result, parameters)
#define CV_CUDNN_FUNCTIONS(X) \
    X(version, cudnnGetVersion, size_t, (void)) \
    X(error_string, cudnnGetErrorString, const char *, (cv_cudnn_result)) \
    X(last_error, cudnnGetLastErrorString, void, (char *, size_t)) \
    X(handle_create, cudnnCreate, cv_cudnn_result, (cv_cudnn_handle *)) \
    X(set_stream, cudnnSetStream, cv_cudnn_result, (cv_cudnn_handle, cv_cudnn_stream)) \
    X(create, cudnnBackendCreateDescriptor, cv_cudnn_result, (cv_cudnn_kind, cv_cudnn_descriptor *)) \
    X(destroy, cudnnBackendDestroyDescriptor, cv_cudnn_result, (cv_cudnn_descriptor)) \
    X(set, cudnnBackendSetAttribute, cv_cudnn_result, \
      (cv_cudnn_descriptor, cv_cudnn_attribute, cv_cudnn_type, int64_t, const void *)) \
    X(get, cudnnBackendGetAttribute, cv_cudnn_result, \
      (cv_cudnn_descriptor, cv_cudnn_attribute, cv_cudnn_type, int64_t, int64_t *, void *)) \
    X(finalize, cudnnBackendFinalize, cv_cudnn_result, (cv_cudnn_descriptor)) \
    X(execute, cudnnBackendExecute, cv_cudnn_result, (cv_cudnn_handle, cv_cudnn_descriptor, cv_cudnn_descriptor))
// clang-format on

enum {
#define X(name, value) CV_CUDNN_##name = (value),
    CV_CUDNN_CONSTANTS(X)
#undef X
};

typedef struct cv_cudnn_functions {
#define X(name, symbol, result, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    CV_CUDNN_FUNCTIONS(X)
#undef X
} cv_cudnn_functions;
