// Whole files, read and written.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct byte_span {
    const unsigned char *data;
    size_t size;
} byte_span;

static inline bool span_starts_with(byte_span span, const char *prefix) {
    return span.size >= strlen(prefix) && memcmp(span.data, prefix, strlen(prefix)) == 0;
}

// Reads a file or a pipe to its end. Release the bytes with file_release, whether or not it fails.
bool file_read(const char *path, byte_span *contents);
void file_release(byte_span contents);

// Writes the parts one after another. The file appears whole or not at all.
bool file_write(const char *path, const byte_span *parts, int count);

// Gives "FOLDER/NAME", to be freed.
char *path_join(const char *folder, const char *name);
bool path_is_folder(const char *path);
bool paths_name_one_file(const char *first, const char *second);

// Creates a folder, and any above it that are missing.
bool folder_create(const char *path);
