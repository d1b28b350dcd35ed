#include "device/gpu/hip/rocm.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Atomic(const char *) runtime_file;

void cv_rocm_note_runtime(const void *address) {
    Dl_info owner;
    if (dladdr(address, &owner) && strchr(owner.dli_fname, '/')) runtime_file = owner.dli_fname;
}

bool cv_rocm_find(const char *file, cv_rocm_attempt *attempt, void *user) {
    if (attempt(user, file)) return true;
    char path[PATH_MAX];
    const char *runtime = runtime_file, *roots[] = {getenv("ROCM_PATH"), "/opt/rocm"};
    if (runtime) {
        snprintf(path, sizeof path, "%.*s/%s", (int)(strrchr(runtime, '/') - runtime), runtime, file);
        if (attempt(user, path)) return true;
    }
    for (int i = 0; i < 2; i++) {
        if (!roots[i] || !*roots[i]) continue;
        snprintf(path, sizeof path, "%s/lib/%s", roots[i], file);
        if (attempt(user, path)) return true;
    }
    return false;
}
