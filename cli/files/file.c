#include "files/file.h"

#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_read(const char *path, byte_span *contents) {
    *contents = (byte_span){0};
    FILE *file = fopen(path, "rb");
    if (!file) return FAIL("%s: %s", path, strerror(errno));
    for (size_t capacity = 1 << 16; !feof(file) && !ferror(file); capacity *= 2) {
        unsigned char *grown = realloc((void *)contents->data, capacity);
        if (!grown) break;
        contents->data = grown;
        contents->size += fread(grown + contents->size, 1, capacity - contents->size, file);
    }
    bool whole = feof(file) || FAIL("%s: %s", path, strerror(errno));
    fclose(file);
    return whole;
}

void file_release(byte_span contents) { free((void *)contents.data); }

static bool write_and_close(FILE *file, const byte_span *parts, int count) {
    for (int i = 0; i < count; i++) fwrite(parts[i].data, 1, parts[i].size, file);
    bool written = fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
    return fclose(file) == 0 && written;
}

bool file_write(const char *path, const byte_span *parts, int count) {
    char draft[PATH_MAX + 32];
    uint64_t tag; // not the process id, which in a container is that of the process that left the last draft behind
    if (getentropy(&tag, sizeof tag) != 0) return FAIL("cannot write %s: %s", path, strerror(errno));
    snprintf(draft, sizeof draft, "%s.%" PRIx64 ".part", path, tag);
    FILE *file = fopen(draft, "wbx");
    if (file && write_and_close(file, parts, count) && rename(draft, path) == 0) return true;
    failure_set("cannot write %s: %s", path, strerror(errno));
    if (file) unlink(draft);
    return false;
}

char *path_join(const char *folder, const char *name) {
    size_t length = strlen(folder), size = length + strlen(name) + 2;
    char *path = allocate(size, 1);
    snprintf(path, size, "%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/", name);
    return path;
}

bool path_is_folder(const char *path) {
    struct stat found;
    return stat(path, &found) == 0 && S_ISDIR(found.st_mode);
}

bool paths_name_one_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool folder_create(const char *path) {
    size_t length = strlen(path);
    char *partial = allocate(length + 1, 1);
    int error = ENOENT;
    for (size_t i = 0; i < length; i++) {
        partial[i] = path[i];
        if (path[i + 1] == '/' || !path[i + 1]) error = mkdir(partial, 0777) ? errno : 0;
    }
    free(partial);
    return path_is_folder(path) || FAIL("cannot create the folder %s: %s", path, strerror(error));
}
