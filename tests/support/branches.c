#include "support/branches.h"

#include "support/testing.h"

#include <math.h>
#include <stdio.h>

// Writes Protocol Buffers, under the field numbers of src/onnx/schema.proto.
typedef struct writer {
    uint8_t bytes[1 << 16];
    size_t size, open[8]; // where the length of each unfinished message goes
    int depth;
    test_random random;
} writer;

enum { LENGTH_BYTES = 3, ONNX_FLOAT = 1, ONNX_INTEGER = 2, ONNX_INTEGERS = 7 };

static void put(writer *w, const void *bytes, size_t size) {
    assert_true(w->size + size <= sizeof w->bytes);
    memcpy(w->bytes + w->size, bytes, size);
    w->size += size;
}

static void put_varint(writer *w, uint64_t number) {
    for (; number > 127; number >>= 7) put(w, &(uint8_t){(uint8_t)(number | 128)}, 1);
    put(w, &(uint8_t){(uint8_t)number}, 1);
}

static void put_integer(writer *w, int field, int64_t number) {
    put_varint(w, (uint64_t)field << 3);
    put_varint(w, (uint64_t)number);
}

static void begin(writer *w, int field) {
    put_varint(w, (uint64_t)field << 3 | 2);
    w->open[w->depth++] = w->size;
    put(w, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES);
}

static void end(writer *w) {
    size_t at = w->open[--w->depth], length = w->size - at - LENGTH_BYTES;
    for (int i = 0; i < LENGTH_BYTES; i++)
        w->bytes[at + i] = (length >> 7 * i & 127) | (i < LENGTH_BYTES - 1 ? 128 : 0);
}

static void put_text(writer *w, int field, const char *text) {
    begin(w, field);
    put(w, text, strlen(text));
    end(w);
}

typedef struct name {
    char text[32];
} name;

static name join(const char *first, const char *second) {
    name both;
    snprintf(both.text, sizeof both.text, "%.15s/%.15s", first, second);
    return both;
}

// The node and its output have one name. The caller ends it.
static void begin_node(writer *w, const char *op, name output, name input) {
    begin(w, 1);
    put_text(w, 1, input.text);
    put_text(w, 2, output.text);
    put_text(w, 3, output.text);
    put_text(w, 4, op);
}

// A count of 0 makes it a single integer.
static void put_attribute(writer *w, const char *attribute, int count, int64_t number) {
    begin(w, 5);
    put_text(w, 1, attribute);
    if (!count) put_integer(w, 3, number);
    for (int i = 0; i < count; i++) put_integer(w, 8, number);
    put_integer(w, 20, count ? ONNX_INTEGERS : ONNX_INTEGER);
    end(w);
}

static name add_conv(writer *w, name node, name x, int channels, int taps) {
    const int64_t dims[] = {TEST_BRANCHES_CHANNELS, channels, taps, taps};
    name weights = join(node.text, "weights"), y = join(node.text, "relu");
    begin(w, 5);
    for (int i = 0; i < 4; i++) put_integer(w, 1, dims[i]);
    put_integer(w, 2, ONNX_FLOAT);
    put_text(w, 8, weights.text);
    begin(w, 9);
    for (int i = 0; i < TEST_BRANCHES_CHANNELS * channels * taps * taps; i++)
        put(w, &(float){test_random_real(&w->random) * sqrtf(6.0F / (float)(channels * taps * taps))}, sizeof(float));
    end(w);
    end(w);
    begin_node(w, "Conv", node, x);
    put_text(w, 1, weights.text);
    put_attribute(w, "pads", 4, taps / 2);
    end(w);
    begin_node(w, "Relu", y, node);
    end(w);
    return y;
}

static name add_module(writer *w, const char *module, name x, int channels) {
    name slow = add_conv(w, join(module, "slow"), x, channels, 3), pool = join(module, "pool"), y = join(module, "all");
    name slower = add_conv(w, join(module, "slower"), slow, TEST_BRANCHES_CHANNELS, 3);
    name quick = add_conv(w, join(module, "quick"), x, channels, 1);
    begin_node(w, "MaxPool", pool, x);
    put_attribute(w, "kernel_shape", 2, 3);
    put_attribute(w, "pads", 4, 1);
    end(w);
    name pooled = add_conv(w, join(module, "pooled"), pool, channels, 1);
    begin_node(w, "Concat", y, slower);
    put_text(w, 1, quick.text);
    put_text(w, 1, pooled.text);
    put_attribute(w, "axis", 0, 1);
    end(w);
    return y;
}

static void add_port(writer *w, int field, name value, int channels) {
    begin(w, field);
    put_text(w, 1, value.text);
    begin(w, 2);
    begin(w, 1);
    put_integer(w, 1, ONNX_FLOAT);
    begin(w, 2);
    for (int axis = 0; axis < 4; axis++) {
        begin(w, 1);
        if (axis == 1) put_integer(w, 1, channels);
        end(w);
    }
    for (int i = 0; i < 4; i++) end(w);
}

convoy_model_options test_branches_options(void) {
    convoy_model_options options = {.tune = CONVOY_TUNE_OFF};
    const char *device = getenv("CONVOY_TEST_DEVICE");
    assert_ok(convoy_device_parse(device ? device : "cpu", &options.device));
    return options;
}

convoy_status test_branches_load(int modules, uint64_t seed, const convoy_model_options *options,
                                 convoy_model **model) {
    writer file = {.random = {seed}}, *w = &file;
    put_integer(w, 1, 8);
    begin(w, 8);
    put_integer(w, 2, 17);
    end(w);
    begin(w, 7);
    name x = {"x"}, mean = {"mean"};
    add_port(w, 11, x, TEST_BRANCHES_CHANNELS);
    for (int i = 0; i < modules; i++)
        x = add_module(w, (char[]){(char)('a' + i), 0}, x, i ? TEST_BRANCHES_FEATURES : TEST_BRANCHES_CHANNELS);
    begin_node(w, "GlobalAveragePool", mean, x);
    end(w);
    add_port(w, 12, x, TEST_BRANCHES_FEATURES);
    add_port(w, 12, mean, TEST_BRANCHES_FEATURES);
    end(w);
    return convoy_model_load_bytes(w->bytes, w->size, options, model);
}
