// The disk cache's reader, and what the tuner makes of an entry. An input damages one entry of a tuned model, and may
// mend its checksum. Whatever the entry then says, the model must give the right result.
#include "base/hash.h"
#include "support/branches.h"
#include "support/device.h"
#include "support/graphs.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

enum { SIDE = 4, MOST_BYTES = 1024 };

// An input starts with these. The rest is XORed into the entry's content, and then into its checksum.
typedef struct damage {
    uint8_t entry, mends;
    int8_t growth;
} damage;

typedef struct tensors {
    float x[TEST_BRANCHES_CHANNELS * SIDE * SIDE];
    float features[TEST_BRANCHES_FEATURES * SIDE * SIDE], mean[TEST_BRANCHES_FEATURES];
} tensors;

static void *folder;
static glob_t entries;
static convoy_model *model;
static tensors expected;

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void run(tensors *t) {
    convoy_shape shape = test_branches_shape(1, SIDE, SIDE);
    convoy_plan *plan;
    convoy_context *context;
    assert_ok(convoy_plan_create(model, &shape, &plan));
    assert_ok(convoy_context_create(plan, &context));
    assert_ok(convoy_context_run(context, (const void *[]){expected.x}, (void *[]){t->features, t->mean}));
    convoy_context_destroy(context);
    convoy_plan_destroy(plan);
}

static void remove_cache(void) { test_remove_cache(&folder); }

int LLVMFuzzerInitialize(int *argc, char ***argv) { // NOLINT(readability-non-const-parameter): libFuzzer's prototype
    (void)argc, (void)argv;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    assert_int_equal(test_make_cache(&folder), 0);
    assert_int_equal(atexit(remove_cache), 0);
    const convoy_model_options options = {.device = {CONVOY_DEVICE_CPU}, .tune = CONVOY_TUNE_FULL};
    assert_ok(test_branches_load(1, 1, &options, &model));
    test_fill_random(&(test_random){1}, expected.x, CONVOY_FLOAT32, sizeof expected.x / sizeof(float), 1);
    run(&expected);
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", (const char *)folder);
    assert_int_equal(glob(pattern, 0, NULL, &entries), 0);
    return 0;
}

static void write_file(const char *path, const uint8_t *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void mend(const char *path, uint8_t *bytes, size_t size) {
    cv_hash key;
    // NOLINTNEXTLINE(cert-err34-c): 16 digits cannot overflow
    assert_int_equal(sscanf(strrchr(path, '-'), "-%16" SCNx64 "%16" SCNx64, &key.high, &key.low), 2);
    const cv_hash checksum = cv_hash_bytes(key, bytes + sizeof key, size - sizeof key);
    memcpy(bytes, &checksum, sizeof checksum);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    damage d;
    if (size < sizeof d) return 0;
    memcpy(&d, data, sizeof d);
    const char *path = entries.gl_pathv[d.entry % entries.gl_pathc];
    uint8_t whole[MOST_BYTES + INT8_MAX] = {0}, damaged[sizeof whole];
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t whole_size = fread(whole, 1, MOST_BYTES, file);
    fclose(file);

    size_t damaged_size = (int)whole_size + d.growth > 0 ? (size_t)((int)whole_size + d.growth) : 0;
    memcpy(damaged, whole, sizeof whole);
    for (size_t i = 0; i < size - sizeof d && i < damaged_size; i++)
        damaged[(sizeof(cv_hash) + i) % damaged_size] ^= data[sizeof d + i];
    if (d.mends && damaged_size >= sizeof(cv_hash)) mend(path, damaged, damaged_size);
    write_file(path, damaged, damaged_size);

    tensors got;
    run(&got);
    int64_t count = sizeof got.features / sizeof(float);
    assert_true(test_relative_error(got.features, expected.features, CONVOY_FLOAT32, count) < 1e-4);
    write_file(path, whole, whole_size);
    return 0;
}
