#include "model/agreement.h"
#include "support/testing.h"

#include <math.h>

enum { ROWS = 64, COLUMNS = 10, BOX_COLUMNS = 4 };

static double error_between(float *result, float *reference) {
    cv_tensor tensor = cv_tensor_dense(CONVOY_FLOAT32, 2, (int64_t[]){ROWS, COLUMNS});
    double error;
    assert_ok(cv_relative_error(&(cv_array){tensor, result}, &(cv_array){tensor, reference}, &error));
    return error;
}

static void wrong_scores_do_not_hide_behind_large_boxes(void **state) {
    (void)state;
    float reference[ROWS * COLUMNS], result[ROWS * COLUMNS];
    for (int boxes_first = 0; boxes_first < 2; boxes_first++) {
        for (int i = 0; i < ROWS * COLUMNS; i++) {
            bool is_box = (boxes_first ? i % COLUMNS : COLUMNS - 1 - i % COLUMNS) < BOX_COLUMNS;
            reference[i] = is_box ? 300 : 0.5F;
            result[i] = is_box ? 300 : 0.625F;
        }
        assert_true(error_between(result, reference) == 0.25);
    }
}

static void only_matching_nans_and_infinities_agree(void **state) {
    (void)state;
    float reference[ROWS * COLUMNS] = {NAN, INFINITY, 1}, result[ROWS * COLUMNS] = {NAN, INFINITY, 1};
    assert_true(error_between(result, reference) == 0);
    result[1] = -INFINITY;
    assert_true(isinf(error_between(result, reference)));
    result[1] = INFINITY;
    result[2] = NAN;
    assert_true(isinf(error_between(result, reference)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(wrong_scores_do_not_hide_behind_large_boxes),
                                       cmocka_unit_test(only_matching_nans_and_infinities_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
