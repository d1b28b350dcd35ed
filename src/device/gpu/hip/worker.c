// The program and all that passes to and from it are files in memory. So nothing needs installing or cleaning up, and
// no pipe can block or raise a signal.
#include "device/gpu/hip/worker.h"

#include "device/gpu/embedded.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U // Linux 6.3 can be set to need it, and older ones refuse it
#endif

extern const cv_embedded_file cv_worker_files[];

enum { PROGRAM, INPUT, OUTPUT, LOG, FILES };

static convoy_status system_failure(const char *doing, int error) {
    return CV_FAIL(error == ENOMEM ? CONVOY_ERROR_OUT_OF_MEMORY : CONVOY_ERROR_IO,
                   "cannot %s for the compiler's process: %s", doing, strerror(error));
}

// Its number is above those that the worker is given, even if this process has closed its standard streams.
static convoy_status make_file(unsigned flags, int *file) {
    int made = memfd_create("convoy-hiprtc", MFD_CLOEXEC | flags);
    if (made < 0 && errno == EINVAL) made = memfd_create("convoy-hiprtc", MFD_CLOEXEC);
    if (made < 0) return system_failure("make a file in memory", errno);
    *file = fcntl(made, F_DUPFD_CLOEXEC, CV_WORKER_OUTPUT + 1);
    int error = errno;
    close(made);
    return *file < 0 ? system_failure("make a file in memory", error) : CONVOY_OK;
}

static convoy_status append(int file, const void *bytes, size_t size) {
    errno = ENOSPC; // what a short write means
    return write(file, bytes, size) == (ssize_t)size ? CONVOY_OK : system_failure("write a file in memory", errno);
}

static convoy_status append_string(int file, const char *string) { return append(file, string, strlen(string) + 1); }

static convoy_status prepare(int files[FILES], const char *text) {
    for (int i = 0; i < FILES; i++) CV_TRY(make_file(i == PROGRAM ? MFD_EXEC : 0, &files[i]));
    CV_TRY(append(files[PROGRAM], cv_worker_files->text, cv_worker_files->size));
    CV_TRY(append_string(files[INPUT], text));
    for (int i = 0; i < cv_embedded_file_count; i++) {
        CV_TRY(append_string(files[INPUT], cv_embedded_files[i].name));
        CV_TRY(append_string(files[INPUT], cv_embedded_files[i].text));
    }
    return CONVOY_OK;
}

// `*ending` is left alone if the application collects its children itself, or ignores them.
static convoy_status run(const int files[FILES], const char *const *arguments, int *ending) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", files[PROGRAM]);
    const int given[] = {files[INPUT], files[LOG], files[LOG], [CV_WORKER_OUTPUT] = files[OUTPUT]};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = 0;
    for (int i = 0; i <= CV_WORKER_OUTPUT && !error; i++)
        error = posix_spawn_file_actions_adddup2(&actions, given[i], i);
    // The pool's threads block signals, and the application may ignore some, but the compiler waits for its children.
    sigset_t none, children;
    sigemptyset(&none), sigemptyset(&children), sigaddset(&children, SIGCHLD);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &children);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t worker;
    if (!error) error = posix_spawn(&worker, path, &actions, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error) return system_failure("run a program from /proc/self/fd", error);
    while (waitpid(worker, ending, 0) < 0 && errno == EINTR) continue;
    return CONVOY_OK;
}

// Gives the content with a zero after it.
static convoy_status read_file(int file, char **bytes, size_t *size) {
    struct stat about;
    if (fstat(file, &about) != 0) return system_failure("measure a file in memory", errno);
    *size = (size_t)about.st_size;
    *bytes = calloc(*size + 1, 1);
    if (!*bytes) return CV_OUT_OF_MEMORY();
    return pread(file, *bytes, *size, 0) == about.st_size ? CONVOY_OK : system_failure("read a file in memory", errno);
}

static convoy_status report(int log_file, int ending) {
    char *log = NULL;
    size_t size;
    convoy_status status = read_file(log_file, &log, &size);
    if (status == CONVOY_OK && WIFSIGNALED(ending))
        status = CV_FAIL(CONVOY_ERROR_DEVICE, "hiprtc crashed (%s)\n%s", strsignal(WTERMSIG(ending)), log);
    else if (status == CONVOY_OK)
        status = CV_FAIL(CONVOY_ERROR_DEVICE, "hiprtc failed\n%s", log);
    free(log);
    return status;
}

static convoy_status compile(int files[FILES], const char *const *arguments, const char *text, char **binary,
                             size_t *size) {
    int ending = 0;
    size_t written, stated = 0;
    CV_TRY(prepare(files, text));
    CV_TRY(run(files, arguments, &ending));
    CV_TRY(read_file(files[OUTPUT], binary, &written));
    if (written > sizeof stated) memcpy(&stated, *binary + written - sizeof stated, sizeof stated);
    *size = stated;
    return stated && stated + sizeof stated == written ? CONVOY_OK : report(files[LOG], ending);
}

convoy_status cv_worker_compile(const char *const *arguments, const char *text, void **binary, size_t *size) {
    int files[FILES] = {-1, -1, -1, -1};
    char *output = NULL;
    convoy_status status = compile(files, arguments, text, &output, size);
    for (int i = 0; i < FILES; i++)
        if (files[i] >= 0) close(files[i]);
    if (status == CONVOY_OK)
        *binary = output;
    else
        free(output);
    return status;
}
