// Finds hiprtc, and compiles with it.
#include "base/cache.h"
#include "base/numbers.h"
#include "device/gpu/compiler.h"
#include "device/gpu/hip/api.h"
#include "device/gpu/hip/rocm.h"
#include "device/gpu/library.h"
#include "device/gpu/worker.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define FIXED_OPTIONS "-std=c++17", "-O3", "-fno-strict-aliasing", "-w"

static const cv_symbol symbols[] = {
#define X(name, symbol, parameters) {#symbol, offsetof(cv_hiprtc_functions, name), false},
    CV_HIPRTC_FUNCTIONS(X)
#undef X
};

typedef struct compiler_search {
    cv_compiler *compiler;
    cv_text tried;
} compiler_search;

// hiprtc gives 9.0 as its version in every ROCm, so the file's content stands for the version.
static bool hash_file(const char *path, cv_hash *hash) {
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    char block[1 << 14];
    for (size_t size; (size = fread(block, 1, sizeof block, file));) *hash = cv_hash_bytes(*hash, block, size);
    bool complete = !ferror(file);
    fclose(file);
    return complete;
}

// It is loaded here only to learn which file the loader picks. Nothing of it is called in this process.
static bool try_file(void *user, const char *path) {
    compiler_search *search = user;
    cv_compiler *compiler = search->compiler;
    cv_hiprtc_functions call;
    Dl_info owner;
    if (!cv_library_open(path, symbols, CV_COUNT(symbols), &call, &search->tried)) return false;
    compiler->identity = (cv_hash){0};
    if (dladdr((void *)call.create, &owner) && realpath(owner.dli_fname, compiler->file) &&
        hash_file(compiler->file, &compiler->identity))
        return true;
    cv_text_append(&search->tried, "\n  %s: its file cannot be read", path);
    return false;
}

static bool find(compiler_search *search, int newest_major) {
    const char *named = getenv("CONVOY_HIPRTC");
    if (named && *named) return try_file(search, named);
    for (int major = (int)cv_smaller(newest_major, CV_ROCM_NEWEST); major >= CV_ROCM_OLDEST; major--) {
        char file[32];
        snprintf(file, sizeof file, "libhiprtc.so.%d", major);
        if (cv_rocm_find(file, try_file, search)) return true;
    }
    return false;
}

static convoy_status run_worker(const cv_compiler *compiler, const char *name, const char *text, void **binary,
                                size_t *size) {
    const char *const arguments[] = {"hiprtc", compiler->file, "", compiler->architecture_option, FIXED_OPTIONS, NULL};
    return cv_worker_compile(arguments, name, text, binary, size);
}

static convoy_status compile(const cv_compiler *compiler, const char *name, const char *text, void **binary,
                             size_t *size) {
    convoy_status status = run_worker(compiler, name, text, binary, size);
    if (status != CONVOY_OK) cv_error_prefix("kernel %s did not compile", name);
    return status;
}

// hiprtc cannot be asked what it knows, so it is tried once, and the cache remembers that it worked.
static convoy_status try_architecture(const cv_compiler *compiler, const char *architecture) {
    size_t size;
    void *binary = cv_cache_read("compiler", compiler->identity, &size);
    convoy_status status = CONVOY_OK;
    if (!binary) {
        status = run_worker(compiler, "marker", "#include \"gpu/marker.cu\"\n", &binary, &size);
        if (status == CONVOY_OK) cv_cache_write("compiler", compiler->identity, "works", sizeof "works");
    }
    free(binary);
    if (status != CONVOY_ERROR_DEVICE) return status;
    const cv_amd_machine machine = cv_amd_examine("");
    cv_text cure = {0};
    cv_amd_explain_override(&machine, &cure);
    cv_error_prefix("%s cannot build for %s (%s)", compiler->file, architecture, cure.data ? cure.data : "");
    free(cure.data);
    return CONVOY_ERROR_UNSUPPORTED;
}

convoy_status cv_hiprtc_open(const cv_target *target, int newest_major, cv_compiler *compiler) {
    compiler_search search = {compiler, {0}};
    convoy_status status = CONVOY_OK;
    if (!find(&search, newest_major))
        status = CV_FAIL(CONVOY_ERROR_NO_DEVICE,
                         "no hiprtc, the compiler for %s, was found: install ROCm's HIP runtime, and set ROCM_PATH if "
                         "it is not in /opt/rocm, or CONVOY_HIPRTC to its libhiprtc.so file. Tried:%s",
                         target->architecture, search.tried.data ? search.tried.data : "");
    free(search.tried.data);
    CV_TRY(status);
    compiler->compile = compile;
    snprintf(compiler->architecture_option, sizeof compiler->architecture_option, "--offload-arch=%s",
             target->architecture);
    const char *const options[] = {compiler->architecture_option, FIXED_OPTIONS};
    for (int i = 0; i < CV_COUNT(options); i++) compiler->identity = cv_hash_string(compiler->identity, options[i]);
    return try_architecture(compiler, target->architecture);
}
