// The scheduler, the memory planner and the race check, without running anything.
#include "base/numbers.h"
#include "support/tangle.h"

#include <math.h>

enum { VIEWED_ELEMENTS = 256 };

static cv_region random_view(test_random *random, bool *covered) {
    cv_tensor tensor = {.dtype = CONVOY_FLOAT16, .rank = 3};
    int64_t offset = test_random_between(random, 110, 140);
    for (int i = 0; i < 3; i++) {
        tensor.dims[i] = test_random_between(random, 1, 4);
        tensor.strides[i] = test_random_between(random, -12, 12);
    }
    for (int64_t i = 0; i < tensor.dims[0]; i++)
        for (int64_t j = 0; j < tensor.dims[1]; j++)
            for (int64_t k = 0; k < tensor.dims[2]; k++)
                covered[offset + i * tensor.strides[0] + j * tensor.strides[1] + k * tensor.strides[2]] = true;
    return cv_region_of_view(&tensor, offset * 2);
}

static void views_that_share_an_element_overlap(void **state) {
    (void)state;
    test_random random = {1};
    for (int trial = 0; trial < 50000; trial++) {
        bool in_a[VIEWED_ELEMENTS] = {0}, in_b[VIEWED_ELEMENTS] = {0}, shared = false;
        cv_region a = random_view(&random, in_a), b = random_view(&random, in_b);
        for (int i = 0; i < VIEWED_ELEMENTS; i++) shared |= in_a[i] && in_b[i];
        if (shared) assert_true(cv_regions_may_overlap(&a, &b));
    }
}

static void slices_along_any_axis_are_apart(void **state) {
    (void)state;
    const cv_tensor channels_last = {CONVOY_FLOAT16, 4, {4, 6, 8, 10}, {640, 1, 80, 8}};
    for (int axis = 0; axis < 4; axis++) {
        cv_tensor half = channels_last;
        int64_t stride = half.strides[axis] * 2, count = half.dims[axis] /= 2;
        cv_region first = cv_region_of_view(&half, 0), second = cv_region_of_view(&half, count * stride);
        cv_region straddling = cv_region_of_view(&half, (count - 1) * stride);
        assert_false(cv_regions_may_overlap(&first, &second));
        assert_true(cv_regions_may_overlap(&first, &straddling));
    }
}

// input -> task 0 -> tasks 1 and 2, side by side -> task 3 -> output
static void build_diamond(test_tangle *t, int64_t columns, double slow, double quick) {
    *t = (test_tangle){0};
    int x = test_tangle_value(t, CV_STORAGE_INPUT, 16), y = test_tangle_value(t, CV_STORAGE_OUTPUT, 16);
    int top = test_tangle_value(t, CV_STORAGE_ACTIVATION, 16);
    int left = test_tangle_value(t, CV_STORAGE_ACTIVATION, columns);
    int right = test_tangle_value(t, CV_STORAGE_ACTIVATION, columns);
    test_tangle_recipe(t, top, x, x)->microseconds = 5;
    test_tangle_recipe(t, left, top, top)->microseconds = quick;
    test_tangle_recipe(t, right, top, top)->microseconds = slow;
    test_tangle_recipe(t, y, left, right)->microseconds = 5;
}

static int streams_used(test_tangle *tangle) {
    cv_plan *plan = test_tangle_plan(tangle, (cv_plan_options){.streams = 4, .costs = cv_cost_measured});
    int streams = plan->stream_count;
    assert_int_equal(plan->tasks.items[2].stream, 0); // the critical path stays on the caller's
    assert_int_equal(plan->event_count, 2 * (streams - 1));
    cv_plan_destroy(plan);
    return streams;
}

static void a_branch_gets_a_stream_only_if_that_pays(void **state) {
    (void)state;
    test_tangle tangle;
    build_diamond(&tangle, 16, 20, 10);
    assert_int_equal(streams_used(&tangle), 2);
    for (int i = 0; i < 4; i++) tangle.recipes.items[i].launches.items[0].geometry.grid[0] = 1 << 20;
    assert_int_equal(streams_used(&tangle), 1);
    test_tangle_clear(&tangle);

    build_diamond(&tangle, 16, 0.6, 0.5);
    assert_int_equal(streams_used(&tangle), 1);
    test_tangle_clear(&tangle);
}

static void a_level_runs_side_by_side_on_one_stream(void **state) {
    (void)state;
    test_tangle tangle;
    build_diamond(&tangle, 16, 20, 10);
    cv_plan *plan = test_tangle_plan(&tangle, (cv_plan_options){.levels = true, .costs = cv_cost_measured});
    const int order[] = {0, 2, 1, 3};
    assert_int_equal(plan->steps.count, 4);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(plan->steps.items[i].index, order[i]);
        assert_int_equal(plan->tasks.items[i].beside, i == 1);
    }
    cv_plan_destroy(plan);
    test_tangle_clear(&tangle);
}

// A chain of three, of which the second is long, and a long launch that only the last one needs.
static void a_launch_that_can_wait_joins_the_level_that_hides_it(void **state) {
    (void)state;
    test_tangle tangle = {0};
    int x = test_tangle_value(&tangle, CV_STORAGE_INPUT, 16), values[3];
    for (int i = 0; i < 3; i++) {
        values[i] = test_tangle_value(&tangle, CV_STORAGE_ACTIVATION, 16);
        test_tangle_recipe(&tangle, values[i], i == 1 ? values[0] : x, x)->microseconds = i ? 10 - 3 * i : 2;
    }
    test_tangle_recipe(&tangle, test_tangle_value(&tangle, CV_STORAGE_OUTPUT, 16), values[1], values[2]);
    for (int balance = 0; balance < 2; balance++) {
        cv_plan *plan = test_tangle_plan(
            &tangle, (cv_plan_options){.levels = true, .balances_levels = balance, .costs = cv_cost_measured});
        assert_int_equal(plan->tasks.items[2].finished[0], balance);
        assert_int_equal(plan->tasks.items[3].finished[0], 3);
        cv_plan_destroy(plan);
    }
    test_tangle_clear(&tangle);
}

static void a_huge_plan_has_64_bit_offsets(void **state) {
    (void)state;
    test_tangle tangle;
    build_diamond(&tangle, 10000000000 / TEST_TANGLE_ROWS, 20, 10);
    cv_plan *plan = test_tangle_plan(&tangle, (cv_plan_options){.streams = 2, .costs = cv_cost_measured});
    assert_int_equal(plan->stream_count, 2);
    assert_int_equal(plan->arena_bytes, 80000000000 + 256);
    assert_int_equal(llabs(plan->buffers.items[3].offset - plan->buffers.items[4].offset), 40000000000);
    cv_plan_destroy(plan);
    test_tangle_clear(&tangle);
}

static void elementwise_work_is_done_in_place_and_unused_storage_is_free(void **state) {
    (void)state;
    test_tangle tangle = {0};
    int x = test_tangle_value(&tangle, CV_STORAGE_INPUT, 64);
    test_tangle_value(&tangle, CV_STORAGE_ACTIVATION, 1 << 20);
    for (int i = 0; i < 5; i++) {
        int y = test_tangle_value(&tangle, i < 4 ? CV_STORAGE_ACTIVATION : CV_STORAGE_OUTPUT, 64);
        test_tangle_recipe(&tangle, y, x, x)->elementwise = true;
        x = y;
    }
    cv_plan *plan = test_tangle_plan(&tangle, (cv_plan_options){.streams = 1});
    assert_int_equal(plan->arena_bytes, TEST_TANGLE_ROWS * 64 * 4);
    tangle.recipes.items[2].elementwise = false;
    assert_int_equal(cv_plan_check_races(plan), CONVOY_ERROR_INTERNAL);
    cv_plan_destroy(plan);
    test_tangle_clear(&tangle);
}

static bool passes_without_step(cv_plan *plan, int i) {
    cv_step *steps = plan->steps.items, removed = steps[i];
    size_t rest = (size_t)(--plan->steps.count - i) * sizeof *steps;
    memmove(&steps[i], &steps[i + 1], rest);
    bool passes = cv_plan_check_races(plan) == CONVOY_OK;
    memmove(&steps[i + 1], &steps[i], rest);
    steps[i] = removed;
    plan->steps.count++;
    return passes;
}

static void removing_any_wait_fails_the_check(void **state) {
    (void)state;
    int removed = 0;
    for (int seed = 0; seed < 300; seed++) {
        test_tangle tangle;
        test_tangle_grow(&tangle, seed, 30, 2 + seed % 12);
        cv_plan_options options = {.streams = 2 << seed % 3, .costs = seed % 2 ? cv_cost_measured : cv_cost_constant};
        cv_plan *plan = test_tangle_plan(&tangle, options);
        for (int i = 0; i < plan->steps.count; i++) {
            assert_false(passes_without_step(plan, i)); // no launch or record can be spared either
            removed += plan->steps.items[i].kind == CONVOY_STEP_WAIT;
        }
        cv_plan_destroy(plan);

        plan = test_tangle_plan(&tangle, (cv_plan_options){.levels = true});
        for (cv_task *task = plan->tasks.items; task < plan->tasks.items + plan->tasks.count; task++) {
            if (task->beside) continue;
            task->beside = true;
            assert_int_equal(cv_plan_check_races(plan), CONVOY_ERROR_INTERNAL);
            task->beside = false;
        }
        cv_plan_destroy(plan);
        test_tangle_clear(&tangle);
    }
    assert_true(removed > 3000);
}

// Each branch has a temporary. One after the other they may share its memory; side by side they may not.
static void memory_shared_without_order_fails_the_check(void **state) {
    (void)state;
    test_tangle tangle = {0};
    int x = test_tangle_value(&tangle, CV_STORAGE_INPUT, 16), temporaries[2], ends[2];
    for (int i = 0; i < 2; i++) {
        temporaries[i] = test_tangle_value(&tangle, CV_STORAGE_ACTIVATION, 1024);
        ends[i] = test_tangle_value(&tangle, CV_STORAGE_ACTIVATION, 16);
        test_tangle_recipe(&tangle, temporaries[i], x, x);
        test_tangle_recipe(&tangle, ends[i], temporaries[i], x);
    }
    test_tangle_recipe(&tangle, test_tangle_value(&tangle, CV_STORAGE_OUTPUT, 16), ends[0], ends[1]);
    const cv_plan_options schedules[] = {{.streams = 1}, {.streams = 2}, {.levels = true}};
    for (int i = 0; i < CV_COUNT(schedules); i++) {
        cv_plan *plan = test_tangle_plan(&tangle, schedules[i]);
        cv_buffer *first = &plan->buffers.items[temporaries[0]], *second = &plan->buffers.items[temporaries[1]];
        assert_int_equal(first->offset == second->offset, i == 0);
        first->offset = plan->arena_bytes;
        second->offset = first->offset + first->storage.bytes - 1;
        plan->arena_bytes = second->offset + second->storage.bytes;
        assert_int_equal(cv_plan_check_races(plan), i ? CONVOY_ERROR_INTERNAL : CONVOY_OK);
        cv_plan_destroy(plan);
    }
    test_tangle_clear(&tangle);
}

static void writing_what_is_read_early_fails_the_check(void **state) {
    (void)state;
    test_tangle tangle;
    build_diamond(&tangle, 16, 1, 1);
    cv_plan *plan = test_tangle_plan(&tangle, (cv_plan_options){.streams = 1});
    plan->buffers.items[2].storage.kind = CV_STORAGE_CONSTANT;
    assert_int_equal(cv_plan_check_races(plan), CONVOY_ERROR_INTERNAL);
    assert_non_null(strstr(convoy_last_error(), "writes a constant"));
    cv_plan_destroy(plan);
    test_tangle_clear(&tangle);
}

static int64_t largest_live_set(const cv_plan *plan) {
    int64_t live = 0, largest = 0;
    for (const cv_task *task = plan->tasks.items; task < plan->tasks.items + plan->tasks.count; task++) {
        int64_t dying = 0;
        for (int a = task->first_access; a < task->end_access; a++) {
            const cv_buffer *buffer = &plan->buffers.items[plan->accesses.items[a].buffer];
            if (!cv_buffer_is_in_arena(buffer)) continue;
            if (plan->accesses.items[a].previous == CV_NONE) live += buffer->storage.bytes;
            if (buffer->last_access == a) dying += buffer->storage.bytes;
        }
        largest = cv_larger(largest, live);
        live -= dying;
    }
    return largest;
}

static void the_arena_is_near_the_largest_live_set(void **state) {
    (void)state;
    double worst = 0;
    for (int seed = 0; seed < 200; seed++) {
        test_tangle tangle;
        test_tangle_grow(&tangle, seed, 100, 1 + seed % 8);
        cv_plan *plan = test_tangle_plan(&tangle, (cv_plan_options){.streams = 1});
        worst = fmax(worst, (double)plan->arena_bytes / (double)largest_live_set(plan));
        cv_plan_destroy(plan);
        test_tangle_clear(&tangle);
    }
    print_message("the worst arena is %.3f of its live set\n", worst);
    assert_true(worst <= 1.1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_that_share_an_element_overlap),
        cmocka_unit_test(slices_along_any_axis_are_apart),
        cmocka_unit_test(a_branch_gets_a_stream_only_if_that_pays),
        cmocka_unit_test(a_level_runs_side_by_side_on_one_stream),
        cmocka_unit_test(a_launch_that_can_wait_joins_the_level_that_hides_it),
        cmocka_unit_test(a_huge_plan_has_64_bit_offsets),
        cmocka_unit_test(elementwise_work_is_done_in_place_and_unused_storage_is_free),
        cmocka_unit_test(removing_any_wait_fails_the_check),
        cmocka_unit_test(memory_shared_without_order_fails_the_check),
        cmocka_unit_test(writing_what_is_read_early_fails_the_check),
        cmocka_unit_test(the_arena_is_near_the_largest_live_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
