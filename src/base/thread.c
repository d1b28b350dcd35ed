#include "base/thread.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

bool cv_thread_start(const char *name, void *(*body)(void *), void *argument) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    // A fault must still reach the application's crash handler.
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) {
        // The starter may be pinned to one CPU, and the new thread should not be.
        cpu_set_t allowed;
        if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0)
            pthread_setaffinity_np(thread, sizeof allowed, &allowed);
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static int brief_threads;

static void before_fork(void) {
    pthread_mutex_lock(&lock);
    while (brief_threads) pthread_cond_wait(&ended, &lock);
}

static void after_fork(void) { pthread_mutex_unlock(&lock); }

// Handlers that are set later run earlier, so this one waits before the devices' take their locks.
static void watch_forks(void) { pthread_atfork(before_fork, after_fork, after_fork); }

static void count_brief_threads(int change) {
    pthread_mutex_lock(&lock);
    brief_threads += change;
    pthread_cond_broadcast(&ended);
    pthread_mutex_unlock(&lock);
}

typedef struct brief_work {
    void *(*body)(void *);
    void *argument;
} brief_work;

static void *run_brief(void *argument) {
    brief_work work = *(brief_work *)argument;
    free(argument);
    work.body(work.argument);
    count_brief_threads(-1);
    return NULL;
}

bool cv_thread_start_brief(const char *name, void *(*body)(void *), void *argument) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    brief_work *work = malloc(sizeof *work);
    if (!work) return false;
    *work = (brief_work){body, argument};
    count_brief_threads(1);
    if (cv_thread_start(name, run_brief, work)) return true;
    count_brief_threads(-1);
    free(work);
    return false;
}
