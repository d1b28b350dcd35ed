// A stand-in for libcudnn.so.9. Like the real one it suggests engines that must not be used: one that is not
// deterministic, and one that cannot be planned.
#include "device/gpu/api.h"
#include "device/gpu/cudnn/api.h"
#include "sim/convolution.h"
#include "sim/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, symbol, result, parameters) SIM_EXPORT result symbol parameters;
CV_CUDNN_FUNCTIONS(DECLARE)
#define IMPORT(name, symbol, parameters) cv_gpu_result symbol parameters;
CV_DRIVER_FUNCTIONS(IMPORT)

enum { BAD_PARAMETER = 2000, NOT_SUPPORTED = 3000 };
enum { UNREPEATABLE_ENGINE, UNPLANNABLE_ENGINE, PLAIN_ENGINE, HUNGRY_ENGINE, ENGINES, HUNGRY_BYTES = 1000 };

typedef struct tensor {
    int64_t id, alignment, rank;
    sim_tensor shape;
    int type;
} tensor;

// Each descriptor takes over all that is known to the ones it is given.
typedef struct descriptor {
    cv_cudnn_kind kind;
    bool is_final;
    tensor own;
    sim_window window;
    struct problem {
        tensor tensors[SIM_TENSORS];
        sim_window window;
        int written;
        int64_t engine;
    } problem;
    int64_t ids[SIM_TENSORS];
    void *pointers[SIM_TENSORS], *workspace;
} descriptor;

size_t cudnnGetVersion(void) { return 90000; }
const char *cudnnGetErrorString(cv_cudnn_result result) { return result ? "refused" : "success"; }
void cudnnGetLastErrorString(char *message, size_t size) { snprintf(message, size, "by the simulator"); }

// A handle is where its stream is kept.
cv_cudnn_result cudnnCreate(cv_cudnn_handle *handle) {
    return (*handle = calloc(1, sizeof(void *))) ? 0 : NOT_SUPPORTED;
}

cv_cudnn_result cudnnSetStream(cv_cudnn_handle handle, cv_cudnn_stream stream) {
    *(void **)handle = stream;
    return 0;
}

cv_cudnn_result cudnnBackendCreateDescriptor(cv_cudnn_kind kind, cv_cudnn_descriptor *made) {
    descriptor *d = *made = calloc(1, sizeof *d);
    if (!d) return NOT_SUPPORTED;
    *d = (descriptor){.kind = kind, .window = {.strides = {1, 1, 1}, .dilations = {1, 1, 1}}};
    return 0;
}

cv_cudnn_result cudnnBackendDestroyDescriptor(cv_cudnn_descriptor d) {
    free(d);
    return 0;
}

#define ATTRIBUTE(name) CV_CUDNN_ATTR_##name
#define OPERAND(name) CV_CUDNN_ATTR_OPERATION_CONVOLUTION_##name

static void adopt(struct problem *problem, cv_cudnn_attribute attribute, const descriptor *given) {
    if (given->kind == CV_CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR) {
        problem->window = given->window;
    } else if (given->kind == CV_CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
        bool is_x =
            attribute == OPERAND(FORWARD_X) || attribute == OPERAND(BWD_DATA_DX) || attribute == OPERAND(BWD_FILTER_X);
        bool is_w =
            attribute == OPERAND(FORWARD_W) || attribute == OPERAND(BWD_DATA_W) || attribute == OPERAND(BWD_FILTER_DW);
        int which = is_x ? SIM_X : is_w ? SIM_W : SIM_Y;
        problem->tensors[which] = given->own;
        if (attribute == OPERAND(FORWARD_Y) || attribute == OPERAND(BWD_DATA_DX) || attribute == OPERAND(BWD_FILTER_DW))
            problem->written = which;
    } else {
        *problem = given->problem;
    }
}

cv_cudnn_result cudnnBackendSetAttribute(cv_cudnn_descriptor to, cv_cudnn_attribute attribute, cv_cudnn_type type,
                                         int64_t count, const void *values) {
    descriptor *d = to;
    if (d->is_final) return BAD_PARAMETER;
    if (type == CV_CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        const descriptor *given = *(descriptor *const *)values;
        adopt(&d->problem, attribute, given);
        return given->is_final ? 0 : BAD_PARAMETER;
    }
    const struct {
        cv_cudnn_attribute attribute;
        void *place;
    } kept[] = {
        {ATTRIBUTE(TENSOR_DATA_TYPE), &d->own.type},
        {ATTRIBUTE(TENSOR_DIMENSIONS), d->own.shape.dims},
        {ATTRIBUTE(TENSOR_STRIDES), d->own.shape.strides},
        {ATTRIBUTE(TENSOR_UNIQUE_ID), &d->own.id},
        {ATTRIBUTE(TENSOR_BYTE_ALIGNMENT), &d->own.alignment},
        {ATTRIBUTE(CONVOLUTION_PRE_PADDINGS), d->window.pads},
        {ATTRIBUTE(CONVOLUTION_FILTER_STRIDES), d->window.strides},
        {ATTRIBUTE(CONVOLUTION_DILATIONS), d->window.dilations},
        {ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS), d->ids},
        {ATTRIBUTE(VARIANT_PACK_DATA_POINTERS), d->pointers},
        {ATTRIBUTE(VARIANT_PACK_WORKSPACE), &d->workspace},
    };
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        if (kept[i].attribute == attribute)
            memcpy(kept[i].place, values,
                   (size_t)count * (type == CV_CUDNN_TYPE_DATA_TYPE ? sizeof(int) : sizeof(int64_t)));
    if (attribute == ATTRIBUTE(TENSOR_DIMENSIONS)) d->own.rank = count;
    return 0;
}

cv_cudnn_result cudnnBackendFinalize(cv_cudnn_descriptor what) {
    descriptor *d = what;
    if (d->kind == CV_CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && d->problem.engine == UNPLANNABLE_ENGINE)
        return NOT_SUPPORTED;
    if (d->own.rank == 4) d->own.shape.dims[4] = 1;
    d->is_final = true;
    return d->window.strides[0] > 0 ? 0 : BAD_PARAMETER;
}

cv_cudnn_result cudnnBackendGetAttribute(cv_cudnn_descriptor from, cv_cudnn_attribute attribute, cv_cudnn_type type,
                                         int64_t capacity, int64_t *count, void *values) {
    const descriptor *d = from;
    if (!d->is_final) return BAD_PARAMETER;
    *count = attribute == ATTRIBUTE(ENGINEHEUR_RESULTS)
                 ? ENGINES
                 : type != CV_CUDNN_TYPE_NUMERICAL_NOTE || d->problem.engine == UNREPEATABLE_ENGINE;
    for (int64_t i = 0; i < *count && i < capacity; i++) {
        if (type == CV_CUDNN_TYPE_BACKEND_DESCRIPTOR) {
            descriptor *filled = ((descriptor **)values)[i];
            filled->problem = d->problem, filled->is_final = true;
            if (attribute == ATTRIBUTE(ENGINEHEUR_RESULTS)) filled->problem.engine = i;
        } else if (type == CV_CUDNN_TYPE_NUMERICAL_NOTE) {
            *(int *)values = CV_CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
        } else {
            *(int64_t *)values = attribute == ATTRIBUTE(ENGINE_GLOBAL_INDEX) ? d->problem.engine
                                 : d->problem.engine == HUNGRY_ENGINE        ? HUNGRY_BYTES
                                                                             : 0;
        }
    }
    return 0;
}

cv_cudnn_result cudnnBackendExecute(cv_cudnn_handle handle, cv_cudnn_descriptor plan, cv_cudnn_descriptor pointers) {
    const struct problem *p = &((descriptor *)plan)->problem;
    const descriptor *pack = pointers;
    void *stream = *(void **)handle;
    if (p->engine == UNREPEATABLE_ENGINE) return 0; // and so gives a wrong result
    if (p->engine == HUNGRY_ENGINE && cuMemsetD8Async(pack->workspace, 1, HUNGRY_BYTES, stream)) return BAD_PARAMETER;
    const int type = p->tensors[SIM_X].type;
    sim_convolution convolution = {.window = p->window,
                                   .dtype = type == CV_CUDNN_DATA_HALF    ? CONVOY_FLOAT16
                                            : type == CV_CUDNN_DATA_FLOAT ? CONVOY_FLOAT32
                                                                          : CONVOY_BFLOAT16,
                                   .written = p->written};
    for (int t = 0; t < SIM_TENSORS; t++) {
        convolution.tensors[t] = p->tensors[t].shape;
        for (int i = 0; i < SIM_TENSORS; i++)
            if (pack->ids[i] == p->tensors[t].id) convolution.memory[t] = pack->pointers[i];
        if ((uintptr_t)convolution.memory[t] % (uintptr_t)p->tensors[t].alignment) abort();
    }
    return sim_queue_convolution(&convolution, stream) ? BAD_PARAMETER : 0;
}
