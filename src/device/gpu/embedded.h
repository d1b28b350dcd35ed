// The GPU kernel templates and their headers, as text. The build writes the table.
#pragma once

#include <stddef.h>

typedef struct cv_embedded_file {
    const char *name; // its path under kernels/, which is also how templates include it
    const char *text;
    size_t size;
} cv_embedded_file;

extern const cv_embedded_file cv_embedded_files[];
extern const int cv_embedded_file_count;
