// A stand-in for libcudnn.so.9. It computes on the host, after waiting for the stream, so it cannot be captured. Like
// the real one it suggests engines that must not be used: one that is not deterministic, and one that cannot be
// planned.
#include "base/dtype.h"
#include "device/gpu/api.h"
#include "device/gpu/cudnn/api.h"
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
enum { X, W, Y, TENSORS };

typedef struct tensor {
    int64_t id, alignment, rank, dims[5], strides[5];
    int type;
} tensor;

typedef struct window {
    int64_t pads[3], strides[3], dilations[3];
} window;

// Each descriptor takes over all that is known to the ones it is given.
typedef struct descriptor {
    cv_cudnn_kind kind;
    bool is_final;
    tensor own;
    window window;
    struct problem {
        tensor tensors[TENSORS];
        window window;
        int written;
        int64_t engine;
    } problem;
    int64_t ids[TENSORS];
    void *pointers[TENSORS], *workspace;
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
        int which = is_x ? X : is_w ? W : Y;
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
        {ATTRIBUTE(TENSOR_DIMENSIONS), d->own.dims},
        {ATTRIBUTE(TENSOR_STRIDES), d->own.strides},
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
    if (d->own.rank == 4) d->own.dims[4] = 1;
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

static int64_t elements_of(const tensor *t) { return t->dims[0] * t->dims[1] * t->dims[2] * t->dims[3] * t->dims[4]; }

// Adds the product that joins one element of y, at `position`, to one tap of one channel of the weights.
static void add_product(const struct problem *p, int64_t position, int64_t tap, float *const data[TENSORS]) {
    const tensor *x = &p->tensors[X], *w = &p->tensors[W], *y = &p->tensors[Y];
    int64_t at[TENSORS] = {0};
    for (int i = 4; i >= 2; position /= y->dims[i], tap /= w->dims[i], i--) {
        int64_t out = position % y->dims[i], t = tap % w->dims[i];
        int64_t in = out * p->window.strides[i - 2] + t * p->window.dilations[i - 2] - p->window.pads[i - 2];
        if (in < 0 || in >= x->dims[i]) return;
        at[X] += in * x->strides[i], at[W] += t * w->strides[i], at[Y] += out * y->strides[i];
    }
    int64_t k = position % y->dims[1], n = position / y->dims[1], group = k / (y->dims[1] / (x->dims[1] / w->dims[1]));
    at[X] += n * x->strides[0] + (group * w->dims[1] + tap) * x->strides[1];
    at[W] += k * w->strides[0] + tap * w->strides[1];
    at[Y] += n * y->strides[0] + k * y->strides[1];
    int a = (p->written + 1) % TENSORS, b = (p->written + 2) % TENSORS;
    data[p->written][at[p->written]] += data[a][at[a]] * data[b][at[b]];
}

// Moves a dense tensor between the device and floats on the host.
static void transfer(const tensor *t, void *memory, float *floats, bool to_device, void *stream) {
    convoy_dtype dtype = t->type == CV_CUDNN_DATA_HALF    ? CONVOY_FLOAT16
                         : t->type == CV_CUDNN_DATA_FLOAT ? CONVOY_FLOAT32
                                                          : CONVOY_BFLOAT16;
    size_t count = (size_t)elements_of(t), bytes = count * convoy_dtype_size(dtype);
    void *staged = malloc(bytes);
    if (!staged || (uintptr_t)memory % (uintptr_t)t->alignment) abort();
    if (to_device) convoy_convert(staged, dtype, floats, CONVOY_FLOAT32, count);
    if (cuMemcpyAsync(to_device ? memory : staged, to_device ? staged : memory, bytes, stream) ||
        cuStreamSynchronize(stream))
        abort();
    if (!to_device) convoy_convert(floats, CONVOY_FLOAT32, staged, dtype, count);
    free(staged);
}

cv_cudnn_result cudnnBackendExecute(cv_cudnn_handle handle, cv_cudnn_descriptor plan, cv_cudnn_descriptor pointers) {
    const struct problem *p = &((descriptor *)plan)->problem;
    const descriptor *pack = pointers;
    void *stream = *(void **)handle, *memory[TENSORS] = {0};
    if (p->engine == UNREPEATABLE_ENGINE) return 0; // and so gives a wrong result
    if (p->engine == HUNGRY_ENGINE && cuMemsetD8Async(pack->workspace, 1, HUNGRY_BYTES, stream)) return BAD_PARAMETER;
    float *data[TENSORS];
    for (int t = 0; t < TENSORS; t++) {
        for (int i = 0; i < TENSORS; i++)
            if (pack->ids[i] == p->tensors[t].id) memory[t] = pack->pointers[i];
        data[t] = calloc((size_t)elements_of(&p->tensors[t]), sizeof(float));
        if (!data[t]) abort();
        if (t != p->written) transfer(&p->tensors[t], memory[t], data[t], false, stream);
    }
    for (int64_t position = 0, taps = elements_of(&p->tensors[W]) / p->tensors[W].dims[0];
         position < elements_of(&p->tensors[Y]); position++)
        for (int64_t tap = 0; tap < taps; tap++) add_product(p, position, tap, data);
    transfer(&p->tensors[p->written], memory[p->written], data[p->written], true, stream);
    for (int t = 0; t < TENSORS; t++) free(data[t]);
    return 0;
}
