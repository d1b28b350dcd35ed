// Folding, ordering and the limits on sizes. ONNX's node tests cover what the primitives compute.
#include "support/graphs.h"

static const cv_value *value_of(const test_graph *g, int value) { return &g->graph.values.items[value]; }

static void constants_fold_and_reshapes_share_them(void **state) {
    (void)state;
    test_graph g;
    cv_builder *b = test_graph_start(&g, 1);
    int list = cv_build_constant(b, CONVOY_INT32, CV_DIMS(6), (int32_t[]){1, 2, 3, 4, 5, 6});
    int matrix = cv_build_reshape(b, list, CV_DIMS(2, 3));
    int y =
        cv_build_unary(b, CV_TERM_NEG, cv_build_slice(b, cv_build_transpose(b, matrix, (int[]){1, 0}), 0, 2, -2, 2));
    assert_ok(b->status);
    assert_int_equal(g.graph.nodes.count, 0);
    assert_ptr_equal(value_of(&g, matrix)->constant, value_of(&g, list)->constant);
    assert_memory_equal(value_of(&g, y)->constant, ((int32_t[]){-3, -6, -1, -4}), 4 * sizeof(int32_t));
    cv_graph_clear(&g.graph);
}

static void no_node_has_an_empty_output_or_only_empty_inputs(void **state) {
    (void)state;
    test_graph g;
    cv_builder *b = test_graph_start(&g, 1);
    int x = test_input(&g, CONVOY_FLOAT32, CV_DIMS(1, 4)), none = cv_build_slice(b, x, 1, 0, 1, 0);
    int product = cv_build_reduce(b, none, CV_PRODUCT, 2);
    assert_int_equal(cv_build_concat(b, 1, CV_VALUES(none, x)), x);
    assert_ok(b->status);
    assert_int_equal(g.graph.nodes.count, 0);
    assert_true(*(const float *)value_of(&g, product)->constant == 1);
    cv_graph_clear(&g.graph);
}

static void tidying_drops_dead_nodes_and_restores_the_order(void **state) {
    (void)state;
    test_graph g;
    cv_builder *b = test_graph_start(&g, 1);
    int x = test_input(&g, CONVOY_FLOAT32, CV_DIMS(2)), dead = cv_build_unary(b, CV_TERM_EXP, x);
    int last = cv_build_unary(b, CV_TERM_NEG, dead), first = cv_build_unary(b, CV_TERM_ABS, x);
    cv_build_output(b, last);
    assert_ok(b->status);
    g.graph.nodes.items[1].inputs[0] = first;
    assert_ok(cv_graph_tidy(&g.graph));
    assert_int_equal(g.graph.nodes.count, 2);
    assert_true(value_of(&g, dead)->producer == CV_NONE && value_of(&g, first)->producer == 0 &&
                value_of(&g, last)->producer == 1);
    float y[2];
    assert_ok(cv_reference_evaluate(&g.graph, (const void *[]){(float[]){-2, 3}}, (void *[]){y}, NULL, NULL));
    assert_true(y[0] == -2 && y[1] == -3);

    g.graph.nodes.items[0].inputs[0] = last;
    assert_int_equal(cv_graph_tidy(&g.graph), CONVOY_ERROR_INTERNAL);
    cv_graph_clear(&g.graph);
}

static void the_first_failure_is_the_one_reported(void **state) {
    (void)state;
    test_graph g;
    cv_builder *b = test_graph_start(&g, 1);
    int row = test_input(&g, CONVOY_FLOAT32, CV_DIMS(1, CV_MAX_ELEMENTS));
    int square = cv_build_binary(b, CV_TERM_ADD, row, cv_build_transpose(b, row, (int[]){1, 0}));
    assert_int_equal(cv_build_matmul(b, cv_build_slice(b, square, 1, 0, 1, 1), row), CV_NONE);
    assert_int_equal(b->status, CONVOY_ERROR_INVALID_MODEL);
    assert_non_null(strstr(convoy_last_error(), "[1099511627776, 1099511627776] is over the limit"));
    cv_graph_clear(&g.graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(constants_fold_and_reshapes_share_them),
                                       cmocka_unit_test(no_node_has_an_empty_output_or_only_empty_inputs),
                                       cmocka_unit_test(tidying_drops_dead_nodes_and_restores_the_order),
                                       cmocka_unit_test(the_first_failure_is_the_one_reported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
