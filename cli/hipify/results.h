// Where a translation goes. Each file appears whole or not at all, with its source's permissions.
#pragma once

#include "files/file.h"

// Keeps the original as PATH.prehip, or PATH.prehip.2 and so on if that holds something else.
bool result_replace(const char *path, byte_span original, byte_span translated);

// Creates any folders that are missing.
bool result_write(const char *path, const char *source_path, byte_span translated);
