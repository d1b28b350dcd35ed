// Describes a convolution and its memory to cuDNN.
#include "base/numbers.h"
#include "device/gpu/cudnn/cudnn.h"

#include <stdlib.h>

static const int64_t tensor_ids[CV_VENDOR_TENSORS] = {'x', 'w', 'y'};

void cv_cudnn_clear(cv_cudnn_descriptors *owner) {
    for (int i = owner->count - 1; i >= 0; i--)
        if (owner->items[i]) cv_cudnn.destroy(owner->items[i]);
    free(owner->items);
    *owner = (cv_cudnn_descriptors){0};
}

void cv_cudnn_disown(cv_cudnn_descriptors *owner, cv_cudnn_descriptor descriptor) {
    for (int i = 0; i < owner->count; i++)
        if (owner->items[i] == descriptor) owner->items[i] = NULL;
}

convoy_status cv_cudnn_create(cv_cudnn_descriptors *owner, cv_cudnn_kind kind, cv_cudnn_descriptor *descriptor) {
    CV_TRY(cv_cudnn_status(cv_cudnn.create(kind, descriptor), "create a descriptor of kind %d", kind));
    convoy_status status = CV_APPEND(owner, *descriptor);
    if (status != CONVOY_OK) cv_cudnn.destroy(*descriptor);
    return status;
}

convoy_status cv_cudnn_finalize(cv_cudnn_descriptor descriptor, const char *what, const cv_cudnn_setting *settings,
                                int count) {
    for (const cv_cudnn_setting *s = settings; s < settings + count; s++)
        CV_TRY(cv_cudnn_status(cv_cudnn.set(descriptor, s->attribute, s->type, s->count, s->values),
                               "set attribute %d of %s", s->attribute, what));
    return cv_cudnn_status(cv_cudnn.finalize(descriptor), "finalize %s", what);
}

convoy_status cv_cudnn_make(cv_cudnn_descriptors *owner, cv_cudnn_kind kind, const char *what,
                            const cv_cudnn_setting *settings, int count, cv_cudnn_descriptor *descriptor) {
    CV_TRY(cv_cudnn_create(owner, kind, descriptor));
    return cv_cudnn_finalize(*descriptor, what, settings, count);
}

static convoy_status describe_tensor(cv_cudnn_descriptors *owner, const cv_vendor_conv *conv, int which,
                                     cv_cudnn_descriptor *descriptor) {
    static const int types[] = {[CONVOY_FLOAT32] = CV_CUDNN_DATA_FLOAT,
                                [CONVOY_FLOAT16] = CV_CUDNN_DATA_HALF,
                                [CONVOY_BFLOAT16] = CV_CUDNN_DATA_BFLOAT16};
    const cv_vendor_tensor *tensor = &conv->tensors[which];
    const cv_cudnn_setting settings[] = {
        {CV_CUDNN_ATTR_TENSOR_DATA_TYPE, CV_CUDNN_TYPE_DATA_TYPE, 1, &types[conv->dtype]},
        {CV_CUDNN_ATTR_TENSOR_DIMENSIONS, CV_CUDNN_TYPE_INT64, conv->rank, tensor->dims},
        {CV_CUDNN_ATTR_TENSOR_STRIDES, CV_CUDNN_TYPE_INT64, conv->rank, tensor->strides},
        {CV_CUDNN_ATTR_TENSOR_UNIQUE_ID, CV_CUDNN_TYPE_INT64, 1, &tensor_ids[which]},
        {CV_CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CV_CUDNN_TYPE_INT64, 1, &tensor->alignment},
    };
    return cv_cudnn_make(owner, CV_CUDNN_BACKEND_TENSOR_DESCRIPTOR, "a tensor", settings, CV_COUNT(settings),
                         descriptor);
}

static convoy_status describe_window(cv_cudnn_descriptors *owner, const cv_vendor_conv *conv,
                                     cv_cudnn_descriptor *descriptor) {
    const int sums = CV_CUDNN_DATA_FLOAT, mode = CV_CUDNN_CROSS_CORRELATION;
    const int64_t axes = conv->rank - 2;
    const cv_cudnn_setting settings[] = {
        {CV_CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CV_CUDNN_TYPE_DATA_TYPE, 1, &sums},
        {CV_CUDNN_ATTR_CONVOLUTION_CONV_MODE, CV_CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
        {CV_CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CV_CUDNN_TYPE_INT64, 1, &axes},
        {CV_CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CV_CUDNN_TYPE_INT64, axes, conv->pads_before},
        {CV_CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CV_CUDNN_TYPE_INT64, axes, conv->pads_after},
        {CV_CUDNN_ATTR_CONVOLUTION_DILATIONS, CV_CUDNN_TYPE_INT64, axes, conv->dilations},
        {CV_CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CV_CUDNN_TYPE_INT64, axes, conv->strides},
    };
    return cv_cudnn_make(owner, CV_CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, "a convolution", settings, CV_COUNT(settings),
                         descriptor);
}

// What each direction calls the same things.
static const struct operation_names {
    cv_cudnn_kind kind;
    cv_cudnn_attribute x, weights, y, window, alpha, beta;
} operations[] = {
#define OPERATION(KIND, NAME, X, WEIGHTS, Y)                                                                           \
    {                                                                                                                  \
        CV_CUDNN_BACKEND_OPERATION_CONVOLUTION_##KIND##_DESCRIPTOR, CV_CUDNN_ATTR_OPERATION_CONVOLUTION_##NAME##_##X,  \
            CV_CUDNN_ATTR_OPERATION_CONVOLUTION_##NAME##_##WEIGHTS, CV_CUDNN_ATTR_OPERATION_CONVOLUTION_##NAME##_##Y,  \
            CV_CUDNN_ATTR_OPERATION_CONVOLUTION_##NAME##_CONV_DESC,                                                    \
            CV_CUDNN_ATTR_OPERATION_CONVOLUTION_##NAME##_ALPHA, CV_CUDNN_ATTR_OPERATION_CONVOLUTION_##NAME##_BETA      \
    }
    [CV_VENDOR_FORWARD] = OPERATION(FORWARD, FORWARD, X, W, Y),
    [CV_VENDOR_BACKWARD_DATA] = OPERATION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    [CV_VENDOR_BACKWARD_WEIGHTS] = OPERATION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
};

convoy_status cv_cudnn_describe_operation(cv_cudnn_descriptors *owner, const cv_vendor_conv *conv,
                                          cv_cudnn_descriptor *operation) {
    cv_cudnn_descriptor tensors[CV_VENDOR_TENSORS], window;
    for (int i = 0; i < CV_VENDOR_TENSORS; i++) CV_TRY(describe_tensor(owner, conv, i, &tensors[i]));
    CV_TRY(describe_window(owner, conv, &window));
    const struct operation_names *names = &operations[conv->direction];
    const float alpha = 1, beta = 0;
    const cv_cudnn_setting settings[] = {
        {names->x, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[CV_VENDOR_X]},
        {names->weights, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[CV_VENDOR_WEIGHTS]},
        {names->y, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[CV_VENDOR_Y]},
        {names->window, CV_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &window},
        {names->alpha, CV_CUDNN_TYPE_FLOAT, 1, &alpha},
        {names->beta, CV_CUDNN_TYPE_FLOAT, 1, &beta},
    };
    return cv_cudnn_make(owner, names->kind, "an operation", settings, CV_COUNT(settings), operation);
}

convoy_status cv_cudnn_describe_pointers(cv_cudnn_descriptor pack, const cv_pointers *pointers) {
    const cv_cudnn_setting settings[] = {
        {CV_CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CV_CUDNN_TYPE_VOID_PTR, CV_VENDOR_TENSORS, pointers->at},
        {CV_CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CV_CUDNN_TYPE_INT64, CV_VENDOR_TENSORS, tensor_ids},
        {CV_CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CV_CUDNN_TYPE_VOID_PTR, 1, &pointers->at[CV_VENDOR_WORKSPACE]},
    };
    return cv_cudnn_finalize(pack, "a call's pointers", settings, CV_COUNT(settings));
}
