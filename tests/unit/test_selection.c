// The solvers for suppression and compaction, against the reference.
#include "support/solvers.h"

#include <math.h>

// Small whole numbers, so that scores tie and overlaps are exact. Some boxes are flat, and some scores are NaN.
static void fill_boxes(int input, const cv_tensor *tensor, void *data, test_random *random) {
    for (int64_t i = 0; i < cv_tensor_elements(tensor); i++) {
        int64_t number = test_random_between(random, 0, 24);
        cv_store_float(data, tensor->dtype, i, input == 1 && number == 0 ? NAN : (float)number);
    }
}

static void add_suppression(test_suite *suite, convoy_dtype dtype, int64_t count, cv_op op, unsigned layouts) {
    test_graph *g = test_case_start(suite, "at most %d of %d boxes", (int)op.suppress.limit, (int)count);
    int boxes = test_input(g, dtype, CV_DIMS(2, count, 4)), scores = test_input(g, dtype, CV_DIMS(2, 3, count));
    op.kind = CV_OP_SUPPRESS;
    cv_build_node(&g->builder, &op, CV_VALUES(boxes, scores));
    test_case_finish(suite, (test_case_options){.layouts = layouts, .builds = TEST_EITHER_BUILD, .fill = fill_boxes});
}

static void add_compaction(test_suite *suite, int64_t length, unsigned layouts) {
    test_graph *g = test_case_start(suite, "%d flags", (int)length);
    int count, flags = test_input(g, CONVOY_BOOL, CV_DIMS(length));
    cv_build_pair(&g->builder, &(cv_op){.kind = CV_OP_COMPACT}, 1, &flags, &count);
    test_case_finish(suite, (test_case_options){.layouts = layouts, .builds = TEST_EITHER_BUILD});
}

static void agrees_with_the_reference(void **state) {
    (void)state;
    test_suite *suite = test_suite_create();
    add_suppression(suite, CONVOY_FLOAT32, 700, (cv_op){.suppress = {20, 0.3F, NAN, false}}, TEST_DENSE);
    add_suppression(suite, CONVOY_FLOAT16, 300, (cv_op){.suppress = {300, 0.1F, 20, true}}, TEST_AWKWARD);
    add_compaction(suite, 1, TEST_AWKWARD);
    add_compaction(suite, 10000, TEST_AWKWARD);
    add_compaction(suite, 1100000, TEST_DENSE);
    test_suite_run(suite);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
