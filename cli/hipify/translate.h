// Translates the text of one source file.
#pragma once

#include "hipify/rules.h"

// Start from all zeros but for the first two, use it for any number of files, and then free(text).
typedef struct translation {
    rule_set *rules; // whose uses are counted
    bool warns;
    unsigned char *text;
    size_t size, capacity;
    size_t changes, warnings; // in the last file
} translation;

// `path` is for warnings, for the kind of file, and for finding the project's own headers beside it.
void translate(translation *self, const char *path, byte_span source);
