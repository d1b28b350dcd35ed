#include "device/gpu/library.h"

#include <dlfcn.h>
#include <string.h>

bool cv_library_open(const char *path, const cv_symbol *symbols, int count, void *table, cv_text *tried) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        const char *why = dlerror();
        if (strstr(why, path))
            cv_text_append(tried, "\n  %s", why);
        else
            cv_text_append(tried, "\n  %s: %s", path, why);
        return false;
    }
    for (int i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !symbols[i].optional) {
            cv_text_append(tried, "\n  %s: too old, since it has no %s", path, symbols[i].name);
            dlclose(library);
            return false;
        }
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return true;
}

bool cv_library_is_loaded(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (library) dlclose(library);
    return library;
}
