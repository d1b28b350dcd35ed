#include "support/layers.h"

#include "base/dtype.h"
#include "base/numbers.h"
#include "support/scene.h"

#include <math.h>
#include <stdio.h>

bool test_is_on_gpu(void) { return cv_device_target(test_device())->is_gpu; }
bool test_is_simulated(void) { return test_is_on_gpu() && test_simulator().calls; }

convoy_conv_descriptor test_square(convoy_dtype dtype, int64_t batch, int64_t in_channels, int64_t out_channels,
                                   int64_t size, int64_t taps) {
    return (convoy_conv_descriptor){.dtype = dtype,
                                    .spatial_rank = 2,
                                    .batch = batch,
                                    .in_channels = in_channels,
                                    .out_channels = out_channels,
                                    .input_size = {size, size},
                                    .filter_size = {taps, taps},
                                    .pad_before = {taps / 2, taps / 2},
                                    .pad_after = {taps / 2, taps / 2}};
}

static int64_t offset_of(const test_tensor *t, int64_t index) {
    int64_t offset = 0;
    for (int i = t->shape.rank - 1; i >= 0; i--) {
        offset += index % t->shape.dims[i] * t->strides[i];
        index /= t->shape.dims[i];
    }
    return offset;
}

static void lay_out(test_tensor *t, const convoy_conv_tensor *given) {
    int rank = t->shape.rank;
    bool is_last = given->layout == CONVOY_CHANNELS_LAST, is_strided = false;
    t->count = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int axis = !is_last || !i ? i : i == rank - 1 ? 1 : i + 1;
        t->strides[axis] = t->count;
        t->count *= t->shape.dims[axis];
        is_strided |= given->strides[i] != 0;
    }
    if (is_strided) memcpy(t->strides, given->strides, sizeof t->strides);
}

// With a scale of 0 the elements are NaN too.
static test_tensor make_tensor(test_layer *layer, convoy_shape shape, const convoy_conv_tensor *given, float scale) {
    test_tensor t = {.dtype = layer->descriptor.dtype, .shape = shape};
    lay_out(&t, given);
    int64_t size = (int64_t)convoy_dtype_size(t.dtype), span = t.count ? offset_of(&t, t.count - 1) + 1 : 0;
    t.start = TEST_GUARD_BYTES + (layer->is_unaligned ? size * (1 + shape.dims[0] % 7) : 0);
    t.bytes = t.start + span * size + TEST_GUARD_BYTES;
    t.image = memset(test_allocate(t.bytes), TEST_NAN_BYTE, (size_t)t.bytes);
    t.values = test_allocate(t.count * (int64_t)sizeof(double));
    for (int64_t i = 0; i < t.count && scale; i++)
        cv_store_float(t.image + t.start, t.dtype, offset_of(&t, i), scale * test_random_real(&layer->random));
    for (int64_t i = 0; i < t.count; i++) t.values[i] = cv_load_float(t.image + t.start, t.dtype, offset_of(&t, i));
    assert_ok(convoy_memory_allocate(layer->stream, (size_t)t.bytes, &t.block));
    assert_ok(convoy_memory_copy(layer->stream, t.block, t.image, (size_t)t.bytes));
    t.data = (char *)t.block + t.start;
    return t;
}

void test_tensor_destroy(test_tensor *tensor) {
    convoy_memory_free(test_device_name(), tensor->block);
    free(tensor->image);
    free(tensor->values);
}

static const convoy_conv_tensor dense;

test_layer test_layer_create(convoy_conv_descriptor descriptor, convoy_stream stream, uint64_t seed,
                             bool is_unaligned) {
    test_layer layer = {.descriptor = descriptor, .stream = stream, .random = {seed}, .is_unaligned = is_unaligned};
    convoy_shape x, weights, y;
    assert_ok(convoy_conv_shapes(&descriptor, &x, &weights, &y));
    double products = (double)descriptor.in_channels / (double)cv_larger(descriptor.groups, 1);
    for (int i = 0; i < descriptor.spatial_rank; i++) products *= (double)descriptor.filter_size[i];
    layer.x = make_tensor(&layer, x, &descriptor.x, 1);
    layer.weights = make_tensor(&layer, weights, &descriptor.weights, (float)(3 / sqrt(products)));
    layer.bias = make_tensor(&layer, (convoy_shape){1, {y.dims[1]}}, &dense, 1);
    layer.residual = make_tensor(&layer, y, &descriptor.y, 1);
    layer.dy = make_tensor(&layer, y, &descriptor.y, 1);
    return layer;
}

void test_layer_destroy(test_layer *layer) {
    assert_ok(convoy_stream_synchronize(layer->stream));
    test_tensor *inputs[] = {&layer->x, &layer->weights, &layer->bias, &layer->residual, &layer->dy};
    for (int i = 0; i < CV_COUNT(inputs); i++) {
        assert_true(test_tensor_is_unchanged(inputs[i], layer->stream));
        test_tensor_destroy(inputs[i]);
    }
}

convoy_conv *test_layer_conv(const test_layer *layer, convoy_conv_options options) {
    convoy_conv *conv;
    assert_ok(convoy_conv_create(layer->stream.device, &layer->descriptor, &options, &conv));
    return conv;
}

convoy_conv_call test_layer_call(const test_layer *layer) {
    return (convoy_conv_call){
        .stream = layer->stream, .x = layer->x.data, .weights = layer->weights.data, .dy = layer->dy.data};
}

test_tensor test_output_create(test_layer *layer, convoy_conv_direction direction, convoy_conv_call *call,
                               bool residual_in_place) {
    const convoy_conv_descriptor *d = &layer->descriptor;
    const test_tensor *like[] = {&layer->dy, &layer->x, &layer->weights, &layer->bias};
    const convoy_conv_tensor *given[] = {&d->y, &d->x, &d->weights, &dense};
    void **fields[] = {&call->y, &call->dx, &call->dweights, &call->dbias};
    bool is_read = residual_in_place || (call->scales && call->beta != 0);
    test_tensor output = make_tensor(layer, like[direction]->shape, given[direction], is_read);
    *fields[direction] = output.data;
    if (residual_in_place) call->residual = output.data;
    return output;
}

// The position that a tap joins to `pixel`, in the tensor that the window slides over, or -1.
static int64_t slide(const convoy_conv_descriptor *d, const convoy_shape *wide, const convoy_shape *narrow,
                     int64_t pixel, int64_t tap) {
    int64_t position = 0, step = 1;
    for (int i = d->spatial_rank - 1; i >= 0; i--) {
        int64_t at = pixel % narrow->dims[2 + i] * cv_larger(d->stride[i], 1) +
                     tap % d->filter_size[i] * cv_larger(d->dilation[i], 1) - d->pad_before[i];
        if (at < 0 || at >= wide->dims[2 + i]) return -1;
        position += at * step, step *= wide->dims[2 + i];
        pixel /= narrow->dims[2 + i], tap /= d->filter_size[i];
    }
    return position;
}

static int64_t plane_of(const convoy_shape *shape) {
    int64_t size = 1;
    for (int i = 2; i < shape->rank; i++) size *= shape->dims[i];
    return size;
}

// Each product joins one element of y, of x and of the weights. A direction adds it to one of them, from the others.
static void add_products(const test_layer *layer, convoy_conv_direction direction, double *sums) {
    const convoy_conv_descriptor *d = &layer->descriptor;
    const test_tensor *tensors[] = {&layer->dy, &layer->x, &layer->weights};
    int wide = !d->transposed, narrow = !wide, a = ((int)direction + 1) % 3, b = ((int)direction + 2) % 3;
    const convoy_shape *wides = &tensors[wide]->shape, *narrows = &tensors[narrow]->shape, *w = &layer->weights.shape;
    int64_t taps = plane_of(w), pixels = plane_of(narrows), positions = plane_of(wides);
    int64_t in_group = w->dims[0] / cv_larger(d->groups, 1), at[3];
    for (int64_t pair = 0; pair < pixels * taps; pair++) {
        int64_t position = slide(d, wides, narrows, pair / taps, pair % taps);
        for (int64_t row = 0; row < d->batch * w->dims[0] && position >= 0; row++) {
            int64_t image = row / w->dims[0], k = row % w->dims[0],
                    first = image * wides->dims[1] + k / in_group * w->dims[1];
            at[narrow] = row * pixels + pair / taps;
            for (int64_t c = 0; c < w->dims[1]; c++) {
                at[wide] = (first + c) * positions + position, at[2] = (k * w->dims[1] + c) * taps + pair % taps;
                sums[at[direction]] += tensors[a]->values[at[a]] * tensors[b]->values[at[b]];
            }
        }
    }
}

static double activate(const convoy_conv_descriptor *d, double x) {
    switch (d->activation) {
    case CONVOY_ACTIVATION_RELU: return fmax(x, 0);
    case CONVOY_ACTIVATION_RELU6: return fmin(fmax(x, 0), 6);
    case CONVOY_ACTIVATION_LEAKY_RELU: return x < 0 ? x * d->negative_slope : x;
    case CONVOY_ACTIVATION_SIGMOID: return 1 / (1 + exp(-x));
    case CONVOY_ACTIVATION_TANH: return tanh(x);
    case CONVOY_ACTIVATION_SILU: return x / (1 + exp(-x));
    case CONVOY_ACTIVATION_HARD_SWISH: return x * fmin(fmax(x + 3, 0), 6) / 6;
    case CONVOY_ACTIVATION_GELU: return x * (1 + erf(x / sqrt(2))) / 2;
    default: return x;
    }
}

// Replaces the output's values by those that are expected, and gives the typical size of what they were made from.
static double expect(const test_layer *layer, convoy_conv_direction direction, const convoy_conv_call *call,
                     test_tensor *output) {
    double *sums = test_allocate(output->count * (int64_t)sizeof(double)), squares = 0;
    int64_t plane = plane_of(&layer->dy.shape), channels = layer->bias.count;
    if (direction == CONVOY_CONV_BACKWARD_BIAS)
        for (int64_t i = 0; i < layer->dy.count; i++) sums[i / plane % channels] += layer->dy.values[i];
    else
        add_products(layer, direction, sums);
    for (int64_t i = 0; i < output->count; i++) {
        double old = output->values[i], value = sums[i] * (call->scales ? call->alpha : 1);
        squares += value * value;
        if (call->scales && call->beta != 0) value += call->beta * old;
        if (direction == CONVOY_CONV_FORWARD) {
            if (call->bias) value += layer->bias.values[i / plane % channels];
            if (call->residual) value += call->residual == output->data ? old : layer->residual.values[i];
            value = activate(&layer->descriptor, value);
        }
        output->values[i] = value;
    }
    free(sums);
    return fmax(sqrt(squares / (double)cv_larger(output->count, 1)), 1);
}

static uint8_t *download(const test_tensor *tensor, convoy_stream stream) {
    uint8_t *image = test_allocate(tensor->bytes);
    assert_ok(convoy_memory_copy(stream, image, tensor->block, (size_t)tensor->bytes));
    assert_ok(convoy_stream_synchronize(stream));
    return image;
}

bool test_tensor_is_unchanged(const test_tensor *tensor, convoy_stream stream) {
    uint8_t *image = download(tensor, stream);
    bool is_same = !memcmp(image, tensor->image, (size_t)tensor->bytes);
    free(image);
    return is_same;
}

const char *test_output_check(const test_layer *layer, convoy_conv_direction direction, const convoy_conv_call *call,
                              test_tensor *output) {
    // Room for sums in float32, or for two roundings to the type.
    static const double tolerances[] = {[CONVOY_FLOAT32] = 2e-5, [CONVOY_FLOAT16] = 0x1p-9, [CONVOY_BFLOAT16] = 0x1p-6};
    static _Thread_local char message[128];
    const char *fault = NULL;
    double typical = expect(layer, direction, call, output);
    uint8_t *image = download(output, layer->stream), *elements = image + output->start;
    int64_t size = (int64_t)convoy_dtype_size(output->dtype);
    for (int64_t i = 0; i < output->count; i++) {
        int64_t offset = offset_of(output, i);
        double wanted = output->values[i], found = output->values[i] = cv_load_float(elements, output->dtype, offset);
        memset(elements + offset * size, TEST_NAN_BYTE, (size_t)size);
        if (fault || fabs(found - wanted) <= tolerances[output->dtype] * (fabs(wanted) + typical)) continue;
        snprintf(message, sizeof message, "element %d of %d is %g, not %g", (int)i, (int)output->count, found, wanted);
        fault = message;
    }
    for (int64_t i = 0; i < output->bytes && !fault; i++)
        if (image[i] != TEST_NAN_BYTE) fault = "a guard or a gap was written";
    free(image);
    return fault;
}

void test_layer_run(test_layer *layer, convoy_conv *conv, convoy_conv_direction direction, convoy_conv_call call) {
    test_tensor output = test_output_create(layer, direction, &call, false);
    assert_ok(convoy_conv_run(conv, direction, &call));
    const char *fault = test_output_check(layer, direction, &call, &output);
    test_tensor_destroy(&output);
    if (fault) fail_msg("direction %d: %s", direction, fault);
}
