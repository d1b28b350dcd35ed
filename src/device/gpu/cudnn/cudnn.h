// cuDNN, once it is loaded, and its descriptors.
#pragma once

#include "device/gpu/cudnn/api.h"
#include "device/gpu/vendor_library.h"

extern cv_cudnn_functions cv_cudnn; // filled once cv_cudnn_open has succeeded

convoy_status cv_cudnn_open(int *version);

// Turns a result into a status, and logs a failure. The format completes "cuDNN could not".
convoy_status cv_cudnn_status(cv_cudnn_result result, const char *format, ...) CV_PRINTF(2);

typedef struct cv_cudnn_setting {
    cv_cudnn_attribute attribute;
    cv_cudnn_type type;
    int64_t count;
    const void *values;
} cv_cudnn_setting;

// Descriptors that are destroyed together, the newest first, since one may refer to older ones. All zeros is empty.
typedef CV_LIST(cv_cudnn_descriptor) cv_cudnn_descriptors;

void cv_cudnn_clear(cv_cudnn_descriptors *owner);
void cv_cudnn_disown(cv_cudnn_descriptors *owner, cv_cudnn_descriptor descriptor);
// An empty descriptor, for cuDNN to fill.
convoy_status cv_cudnn_create(cv_cudnn_descriptors *owner, cv_cudnn_kind kind, cv_cudnn_descriptor *descriptor);
convoy_status cv_cudnn_finalize(cv_cudnn_descriptor descriptor, const char *what, const cv_cudnn_setting *settings,
                                int count);
// Creates and finalizes a descriptor. `what` names it in messages.
convoy_status cv_cudnn_make(cv_cudnn_descriptors *owner, cv_cudnn_kind kind, const char *what,
                            const cv_cudnn_setting *settings, int count, cv_cudnn_descriptor *descriptor);

// These two need no device.
convoy_status cv_cudnn_describe_operation(cv_cudnn_descriptors *owner, const cv_vendor_conv *conv,
                                          cv_cudnn_descriptor *operation);
convoy_status cv_cudnn_describe_pointers(cv_cudnn_descriptor pack, const cv_pointers *pointers);

// Whether an engine with these numerical notes, one bit each, is as exact and as repeatable as `conv` asks.
bool cv_cudnn_accepts(const cv_vendor_conv *conv, uint64_t notes);
convoy_status cv_cudnn_plan(cv_cudnn_handle handle, const cv_vendor_conv *conv, cv_native_plans *plans);
