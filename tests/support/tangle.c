#include "support/tangle.h"

#include "base/numbers.h"

#include <time.h>

typedef struct mix_sizes {
    int64_t columns[3], strides[3]; // of the output and the two inputs
    uint32_t salt;
    bool dawdles;
} mix_sizes;

static uint32_t *element(const cv_pointers *pointers, const mix_sizes *sizes, int slot, int64_t row, int64_t column) {
    return (uint32_t *)pointers->at[slot] + row * sizes->strides[slot] + column % sizes->columns[slot];
}

// With equal shapes it is elementwise. Otherwise it reads after it has written, which shows any memory that they share.
static void mix(const cv_pointers *pointers, const void *arguments, int64_t task, int slot) {
    (void)task, (void)slot;
    const mix_sizes *sizes = arguments;
    if (sizes->dawdles) nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    int64_t columns = cv_larger(sizes->columns[0], cv_larger(sizes->columns[1], sizes->columns[2]));
    for (int64_t row = 0; row < TEST_TANGLE_ROWS; row++)
        for (int64_t column = 0; column < columns; column++) {
            uint32_t *y = element(pointers, sizes, 0, row, column), sum = column < sizes->columns[0] ? sizes->salt : *y;
            for (int i = 1; i < 3; i++)
                sum = (sum ^ sum >> 15) * 2654435761U + *element(pointers, sizes, i, row, column);
            *y = sum;
        }
}

static int add_view(test_tangle *tangle, int storage, int64_t first, int64_t columns, int64_t stride) {
    cv_value value = {.tensor = {CONVOY_INT32, 2, {TEST_TANGLE_ROWS, columns}, {stride, 1}},
                      .producer = CV_NONE,
                      .storage = storage,
                      .offset = first};
    assert_ok(CV_APPEND(&tangle->graph.values, value));
    return tangle->graph.values.count - 1;
}

int test_tangle_value(test_tangle *tangle, cv_storage_kind kind, int64_t columns) {
    cv_graph *graph = &tangle->graph;
    assert_ok(CV_APPEND(&graph->storages, (cv_storage){.kind = kind, .bytes = TEST_TANGLE_ROWS * columns * 4}));
    int value = add_view(tangle, graph->storages.count - 1, 0, columns, columns);
    if (kind == CV_STORAGE_INPUT) assert_ok(CV_APPEND(&graph->inputs, value));
    if (kind == CV_STORAGE_OUTPUT) assert_ok(CV_APPEND(&graph->outputs, value));
    return value;
}

static int64_t columns_of(const test_tangle *tangle, int value) {
    return tangle->graph.values.items[value].tensor.dims[1];
}

// A workspace has the shape of the value `like`.
static void add_mix(test_tangle *tangle, cv_recipe *recipe, const cv_argument *arguments, int like) {
    mix_sizes sizes = {.salt = (uint32_t)test_random_between(&tangle->random, 0, INT32_MAX),
                       .dawdles = !test_random_between(&tangle->random, 0, 15)};
    for (int i = 0; i < 3; i++) {
        bool is_value = arguments[i].kind == CV_ARGUMENT_VALUE;
        const cv_tensor *tensor = &tangle->graph.values.items[is_value ? arguments[i].index : like].tensor;
        sizes.columns[i] = tensor->dims[1];
        sizes.strides[i] = is_value ? tensor->strides[0] : tensor->dims[1];
    }
    cv_recipe_launch *launch;
    assert_ok(cv_recipe_add_launch(recipe, &sizes, sizeof sizes, &launch));
    launch->cpu_kernel = mix;
    launch->geometry = (cv_geometry){.grid = {1}, .threads = 1};
    memcpy(launch->arguments, arguments, 3 * sizeof *arguments);
    launch->arguments[0].written = true;
}

static cv_recipe *add_recipe(test_tangle *tangle) {
    cv_node node = {.op.kind = (cv_op_kind)test_random_between(&tangle->random, CV_OP_CONV, CV_OP_POOL), .name = "mix"};
    assert_ok(CV_APPEND(&tangle->graph.nodes, node));
    cv_recipe recipe = {.node = tangle->graph.nodes.count - 1,
                        .microseconds = (double)test_random_between(&tangle->random, 0, 20)};
    assert_ok(CV_APPEND(&tangle->recipes, recipe));
    return &tangle->recipes.items[tangle->recipes.count - 1];
}

cv_recipe *test_tangle_recipe(test_tangle *tangle, int y, int a, int b) {
    cv_recipe *recipe = add_recipe(tangle);
    add_mix(tangle, recipe, (cv_argument[]){cv_reads(y), cv_reads(a), cv_reads(b)}, y);
    return recipe;
}

static void add_through_workspace(test_tangle *tangle, int y, int a, int b) {
    cv_recipe *recipe = add_recipe(tangle);
    cv_argument workspace;
    assert_ok(cv_recipe_add_workspace(recipe, TEST_TANGLE_ROWS * columns_of(tangle, y) * 4, &workspace));
    add_mix(tangle, recipe, (cv_argument[]){workspace, cv_reads(a), cv_reads(a)}, y);
    add_mix(tangle, recipe, (cv_argument[]){cv_reads(y), workspace, cv_reads(b)}, y);
}

typedef struct grower {
    test_tangle *tangle;
    int reach;
    CV_LIST(int) values;
    bool *is_read; // for each of them
} grower;

static int pick(grower *g) {
    int i = (int)test_random_between(&g->tangle->random, cv_larger(0, g->values.count - g->reach), g->values.count - 1);
    g->is_read[i] = true;
    return g->values.items[i];
}

// A value that is about to go out of reach unread is taken first, so that every branch joins the rest again.
static int pick_neglected(grower *g) {
    for (int i = (int)cv_larger(0, g->values.count - 4 * g->reach); i <= g->values.count - g->reach; i++)
        if (!g->is_read[i]) {
            g->is_read[i] = true;
            return g->values.items[i];
        }
    return pick(g);
}

// Two parts of one storage are written apart, and later read apart or together.
static void add_concat(grower *g, int64_t columns) {
    test_tangle *tangle = g->tangle;
    int whole = test_tangle_value(tangle, CV_STORAGE_ACTIVATION, 2 * columns);
    for (int part = 0; part < 2; part++) {
        int y = add_view(tangle, tangle->graph.storages.count - 1, part * columns, columns, 2 * columns);
        int a = pick_neglected(g);
        test_tangle_recipe(tangle, y, a, pick(g));
        assert_ok(CV_APPEND(&g->values, y));
    }
    assert_ok(CV_APPEND(&g->values, whole));
}

static void add_random(grower *g) {
    test_tangle *tangle = g->tangle;
    int64_t kind = test_random_between(&tangle->random, 0, 5),
            columns = 16 * test_random_between(&tangle->random, 1, 8);
    if (kind == 0) {
        add_concat(g, columns);
        return;
    }
    int a = pick_neglected(g), b = kind == 1 ? a : pick(g);
    bool is_elementwise = kind <= 2 && columns_of(tangle, a) == columns_of(tangle, b);
    int y = test_tangle_value(tangle, CV_STORAGE_ACTIVATION, is_elementwise ? columns_of(tangle, a) : columns);
    if (kind == 3)
        add_through_workspace(tangle, y, a, b);
    else
        test_tangle_recipe(tangle, y, a, b)->elementwise = is_elementwise;
    assert_ok(CV_APPEND(&g->values, y));
}

void test_tangle_grow(test_tangle *tangle, uint64_t seed, int recipes, int reach) {
    *tangle = (test_tangle){.random = {seed}};
    grower g = {.tangle = tangle, .reach = reach, .is_read = calloc(2 * (size_t)recipes + 4, sizeof(bool))};
    assert_non_null(g.is_read);
    int sum = test_tangle_value(tangle, CV_STORAGE_INPUT, TEST_TANGLE_COLUMNS);
    assert_ok(CV_APPEND(&g.values, sum));
    while (tangle->recipes.count < recipes) add_random(&g);
    for (int i = 0; i < g.values.count; i++) {
        if (g.is_read[i]) continue;
        int y = test_tangle_value(tangle, i == g.values.count - 1 ? CV_STORAGE_OUTPUT : CV_STORAGE_ACTIVATION,
                                  TEST_TANGLE_COLUMNS);
        test_tangle_recipe(tangle, y, sum, g.values.items[i]);
        sum = y;
    }
    free(g.values.items);
    free(g.is_read);
}

void test_tangle_clear(test_tangle *tangle) {
    for (int i = 0; i < tangle->recipes.count; i++) cv_recipe_clear(&tangle->recipes.items[i]);
    free(tangle->recipes.items);
    free((void *)tangle->addresses);
    cv_graph_clear(&tangle->graph);
}

cv_plan *test_tangle_plan(test_tangle *tangle, cv_plan_options options) {
    static const cv_target roomy = {.is_gpu = true, .processors = 1000};
    free((void *)tangle->addresses);
    tangle->addresses = (const cv_recipe **)calloc((size_t)tangle->recipes.count + 1, sizeof(cv_recipe *));
    assert_non_null(tangle->addresses);
    for (int i = 0; i < tangle->recipes.count; i++) tangle->addresses[i] = &tangle->recipes.items[i];
    options.target = &roomy;
    cv_plan *plan;
    assert_ok(cv_plan_create(&tangle->graph, tangle->addresses, tangle->recipes.count, &options, &plan));
    return plan;
}
