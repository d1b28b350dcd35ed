#include "base/cache.h"
#include "support/device.h"

#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ENTRY_BYTES = 50000, ENTRIES = 20, PROCESSES = 16 };

static cv_hash key_of(int entry) { return cv_hash_bytes((cv_hash){0}, &entry, sizeof entry); }

// Gives whether the entry was there, and writes it if not. A hit must be right.
static bool use_entry(int entry) {
    uint8_t content[ENTRY_BYTES];
    for (int i = 0; i < ENTRY_BYTES; i++) content[i] = (uint8_t)(i * 7 + entry);
    size_t size = 0;
    void *found = cv_cache_read("test", key_of(entry), &size);
    bool hit = found != NULL;
    if (hit) {
        assert_int_equal(size, ENTRY_BYTES);
        assert_int_equal(memcmp(found, content, size), 0);
    } else {
        cv_cache_write("test", key_of(entry), content, sizeof content);
    }
    free(found);
    return hit;
}

static int count_hits(void) {
    int hits = 0;
    for (int i = 0; i < ENTRIES; i++) hits += use_entry(i);
    return hits;
}

static glob_t list(const char *folder, const char *pattern) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, pattern);
    glob_t files = {0};
    glob(path, 0, NULL, &files);
    return files;
}

static size_t count_files(const char *folder, const char *pattern) {
    glob_t files = list(folder, pattern);
    size_t count = files.gl_pathc;
    globfree(&files);
    return count;
}

static void cap_files(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ENTRY_BYTES / 2, ENTRY_BYTES / 2}), 0);
}

static void die_while_writing(void *unused) {
    (void)unused;
    cap_files();
    use_entry(ENTRIES);
}

static void use_all_twice(void *unused) {
    (void)unused;
    count_hits();
    assert_int_equal(count_hits(), ENTRIES);
}

static void many_processes_share_it_and_one_dies(void **state) {
    int children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        children[i] = test_start_child(i == 3 ? die_while_writing : use_all_twice, NULL);
    for (int i = 0; i < PROCESSES; i++) assert_int_equal(test_wait_for_child(children[i]) & 0x7f, i == 3 ? SIGXFSZ : 0);
    assert_int_equal(count_files(*state, "draft-*"), 1);
    assert_int_equal(count_hits(), ENTRIES);
    assert_false(use_entry(ENTRIES));
}

static void damaged_entries_are_rebuilt(void **state) {
    assert_int_equal(count_hits(), 0);
    glob_t files = list(*state, "*");
    assert_int_equal(files.gl_pathc, ENTRIES);
    const off_t sizes[] = {0, 7, ENTRY_BYTES, 2L * ENTRY_BYTES};
    for (int i = 0; i < 4; i++) assert_int_equal(truncate(files.gl_pathv[i], sizes[i]), 0);
    FILE *file = fopen(files.gl_pathv[4], "r+");
    assert_non_null(file);
    fseek(file, 1000, SEEK_SET);
    fputs("damage", file);
    fclose(file);
    assert_int_equal(rename(files.gl_pathv[5], files.gl_pathv[6]), 0); // a whole entry under another's name
    globfree(&files);
    assert_int_equal(count_hits(), ENTRIES - 7);
    assert_int_equal(count_hits(), ENTRIES);
    size_t size;
    assert_null(cv_cache_read("other", key_of(0), &size));
}

static void count_warning(void *user, convoy_log_level level, const char *message) {
    *(int *)user += level == CONVOY_LOG_WARNING && strstr(message, "CONVOY_CACHE_DIR");
}

static void run_without_cache(void) {
    int warnings = 0;
    convoy_set_log_handler(count_warning, &warnings, CONVOY_LOG_DEBUG);
    assert_int_equal(count_hits() + count_hits(), 0);
    assert_int_equal(warnings, 1);
    convoy_set_log_handler(NULL, NULL, CONVOY_LOG_WARNING);
}

static void with_a_file_in_the_way(void *folder) {
    assert_int_equal(chdir(folder), 0);
    assert_int_equal(mknod("file", S_IFREG | 0600, 0), 0);
    setenv("CONVOY_CACHE_DIR", "file/cache", 1);
    run_without_cache();
    assert_int_equal(unlink("file"), 0);
}

static void with_no_home(void *unused) {
    (void)unused;
    unsetenv("CONVOY_CACHE_DIR"), unsetenv("XDG_CACHE_HOME"), unsetenv("HOME");
    run_without_cache();
}

static void with_a_full_disk(void *unused) {
    (void)unused;
    signal(SIGXFSZ, SIG_IGN);
    cap_files();
    run_without_cache();
}

static void no_cache_costs_one_warning(void **state) {
    test_in_child(with_a_file_in_the_way, *state);
    test_in_child(with_no_home, NULL);
    test_in_child(with_a_full_disk, NULL);
    assert_int_equal(count_files(*state, "*"), 0);
}

static void with_default_folders(void *folder) {
    unsetenv("CONVOY_CACHE_DIR"), unsetenv("XDG_CACHE_HOME");
    setenv("HOME", folder, 1);
    use_entry(0);
    setenv("XDG_CACHE_HOME", folder, 1);
    use_entry(0);
}

static void it_lives_in_the_xdg_folder(void **state) {
    test_in_child(with_default_folders, *state);
    assert_int_equal(count_files(*state, ".cache/convoy/*"), 1);
    assert_int_equal(count_files(*state, "convoy/*"), 1);
}

static void with_a_small_limit(void *folder) {
    setenv("CONVOY_CACHE_MIB", "1", 1);
    assert_int_equal(chdir(folder), 0);
    assert_int_equal(mknod("notes.txt", S_IFREG | 0600, 0), 0);
    use_entry(0);
    for (int i = 1; i < 3 * ENTRIES; i++) {
        use_entry(i);
        usleep(1000); // file times are coarse
        assert_true(use_entry(0));
    }
    assert_in_range(count_files(folder, "test-*"), ENTRIES / 2, (1 << 20) / ENTRY_BYTES);
    assert_int_equal(count_files(folder, "notes.txt"), 1);
    assert_false(use_entry(1));
}

static void the_least_used_entries_go_and_nothing_else(void **state) { test_in_child(with_a_small_limit, *state); }

int main(void) {
#define CACHE_TEST(name) cmocka_unit_test_setup_teardown(name, test_make_cache, test_remove_cache)
    const struct CMUnitTest tests[] = {CACHE_TEST(many_processes_share_it_and_one_dies),
                                       CACHE_TEST(damaged_entries_are_rebuilt), CACHE_TEST(no_cache_costs_one_warning),
                                       CACHE_TEST(it_lives_in_the_xdg_folder),
                                       CACHE_TEST(the_least_used_entries_go_and_nothing_else)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
