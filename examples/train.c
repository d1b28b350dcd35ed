// Trains a small network to tell level stripes from upright ones in noisy pictures, on a GPU if there is one.
// cc examples/train.c -Iinclude -Lbuild -lconvoy -lm -Wl,-rpath,build -o train && ./train [DEVICE]
#include <convoy/conv.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 16, SIDE = 8, FEATURES = 8, CLASSES = 2, STEPS = 60 };
enum {
    HALF = SIDE / 2,
    PIXELS = BATCH * SIDE * SIDE,
    HIDDEN = BATCH * FEATURES * HALF * HALF,
    SCORES = BATCH * CLASSES
};
static const float rate = 0.3F;

static convoy_stream stream;

static void check(convoy_status status) {
    if (status == CONVOY_OK) return;
    fprintf(stderr, "%s\n", convoy_last_error());
    exit(1);
}

static float noise(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) * 0x1p-23F - 1;
}

static void copy(void *to, const void *from, size_t floats) {
    check(convoy_memory_copy(stream, to, from, floats * sizeof(float)));
    check(convoy_stream_synchronize(stream));
}

// Device memory that holds noise of the given size.
static void *allocate(size_t floats, float size) {
    void *memory;
    static float values[HIDDEN];
    for (size_t i = 0; i < floats; i++) values[i] = size * noise();
    check(convoy_memory_allocate(stream, floats * sizeof(float), &memory));
    copy(memory, values, floats);
    return memory;
}

typedef struct layer {
    convoy_conv *conv;
    void *weights, *bias, *y, *dy;
} layer;

static layer make_layer(int64_t inputs, int64_t outputs, int64_t side, int64_t taps, int64_t pad,
                        convoy_activation activation) {
    const convoy_conv_descriptor descriptor = {.dtype = CONVOY_FLOAT32,
                                               .spatial_rank = 2,
                                               .batch = BATCH,
                                               .in_channels = inputs,
                                               .out_channels = outputs,
                                               .input_size = {side, side},
                                               .filter_size = {taps, taps},
                                               .stride = {2, 2},
                                               .pad_before = {pad, pad},
                                               .pad_after = {pad, pad},
                                               .activation = activation};
    convoy_shape y;
    layer l;
    check(convoy_conv_shapes(&descriptor, NULL, NULL, &y));
    check(convoy_conv_create(stream.device, &descriptor, NULL, &l.conv));
    size_t fan_in = inputs * taps * taps, elements = y.dims[0] * y.dims[1] * y.dims[2] * y.dims[3];
    l.weights = allocate(outputs * fan_in, sqrtf(3 / (float)fan_in));
    l.bias = allocate(outputs, 0), l.y = allocate(elements, 0), l.dy = allocate(elements, 0);
    return l;
}

static void forward(const layer *l, const void *x) {
    check(convoy_conv_run(l->conv, CONVOY_CONV_FORWARD,
                          &(convoy_conv_call){.x = x, .weights = l->weights, .bias = l->bias, .y = l->y}));
}

// With alpha at minus the learning rate and beta at 1, the gradient call is the whole update.
static void descend(const layer *l, const void *x) {
    check(convoy_conv_backward(
        l->conv,
        &(convoy_conv_call){
            .x = x, .dy = l->dy, .dweights = l->weights, .dbias = l->bias, .scales = true, .alpha = -rate, .beta = 1}));
}

// Picture i is of class i % 2.
static void draw_pictures(void *x) {
    static float pixels[PIXELS];
    for (int picture = 0, i = 0; picture < BATCH; picture++) {
        float phase = 4 * noise();
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                pixels[i++] = sinf(phase + 2.0F * (float)(picture % CLASSES ? row : column)) + noise();
    }
    copy(x, pixels, PIXELS);
}

// Gives the mean cross-entropy, and leaves its gradient in the layer's dy.
static float measure_loss(const layer *last) {
    float scores[BATCH][CLASSES], loss = 0;
    copy(scores, last->y, SCORES);
    for (int i = 0; i < BATCH; i++) {
        float *right = &scores[i][i % CLASSES], *wrong = &scores[i][1 - i % CLASSES];
        loss += log1pf(expf(*wrong - *right)) / BATCH;
        *wrong = 1 / (1 + expf(*right - *wrong)) / BATCH;
        *right = -*wrong;
    }
    copy(last->dy, scores, SCORES);
    return loss;
}

// A framework would do this in a kernel of its own.
static void go_back_through_relu(const layer *l) {
    static float y[HIDDEN], dy[HIDDEN];
    copy(y, l->y, HIDDEN), copy(dy, l->dy, HIDDEN);
    for (int i = 0; i < HIDDEN; i++) dy[i] = y[i] > 0 ? dy[i] : 0;
    copy(l->dy, dy, HIDDEN);
}

int main(int argc, char **argv) {
    convoy_device device;
    check(convoy_device_parse(argc > 1 ? argv[1] : "auto", &device));
    check(convoy_stream_current(device, &stream)); // which is what a call without a stream uses
    layer first = make_layer(1, FEATURES, SIDE, 3, 1, CONVOY_ACTIVATION_RELU);
    layer last = make_layer(FEATURES, CLASSES, HALF, HALF, 0, CONVOY_ACTIVATION_NONE);
    void *x = allocate(PIXELS, 0);
    for (int step = 0; step <= STEPS; step++) {
        draw_pictures(x);
        forward(&first, x);
        forward(&last, first.y);
        float loss = measure_loss(&last);
        if (step % 10 == 0) printf("step %d loss %.4f\n", step, loss);
        check(convoy_conv_run(last.conv, CONVOY_CONV_BACKWARD_DATA,
                              &(convoy_conv_call){.dy = last.dy, .weights = last.weights, .dx = first.dy}));
        go_back_through_relu(&first);
        descend(&last, first.y);
        descend(&first, x);
    }
    check(convoy_stream_synchronize(stream));
    convoy_conv_destroy(first.conv);
    convoy_conv_destroy(last.conv);
}
