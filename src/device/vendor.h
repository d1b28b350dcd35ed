// Convolutions by the GPU vendor's own library. A planned call is loaded, launched and replayed as a kernel is.
#pragma once

#include "device/device.h"

typedef enum cv_vendor_direction {
    CV_VENDOR_FORWARD,
    CV_VENDOR_BACKWARD_DATA,
    CV_VENDOR_BACKWARD_WEIGHTS
} cv_vendor_direction;

// A call's pointers. The tensors are named as in the forward direction, so each direction writes another one.
enum { CV_VENDOR_X, CV_VENDOR_WEIGHTS, CV_VENDOR_Y, CV_VENDOR_WORKSPACE, CV_VENDOR_TENSORS = CV_VENDOR_WORKSPACE };

typedef struct cv_vendor_tensor {
    int64_t dims[5], strides[5]; // dense, with the channels first or last
    int64_t alignment;           // in bytes
} cv_vendor_tensor;

// Its bytes are hashed, so it has no gaps, and unused entries are 0. The channels imply the groups.
typedef struct cv_vendor_conv {
    cv_vendor_tensor tensors[CV_VENDOR_TENSORS];
    int64_t strides[3], dilations[3], pads_before[3], pads_after[3];
    cv_vendor_direction direction;
    convoy_dtype dtype;
    int rank; // of the tensors: 4 or 5
    int16_t allows_tf32, allows_nondeterminism;
} cv_vendor_conv;

// More of the library's suggestions rarely hold a quicker one, and each costs milliseconds to plan.
enum { CV_VENDOR_MOST_CALLS = 12 };

#define CV_VENDOR_KERNEL "library_call"

typedef struct cv_vendor_call {
    int engine; // the library's own number, which several of cuDNN's calls may share
    int64_t workspace_bytes;
    char key[48]; // its cv_kernel_source is {CV_VENDOR_KERNEL, key}
} cv_vendor_call;

typedef struct cv_vendor_calls {
    int version; // of the library
    int count;
    cv_vendor_call items[CV_VENDOR_MOST_CALLS]; // in the library's order of preference
} cv_vendor_calls;

// Plans the calls that compute `conv` at the precision asked for, and keeps them with the device, so repeats are cheap.
// There are none if the library is absent or cannot do it, and the log says why.
convoy_status cv_vendor_plan(cv_device *device, const cv_vendor_conv *conv, cv_vendor_calls *calls);
// Lets a library that has a search of its own, as MIOpen does, run it on `stream`. That may add to the planned calls.
convoy_status cv_vendor_find(cv_device *device, const cv_vendor_conv *conv, convoy_stream stream, bool exhaustive);
