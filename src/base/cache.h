// The disposable disk cache. A missing or damaged entry is a miss, and a failed write is dropped.
#pragma once

#include "base/hash.h"

// Gives the entry's bytes, to be freed, or null. `kind` is a word such as "kernel" that goes into the file's name.
void *cv_cache_read(const char *kind, cv_hash key, size_t *size);
void cv_cache_write(const char *kind, cv_hash key, const void *bytes, size_t size);
// For work whose only result is in the cache.
convoy_status cv_cache_require_writable(void);
