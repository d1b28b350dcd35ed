#include "sim/convolution.h"

#include "sim/sim.h"

#include <stdlib.h>
#include <string.h>

static int64_t elements_of(const sim_tensor *t) {
    return t->dims[0] * t->dims[1] * t->dims[2] * t->dims[3] * t->dims[4];
}

// Adds the product that joins one element of y, at `position`, to one tap of one channel of the weights.
static void add_product(const sim_convolution *p, int64_t position, int64_t tap, float *const data[SIM_TENSORS]) {
    const sim_tensor *x = &p->tensors[SIM_X], *w = &p->tensors[SIM_W], *y = &p->tensors[SIM_Y];
    int64_t at[SIM_TENSORS] = {0};
    for (int i = 4; i >= 2; position /= y->dims[i], tap /= w->dims[i], i--) {
        int64_t out = position % y->dims[i], t = tap % w->dims[i];
        int64_t in = out * p->window.strides[i - 2] + t * p->window.dilations[i - 2] - p->window.pads[i - 2];
        if (in < 0 || in >= x->dims[i]) return;
        at[SIM_X] += in * x->strides[i], at[SIM_W] += t * w->strides[i], at[SIM_Y] += out * y->strides[i];
    }
    int64_t k = position % y->dims[1], n = position / y->dims[1], group = k / (y->dims[1] / (x->dims[1] / w->dims[1]));
    at[SIM_X] += n * x->strides[0] + (group * w->dims[1] + tap) * x->strides[1];
    at[SIM_W] += k * w->strides[0] + tap * w->strides[1];
    at[SIM_Y] += n * y->strides[0] + k * y->strides[1];
    int a = (p->written + 1) % SIM_TENSORS, b = (p->written + 2) % SIM_TENSORS;
    data[p->written][at[p->written]] += data[a][at[a]] * data[b][at[b]];
}

static float as_tf32(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    bits = (bits + 0x1000U) & ~0x1fffU;
    memcpy(&number, &bits, sizeof bits);
    return number;
}

static void convolve(const void *arguments) {
    const sim_convolution *p = arguments;
    float *data[SIM_TENSORS];
    for (int t = 0; t < SIM_TENSORS; t++) {
        const size_t count = (size_t)elements_of(&p->tensors[t]);
        data[t] = calloc(count, sizeof(float));
        if (!data[t]) abort();
        if (t != p->written) convoy_convert(data[t], CONVOY_FLOAT32, p->memory[t], p->dtype, count);
        for (size_t i = 0; i < count && p->rounds_to_tf32; i++) data[t][i] = as_tf32(data[t][i]);
    }
    const int64_t taps = elements_of(&p->tensors[SIM_W]) / p->tensors[SIM_W].dims[0];
    for (int64_t position = 0; position < elements_of(&p->tensors[SIM_Y]); position++)
        for (int64_t tap = 0; tap < taps; tap++) add_product(p, position, tap, data);
    convoy_convert(p->memory[p->written], p->dtype, data[p->written], CONVOY_FLOAT32,
                   (size_t)elements_of(&p->tensors[p->written]));
    for (int t = 0; t < SIM_TENSORS; t++) free(data[t]);
}

cv_gpu_result sim_queue_convolution(const sim_convolution *convolution, cv_gpu_stream stream) {
    return sim_queue_call(convolve, convolution, sizeof *convolution, stream);
}
