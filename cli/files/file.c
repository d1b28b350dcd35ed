#include "files/file.h"

#include "report.h"

#include <errno.h>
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
    snprintf(draft, sizeof draft, "%s.%d.part", path, getpid());
    FILE *file = fopen(draft, "wbx");
    if (file && write_and_close(file, parts, count) && rename(draft, path) == 0) return true;
    failure_set("cannot write %s: %s", path, strerror(errno));
    if (file) unlink(draft);
    return false;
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
    struct stat found;
    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode)) return true;
    return FAIL("cannot create the folder %s: %s", path, strerror(error));
}
