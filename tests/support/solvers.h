// Holds solvers to the reference, on the device that CONVOY_TEST_DEVICE names. A test only builds graphs:
//
//     test_suite *suite = test_suite_create();
//     test_graph *g = test_case_start(suite, "3x3 with %d channels", 24);
//     test_conv(g, test_input(g, CONVOY_FLOAT16, CV_DIMS(1, 24, 7, 7)), 40, cv_window_square(3, 1, 1), 1);
//     test_case_finish(suite, (test_case_options){.layouts = TEST_CHANNELS_LAST | TEST_AWKWARD});
//     test_suite_run(suite);
//
// A case's nodes make one problem: a single node, or a fusion. Each listed configuration runs with NaN in every gap
// between input elements and in its workspaces, must fill its poisoned outputs, and must change no other byte. Matrix
// operands are first rounded to the node's operand type, so that the tolerance can be tight. Every other configuration
// runs with an operand laid over its output, if it allows that.
#pragma once

#include "device/device.h"
#include "support/graphs.h"

// Where the values that are not constants lie.
enum {
    TEST_DENSE = 1,         // row-major, as a graph's inputs and outputs are
    TEST_CHANNELS_LAST = 2, // as the layout pass would have them; those of fewer than four axes are dense
    TEST_IN_CONCAT = 4,     // the same, as aligned parts of something with more channels
    TEST_AWKWARD = 8,       // seeded: any order of axes, gaps, odd offsets, and inputs that run backwards
    TEST_AS_BUILT = 16,     // with the strides, all positive, and the offsets that the test has set
};

// The last makes half as many kernels: general ones for the awkward layout, and specialised ones for the others.
enum { TEST_SPECIALISED = 1, TEST_GENERAL = 2, TEST_EITHER_BUILD = 4 };

typedef struct test_case_options {
    unsigned layouts;   // 0 stands for channels last and awkward
    unsigned builds;    // on a GPU; 0 stands for both
    const char *solver; // only the solvers whose names start with this; null for all
    bool with_vendor;   // the vendor's library is asked too
    bool may_not_apply; // otherwise every layout must have a configuration
    // A seeded sample of at most this many for each solver, layout and build, starting with the one of lowest estimate.
    // 0 stands for all, and CONVOY_TEST_ALL_CONFIGS in the environment makes it so, in both builds.
    int most_configs;
    double tolerance; // of each element, against its size plus the outputs' typical one; 0 goes by the types
    // Changes the random elements of input number `input`, which are dense. May be null.
    void (*fill)(int input, const cv_tensor *tensor, void *data, test_random *random);
} test_case_options;

typedef struct test_suite test_suite;

test_suite *test_suite_create(void);
// A suite that cannot run and only lists its kernels, for a GPU that need not be present.
test_suite *test_suite_create_for(const char *architecture);
const cv_target *test_suite_target(const test_suite *suite);
// A suite that runs on the CPU as if that were `target`, which must use no instructions that it lacks.
test_suite *test_suite_create_on_cpu(const cv_target *target);

test_graph *test_case_start(test_suite *suite, const char *format, ...) CV_PRINTF(2);
void test_case_finish(test_suite *suite, test_case_options options);

// The kernels of all the cases so far, which last as long as the suite.
const cv_kernel_source *test_suite_sources(const test_suite *suite, int *count);
void test_suite_destroy(test_suite *suite);

// Loads all kernels in one batch, runs everything, reports each failure, and destroys the suite.
void test_suite_run(test_suite *suite);

// For changing a node's operand type, or the type of its output, once it is built.
static inline cv_node *test_last_node(test_graph *g) { return &g->graph.nodes.items[g->graph.nodes.count - 1]; }
static inline cv_value *test_value(test_graph *g, int value) { return &g->graph.values.items[value]; }

// Gives the last node an epilogue of max(result + residual, 0), where the residual is a new input of the output's type.
void test_add_epilogue(test_graph *g);
