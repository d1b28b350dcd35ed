// Seeded random graphs, optimised, agree with the unoptimised reference. CONVOY_TEST_GRAPHS sets how many are tried.
#include "base/numbers.h"
#include "support/passes.h"

enum { MOST_VALUES = 40, MOST_ELEMENTS = 1500 };

// A graph that grows from four-axis float values.
typedef struct growth {
    test_graph g;
    cv_builder *b;
    int count, values[MOST_VALUES];
} growth;

static int64_t below(growth *w, int64_t limit) { return test_random_between(&w->g.random, 0, limit - 1); }
static cv_tensor sizes(const growth *w, int value) { return cv_build_tensor(w->b, value); }

// Mostly the newest, so that there are chains to fuse.
static int pick(growth *w) { return w->values[below(w, 4) ? w->count - 1 : below(w, w->count)]; }

// An earlier value with x's sizes except along `axis`; x itself if there is no other.
static int pick_partner(growth *w, int x, int axis) {
    for (int64_t i = 0, first = below(w, w->count); i < w->count; i++) {
        int value = w->values[(first + i) % w->count];
        bool fits = value != x;
        for (int a = 0; a < 4; a++) fits = fits && (a == axis || sizes(w, value).dims[a] == sizes(w, x).dims[a]);
        if (fits) return value;
    }
    return x;
}

static int conv(growth *w, int x) {
    int64_t channels = sizes(w, x).dims[1], taps = below(w, 2) ? 3 : 1,
            outputs = below(w, 2) ? channels : 1 + below(w, 9);
    cv_window window = cv_window_square(taps, below(w, 5) ? 1 : 2, taps / 2);
    return test_conv(&w->g, x, outputs, window, outputs == channels && !below(w, 3) ? channels : 1);
}

static int transposed_conv(growth *w, int x) {
    int64_t channels = sizes(w, x).dims[1];
    cv_op op = {.kind = CV_OP_CONV,
                .conv = {.window = cv_window_square(2, 1, 0), .groups = channels % 2 ? 1 : 2, .transposed = true}};
    return cv_build_node(w->b, &op,
                         CV_VALUES(x, test_constant(&w->g, CONVOY_FLOAT32, 0.4F, CV_DIMS(channels, 3, 2, 2)), CV_NONE));
}

static int affine(growth *w, int x) {
    static const cv_term_kind kinds[] = {CV_TERM_ADD, CV_TERM_SUB, CV_TERM_MUL};
    int other = test_per_channel(&w->g, x);
    return below(w, 2) ? cv_build_binary(w->b, kinds[below(w, 3)], x, other)
                       : cv_build_binary(w->b, kinds[below(w, 3)], other, x);
}

static int activation(growth *w, int x) {
    return below(w, 2)   ? test_silu(&w->g, x)
           : below(w, 2) ? test_relu(&w->g, x)
                         : cv_build_unary(w->b, CV_TERM_TANH, x);
}

static int residual(growth *w, int x) { return cv_build_binary(w->b, CV_TERM_ADD, x, pick_partner(w, x, CV_NONE)); }

static int gate(growth *w, int x) {
    int mean = cv_build_reduce(w->b, x, CV_MEAN, 1 + (unsigned)below(w, 15));
    int weight = cv_build_unary(w->b, CV_TERM_SIGMOID, mean);
    return cv_build_binary(w->b, CV_TERM_MUL, x,
                           below(w, 2) ? weight : cv_build_expand(w->b, weight, 4, sizes(w, x).dims));
}

static int add_constant(growth *w, int x) {
    cv_tensor like = sizes(w, x);
    for (int a = 0; a < 4; a++) like.dims[a] = below(w, 2) ? like.dims[a] : 1;
    return cv_build_binary(w->b, CV_TERM_ADD, x, test_constant(&w->g, CONVOY_FLOAT32, 1, 4, like.dims));
}

static int transpose(growth *w, int x) {
    int order[] = {0, 1, 2, 3};
    for (int i = 3; i > 0; i--) {
        int other = (int)below(w, i + 1), held = order[i];
        order[i] = order[other];
        order[other] = held;
    }
    return cv_build_transpose(w->b, x, order);
}

// Moves a factor from one axis to another.
static int reshape(growth *w, int x) {
    cv_tensor like = sizes(w, x);
    int64_t from = below(w, 4), factor = 1 + below(w, like.dims[from]);
    while (like.dims[from] % factor) factor++;
    like.dims[from] /= factor;
    like.dims[below(w, 4)] *= factor;
    return cv_build_reshape(w->b, x, 4, like.dims);
}

static int slice(growth *w, int x) {
    int axis = (int)below(w, 4);
    int64_t size = sizes(w, x).dims[axis], start = below(w, size / 2 + 1), step = 1 + below(w, 2);
    int64_t count = cv_divide_up(size - start, step);
    return below(w, 4) ? cv_build_slice(w->b, x, axis, start, step, count - below(w, count) / 2)
                       : cv_build_slice(w->b, x, axis, size - 1 - start, -step, count);
}

static int concat(growth *w, int x) {
    int axis = below(w, 2) ? 1 : (int)below(w, 4), parts[] = {pick_partner(w, x, axis), x, pick_partner(w, x, axis)};
    if (below(w, 2)) w->values[w->count++] = cv_build_concat(w->b, axis, 2, parts + below(w, 2));
    return cv_build_concat(w->b, axis, 2 + (int)below(w, 2), parts);
}

static int split_and_join(growth *w, int x) {
    int64_t channels = sizes(w, x).dims[1], half = channels / 2;
    if (!half) return x;
    int first = cv_build_slice(w->b, x, 1, 0, 1, half), second = cv_build_slice(w->b, x, 1, half, 1, channels - half);
    int made = test_conv(&w->g, second, half, cv_window_square(1, 1, 0), 1);
    if (below(w, 2)) return cv_build_concat(w->b, 1, CV_VALUES(first, second, made));
    cv_tensor like = sizes(w, x);
    int joined = cv_build_concat(w->b, 1, CV_VALUES(first, made));
    int groups = cv_build_reshape(w->b, joined, CV_DIMS(like.dims[0], 2, half, like.dims[2], like.dims[3]));
    like.dims[1] = 2 * half;
    return cv_build_reshape(w->b, cv_build_transpose(w->b, groups, (int[]){0, 2, 1, 3, 4}), 4, like.dims);
}

static int join_phases(growth *w, int x) {
    cv_tensor like = sizes(w, x);
    if (like.dims[2] % 2 || like.dims[3] % 2) return x;
    int parts[4], shift = (int)below(w, 3);
    for (int i = 0; i < 4; i++) {
        int phase = shift == 2 ? (i + 1) % 4 : i;
        int rows = cv_build_slice(w->b, x, 2, phase >> shift % 2 & 1, 2, like.dims[2] / 2);
        parts[i] = cv_build_slice(w->b, rows, 3, phase >> !(shift % 2) & 1, 2, like.dims[3] / 2);
    }
    return cv_build_concat(w->b, 1, 4, parts);
}

static int pool(growth *w, int x) {
    cv_op op = {.kind = CV_OP_POOL,
                .pool = {.window = cv_window_square(3, 1 + below(w, 2), 1),
                         .kind = below(w, 3) ? CV_MEAN : CV_MAXIMUM,
                         .count_padding = below(w, 2)}};
    return cv_build_node(w->b, &op, 1, &x);
}

static int pad(growth *w, int x) { return test_pad(&w->g, x, below(w, 2), below(w, 3), below(w, 4) ? 0 : 0.5F); }
static int upsample(growth *w, int x) { return test_upsample(&w->g, x, 2); }

static int normalize(growth *w, int x) {
    return test_normalize(&w->g, x, below(w, 2) ? CV_SOFTMAX : CV_STANDARDIZE, 1U << below(w, 4));
}

static int matmul(growth *w, int x) {
    return cv_build_matmul(w->b, cv_build_unary(w->b, CV_TERM_TANH, x),
                           test_constant(&w->g, CONVOY_FLOAT32, 0.5F, CV_DIMS(1, 1, sizes(w, x).dims[3], 4)));
}

static int scaled_matmul(growth *w, int x) {
    int scaled = cv_build_binary(w->b, below(w, 2) ? CV_TERM_MUL : CV_TERM_DIV, cv_build_unary(w->b, CV_TERM_TANH, x),
                                 test_scalar(&w->g, CONVOY_FLOAT32, below(w, 2) ? 0.5F : 2));
    return cv_build_unary(w->b, CV_TERM_TANH,
                          cv_build_matmul(w->b, scaled, cv_build_transpose(w->b, x, (int[]){0, 1, 3, 2})));
}

static int add_upsampled(growth *w, int x) {
    int large = test_upsample(&w->g, x, 2);
    return add_constant(w, cv_build_binary(w->b, CV_TERM_ADD, large, test_upsample(&w->g, activation(w, x), 2)));
}

static int shrink(growth *w, int x) {
    return sizes(w, x).dims[2] > 1 && sizes(w, x).dims[3] > 1 ? test_pool(&w->g, x, CV_MEAN, cv_window_square(2, 2, 0))
                                                              : x;
}

static int join_branches(growth *w, int x) {
    int parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] =
            below(w, 2) ? activation(w, x) : test_conv(&w->g, x, sizes(w, x).dims[1], cv_window_square(1, 1, 0), 1);
    return cv_build_concat(w->b, (int)below(w, 4), 2, parts);
}

static int (*const moves[])(growth *,
                            int) = {conv,           conv,         conv,         conv,          transposed_conv, affine,
                                    affine,         activation,   activation,   residual,      residual,        gate,
                                    pool,           pad,          add_constant, transpose,     transpose,       reshape,
                                    reshape,        slice,        normalize,    upsample,      concat,          concat,
                                    split_and_join, join_phases,  matmul,       scaled_matmul, add_upsampled,   shrink,
                                    join_branches,  join_branches};

static void grow(growth *w, uint64_t seed) {
    w->b = test_graph_start(&w->g, seed);
    w->count = 0;
    int64_t dims[] = {1 + below(w, 2), 2 + below(w, 7), 2 + below(w, 5), 2 + below(w, 5)};
    for (int64_t i = below(w, 2); i < 2; i++) w->values[w->count++] = test_input(&w->g, CONVOY_FLOAT32, 4, dims);
    for (int64_t steps = 2 + below(w, 15); steps; steps--) {
        int x = pick(w);
        cv_tensor like = sizes(w, x);
        int value = cv_tensor_elements(&like) > MOST_ELEMENTS ? slice(w, x) : moves[below(w, CV_COUNT(moves))](w, x);
        assert_ok(w->b->status);
        w->values[w->count++] = value;
    }
    cv_build_output(w->b, w->values[w->count - 1]);
    for (int64_t i = below(w, 3); i; i--) cv_build_output(w->b, w->values[below(w, w->count)]);
}

static void agree(test_passes_options options) {
    const char *count = getenv("CONVOY_TEST_GRAPHS");
    for (uint64_t seed = 0; seed < (count ? strtoull(count, NULL, 10) : 600); seed++) {
        growth w;
        grow(&w, seed);
        test_passes(&w.g, options);
        cv_graph_clear(&w.g.graph);
    }
}

static void on_the_cpu(void **state) {
    (void)state;
    agree((test_passes_options){.tolerance = 1e-4});
}

static void on_a_gpu_in_fp16(void **state) {
    (void)state;
    agree((test_passes_options){.on_gpu = true, .precision = CONVOY_PRECISION_FP16, .tolerance = 1e-2});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(on_the_cpu), cmocka_unit_test(on_a_gpu_in_fp16)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
