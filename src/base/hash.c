#include "base/hash.h"

#include "base/status.h"

#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

cv_hash cv_hash_bytes(cv_hash hash, const void *bytes, size_t size) {
    XXH128_hash_t content = XXH3_128bits(bytes, size);
    const uint64_t words[] = {hash.low, hash.high, content.low64, content.high64};
    XXH128_hash_t both = XXH3_128bits(words, sizeof words);
    return (cv_hash){both.low64, both.high64};
}

cv_hash cv_hash_string(cv_hash hash, const char *string) { return cv_hash_bytes(hash, string, strlen(string)); }

struct cv_index_slot {
    cv_hash key;
    int value;
    bool used;
};

static struct cv_index_slot *slot_for(const cv_index *index, cv_hash key) {
    for (uint64_t at = key.low;; at++) {
        struct cv_index_slot *slot = &index->slots[at & (uint64_t)(index->capacity - 1)];
        if (!slot->used || cv_hash_equal(slot->key, key)) return slot;
    }
}

int cv_index_find(const cv_index *index, cv_hash key) {
    const struct cv_index_slot *slot = index->capacity ? slot_for(index, key) : NULL;
    return slot && slot->used ? slot->value : -1;
}

convoy_status cv_index_set(cv_index *index, cv_hash key, int value) {
    if (index->count >= index->capacity / 2) {
        cv_index larger = {.count = index->count, .capacity = index->capacity ? index->capacity * 2 : 16};
        larger.slots = calloc((size_t)larger.capacity, sizeof *larger.slots);
        if (!larger.slots) return CV_OUT_OF_MEMORY();
        for (int i = 0; i < index->capacity; i++)
            if (index->slots[i].used) *slot_for(&larger, index->slots[i].key) = index->slots[i];
        free(index->slots);
        *index = larger;
    }
    struct cv_index_slot *slot = slot_for(index, key);
    index->count += !slot->used;
    *slot = (struct cv_index_slot){key, value, true};
    return CONVOY_OK;
}
