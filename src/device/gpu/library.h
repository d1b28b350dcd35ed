// Vendor libraries, opened at run time.
#pragma once

#include "base/text.h"

// Where one function's address goes in a table of them.
typedef struct cv_symbol {
    const char *name;
    size_t offset;
    bool optional;
} cv_symbol;

// Opens a library for good and fills `table`. On failure it appends a line to `tried` that says what went wrong.
bool cv_library_open(const char *path, const cv_symbol *symbols, int count, void *table, cv_text *tried);
// Whether the process has a library of that name already.
bool cv_library_is_loaded(const char *name);
