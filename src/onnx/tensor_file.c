// A tensor in a file of its own, as ONNX's test data holds inputs and outputs.
#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>

static convoy_status parse(cv_onnx *owner, const void *bytes, size_t size, convoy_tensor_info *info, void **data) {
    ProtobufCMessage *message;
    CV_TRY(cv_onnx_unpack_message(owner, &cv_pb__tensor__descriptor, bytes, size, &message));
    cv_onnx_tensor tensor = {.dense = (const CvPb__Tensor *)message};
    if (!tensor.dense || !tensor.dense->has_type)
        return CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "not an ONNX tensor, or one that is truncated or damaged");
    CV_TRY(cv_onnx_decode(owner, &tensor));
    const cv_tensor *found = &tensor.array.tensor;
    *info = (convoy_tensor_info){"", found->dtype, {.rank = found->rank}, .bytes = (size_t)cv_tensor_bytes(found)};
    memcpy(info->shape.dims, found->dims, sizeof found->dims);
    *data = malloc(info->bytes + 1);
    if (!*data) return CV_OUT_OF_MEMORY();
    if (info->bytes) memcpy(*data, tensor.array.data, info->bytes);
    return CONVOY_OK;
}

convoy_status convoy_tensor_parse(const void *bytes, size_t size, convoy_tensor_info *info, void **data) {
    *data = NULL;
    cv_onnx *owner = calloc(1, sizeof *owner);
    convoy_status status = owner ? parse(owner, bytes, size, info, data) : CV_OUT_OF_MEMORY();
    cv_onnx_destroy(owner);
    return status;
}
