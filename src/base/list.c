#include "base/list.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

convoy_status cv_list_grow(void *items_address, int *capacity, size_t item_bytes) {
    if (*capacity > INT_MAX / 2) return CV_OUT_OF_MEMORY();
    int larger = *capacity ? *capacity * 2 : 2;
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = reallocarray(items, (size_t)larger, item_bytes);
    if (!items) return CV_OUT_OF_MEMORY();
    memcpy(items_address, &items, sizeof items);
    *capacity = larger;
    return CONVOY_OK;
}
