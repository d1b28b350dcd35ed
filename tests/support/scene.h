// One solver case in one layout: its memory before a run, and the checks on that memory after it.
#pragma once

#include "solvers/recipe.h"
#include "support/solvers.h"

typedef struct test_scene {
    cv_graph graph;  // its own values and storages, and the case's nodes
    int64_t *starts; // of each storage in the image
    uint8_t *image;  // all storages, with guards around them
    int64_t bytes;
    void *const *expected; // the dense elements of each value
    double tolerance;
} test_scene;

enum { TEST_GUARD_BYTES = 256, TEST_NAN_BYTE = 0xff };

void test_scene_create(test_scene *scene, const cv_graph *graph, void *const *elements, unsigned layout,
                       const cv_target *target, test_random *random);
void test_scene_destroy(test_scene *scene);

int64_t test_scene_offset(const test_scene *scene, int value); // in bytes, of the first element

// Says what is wrong with a copy of the image after a run, or gives null. It changes the copy.
const char *test_scene_check(const test_scene *scene, uint8_t *after);
