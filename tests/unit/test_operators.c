// Every primitive, through every solver that takes it on the test device. An argument picks families by name.
#include "support/operator_cases.h"

static void agrees_with_the_reference(void **state) {
    const test_family *family = *state;
    test_suite *suite = test_suite_create();
    family->add_cases(suite);
    test_suite_run(suite);
}

int main(int argc, char **argv) {
    struct CMUnitTest tests[TEST_OPERATOR_FAMILIES];
    for (int i = 0; i < TEST_OPERATOR_FAMILIES; i++)
        tests[i] = (struct CMUnitTest){test_operator_families[i].name, agrees_with_the_reference,
                                       .initial_state = (void *)&test_operator_families[i]};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
