#include "base/pages.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void *cv_pages_allocate(size_t bytes, size_t alignment) {
    void *memory;
    if (posix_memalign(&memory, bytes < HUGE_PAGE ? alignment : HUGE_PAGE, bytes)) return NULL;
    if (bytes >= HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}
