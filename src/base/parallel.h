// The process's thread pool. It takes jobs from several threads at once and works in a forked child.
#pragma once

#include <convoy/base.h>

// How many threads this process may keep busy, by its affinity mask and its cgroup's quota.
int cv_parallel_threads(void);

// `slot` is below the job's thread limit, and no two tasks of one job hold the same slot at once.
typedef void cv_parallel_task(void *user, int64_t task, int slot);

// Runs tasks 0 to count - 1 on the caller and up to `threads` - 1 others, and returns when all are done.
void cv_parallel_for(int64_t count, int threads, cv_parallel_task *task, void *user);
