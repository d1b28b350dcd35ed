#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A library stays loaded, because queued work may still need it.
const sim_kernel *sim_load(const sim_image *image) {
    char path[] = SIM_SCRATCH "/module-XXXXXX";
    if (memcmp(image->magic, SIM_MAGIC, sizeof image->magic) != 0) return NULL;
    int file = mkstemp(path);
    if (file < 0) return NULL;
    bool written = write(file, image->library, image->bytes) == (ssize_t)image->bytes;
    close(file);
    void *library = written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(path);
    const sim_kernel *kernel = library ? dlsym(library, "sim_entry") : NULL;
    if (kernel)
        *kernel->machine = &sim_the_machine;
    else
        fprintf(stderr, "simulated GPU: %s\n", written ? dlerror() : "cannot write a module");
    return kernel;
}
