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

bool text_check(byte_span text) {
    return !memchr(text.data, 0, text.size) || FAIL("it is not UTF-8 text; save it as UTF-8");
}

static bool write_and_close(FILE *file, const byte_span *parts, int count, bool is_durable) {
    for (int i = 0; i < count; i++) fwrite(parts[i].data, 1, parts[i].size, file);
    bool written = fflush(file) == 0 && !ferror(file) && (!is_durable || fsync(fileno(file)) == 0);
    return fclose(file) == 0 && written;
}

// Some users may not give a file away, and some file systems have no permissions. Neither is a reason to fail.
static void imitate(FILE *file, const char *pattern, bool replaces_it) {
    struct stat found;
    if (stat(pattern, &found) != 0 || !S_ISREG(found.st_mode)) return;
    if (replaces_it && fchown(fileno(file), found.st_uid, found.st_gid) != 0) errno = 0;
    fchmod(fileno(file), found.st_mode & ACCESSPERMS);
}

static bool publish(const char *path, const byte_span *parts, int count, const char *pattern, bool is_durable) {
    struct stat found;
    if (stat(path, &found) == 0 && !S_ISREG(found.st_mode)) { // a pipe or a device is written to, and not replaced
        FILE *file = fopen(path, "wb");
        return (file && write_and_close(file, parts, count, false)) ||
               FAIL("cannot write %s: %s", path, strerror(errno));
    }
    char draft[PATH_MAX + 32];
    uint64_t tag; // not the process id, which in a container is that of the process that left the last draft behind
    if (getentropy(&tag, sizeof tag) != 0) return FAIL("cannot write %s: %s", path, strerror(errno));
    snprintf(draft, sizeof draft, "%s.%" PRIx64 ".part", path, tag);
    FILE *file = fopen(draft, "wbx");
    if (file && pattern) imitate(file, pattern, strcmp(path, pattern) == 0);
    if (file && write_and_close(file, parts, count, is_durable) && rename(draft, path) == 0) return true;
    failure_set("cannot write %s: %s", path, strerror(errno));
    if (file) unlink(draft);
    return false;
}

bool file_write(const char *path, const byte_span *parts, int count) { return publish(path, parts, count, NULL, true); }

bool file_write_like(const char *path, byte_span contents, const char *pattern, bool is_durable) {
    return publish(path, &contents, 1, pattern, is_durable);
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
