// Compiles one kernel with hiprtc, in a process of its own, because hiprtc serves one thread at a time and can crash.
// The library carries this program within it; see hip/worker.h for how it is called.
#include "device/gpu/hip/api.h"
#include "device/gpu/hip/worker.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LIBRARY = 1, NAME, OPTIONS, MOST_HEADERS = 1024 };

static cv_hiprtc_functions call;

static void require(bool worked, const char *trouble) {
    if (worked) return;
    fprintf(stderr, "%s\n", trouble);
    _exit(EXIT_FAILURE);
}

static void load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) require(false, dlerror());
#define X(name, symbol, parameters) require((*(void **)&call.name = dlsym(library, #symbol)), "there is no " #symbol);
    CV_HIPRTC_FUNCTIONS(X)
#undef X
}

static cv_gpu_program read_program(const char *name) {
    struct stat about;
    require(fstat(STDIN_FILENO, &about) == 0, "the source cannot be measured");
    const char *source = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, STDIN_FILENO, 0);
    require(source != MAP_FAILED, "the source cannot be read");
    static const char *names[MOST_HEADERS], *texts[MOST_HEADERS];
    int count = 0;
    for (const char *at = strchr(source, 0) + 1; at < source + about.st_size; count++) {
        require(count < MOST_HEADERS, "there are too many headers");
        names[count] = at, texts[count] = strchr(at, 0) + 1, at = strchr(texts[count], 0) + 1;
    }
    cv_gpu_program program;
    require(call.create(&program, source, name, count, texts, names) == CV_GPU_SUCCESS, "hiprtc refused the source");
    return program;
}

static void print_log(cv_gpu_program program) {
    size_t size = 0;
    call.log_size(program, &size);
    char *log = calloc(size + 1, 1);
    if (log && size && call.log(program, log) == CV_GPU_SUCCESS) fputs(log, stderr);
    free(log);
}

static void write_binary(cv_gpu_program program) {
    size_t size = 0;
    require(call.binary_size(program, &size) == CV_GPU_SUCCESS && size, "hiprtc made no code");
    char *binary = malloc(size);
    require(binary && call.binary(program, binary) == CV_GPU_SUCCESS, "hiprtc did not give its code");
    FILE *out = fdopen(CV_WORKER_OUTPUT, "w");
    require(out && fwrite(binary, size, 1, out) == 1 && fwrite(&size, sizeof size, 1, out) == 1 && fclose(out) == 0,
            "the code cannot be written");
    free(binary);
}

int main(int argc, char **argv) {
    require(argc > OPTIONS, "usage: worker LIBRARY NAME OPTION...");
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); // a crash is reported, and leaves no file in the user's folder
    load(argv[LIBRARY]);
    cv_gpu_program program = read_program(argv[NAME]);
    bool compiled = call.compile(program, argc - OPTIONS, (const char **)argv + OPTIONS) == CV_GPU_SUCCESS;
    if (compiled)
        write_binary(program);
    else
        print_log(program);
    call.destroy(&program);
    _exit(compiled ? EXIT_SUCCESS : EXIT_FAILURE); // spares the compiler's destructors
}
