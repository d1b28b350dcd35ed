#pragma once

#include <stddef.h>

// Memory to free(), or null. A large block asks for huge pages, which spare its first use most page faults, and later
// ones most address translations. The alignment is a power of two from 8 bytes to a huge page.
void *cv_pages_allocate(size_t bytes, size_t alignment);
