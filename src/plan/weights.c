#include "plan/weights.h"

#include "base/numbers.h"
#include "base/parallel.h"
#include "graph/constant.h"
#include "plan/plan.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// Larger blocks mean fewer allocations and copies, and more host memory while they are staged.
enum { BLOCK_BYTES = 32 << 20 };

typedef struct cv_weight_block {
    char *memory;
    int holders;
    struct cv_weight_block *next;
} block;

typedef struct entry {
    cv_hash key;
    block *block;
    int64_t offset;
} entry;

struct cv_weights {
    cv_device *device;
    convoy_stream stream;
    pthread_mutex_t lock;
    block *blocks;
    CV_LIST(entry) entries;
    cv_index index; // of the first `index.count` entries
    // The hashes of the latest graph's constants, by value; all zeros where one is not yet known.
    uint64_t graph_serial;
    CV_LIST(cv_hash) contents;
};

convoy_status cv_weights_create(cv_device *device, cv_weights **weights) {
    *weights = NULL;
    convoy_stream stream;
    CV_TRY(cv_stream_acquire(device, &stream));
    *weights = malloc(sizeof **weights);
    if (!*weights) {
        cv_stream_release(stream);
        return CV_OUT_OF_MEMORY();
    }
    **weights = (cv_weights){.device = device, .stream = stream, .lock = PTHREAD_MUTEX_INITIALIZER};
    return CONVOY_OK;
}

static void forget_entries_from(cv_weights *weights, int first) {
    weights->entries.count = first;
    free(weights->index.slots);
    weights->index = (cv_index){0};
}

void cv_weights_trim(cv_weights *weights) {
    pthread_mutex_lock(&weights->lock);
    int kept = 0;
    for (int i = 0; i < weights->entries.count; i++)
        if (weights->entries.items[i].block->holders) weights->entries.items[kept++] = weights->entries.items[i];
    if (kept < weights->entries.count) forget_entries_from(weights, kept);
    for (block **link = &weights->blocks; *link;) {
        block *next = *link;
        if (next->holders) {
            link = &next->next;
            continue;
        }
        *link = next->next;
        convoy_memory_free(weights->stream.device, next->memory);
        free(next);
    }
    pthread_mutex_unlock(&weights->lock);
}

void cv_weights_destroy(cv_weights *weights) {
    if (!weights) return;
    cv_weights_trim(weights);
    cv_stream_release(weights->stream);
    pthread_mutex_destroy(&weights->lock);
    free(weights->entries.items);
    free(weights->index.slots);
    free(weights->contents.items);
    free(weights);
}

static void copy_constant(const cv_value *const *sources, const int64_t *numbers, void *packed) {
    (void)numbers;
    int64_t bytes = cv_tensor_bytes(&sources[0]->tensor);
    if (bytes) memcpy(packed, sources[0]->constant, (size_t)bytes);
}

cv_packing cv_packing_of_constant(const cv_graph *graph, int value) {
    return (cv_packing){.fill = copy_constant,
                        .bytes = cv_tensor_bytes(&graph->values.items[value].tensor),
                        .source_count = 1,
                        .sources = {value}};
}

static convoy_status prepare(cv_weights *weights, const cv_graph *graph) {
    if (weights->graph_serial != graph->serial || !graph->serial) weights->contents.count = 0;
    weights->graph_serial = graph->serial;
    while (weights->contents.count < graph->values.count) CV_TRY(CV_APPEND(&weights->contents, (cv_hash){0}));
    for (int i = weights->index.count; i < weights->entries.count; i++)
        CV_TRY(cv_index_set(&weights->index, weights->entries.items[i].key, i));
    return CONVOY_OK;
}

static cv_hash content_of(cv_weights *weights, const cv_graph *graph, int number) {
    if (number == CV_NONE) return (cv_hash){0};
    cv_hash *content = &weights->contents.items[number];
    if (cv_hash_equal(*content, (cv_hash){0})) *content = cv_constant_hash(&graph->values.items[number]);
    return *content;
}

static cv_hash key_of(cv_weights *weights, const cv_graph *graph, const cv_packing *packing) {
    cv_hash key = {(uintptr_t)packing->fill, (uint64_t)packing->bytes};
    key = cv_hash_bytes(key, packing->numbers, sizeof packing->numbers);
    for (int i = 0; i < packing->source_count; i++) {
        cv_hash content = content_of(weights, graph, packing->sources[i]);
        key = cv_hash_bytes(key, &content, sizeof content);
    }
    return key;
}

typedef struct missing {
    const cv_packing *packing;
    int64_t offset, bytes;
} missing;

// The packings that go into the next block. Their entries are the last ones, and have no block yet.
typedef struct batch {
    const cv_graph *graph;
    CV_LIST(missing) packings;
    int64_t bytes;
    char *host;
    atomic_bool lacked_memory;
} batch;

static void pack(void *user, int64_t task, int slot) {
    (void)slot;
    batch *pending = user;
    const missing *next = &pending->packings.items[task];
    const cv_value *sources[CV_PACKING_SOURCES] = {0};
    cv_value expanded[CV_PACKING_SOURCES] = {0};
    for (int i = 0; i < next->packing->source_count; i++) {
        if (next->packing->sources[i] == CV_NONE) continue;
        sources[i] = &pending->graph->values.items[next->packing->sources[i]];
        if (!sources[i]->scaling) continue;
        if (cv_constant_expand(sources[i], &expanded[i]) != CONVOY_OK) pending->lacked_memory = true;
        sources[i] = &expanded[i];
    }
    memset(pending->host + next->offset, 0, (size_t)next->bytes);
    if (!pending->lacked_memory) next->packing->fill(sources, next->packing->numbers, pending->host + next->offset);
    for (int i = 0; i < CV_PACKING_SOURCES; i++) free((void *)expanded[i].constant);
}

static convoy_status fill_block(const cv_weights *weights, batch *pending, char *memory) {
    bool is_staged = cv_device_target(weights->device)->is_gpu;
    CV_TRY(convoy_stream_synchronize(weights->stream)); // the memory's last user may be queued on it
    pending->host = is_staged ? aligned_alloc(CV_BUFFER_ALIGNMENT, (size_t)pending->bytes) : memory;
    if (!pending->host) return CV_OUT_OF_MEMORY();
    cv_parallel_for(pending->packings.count, cv_parallel_threads(), pack, pending);
    convoy_status status = pending->lacked_memory ? CV_OUT_OF_MEMORY() : CONVOY_OK;
    if (!is_staged) return status;
    if (status == CONVOY_OK)
        status = convoy_memory_copy(weights->stream, memory, pending->host, (size_t)pending->bytes);
    if (status == CONVOY_OK) status = convoy_stream_synchronize(weights->stream);
    free(pending->host);
    return status;
}

static convoy_status upload(cv_weights *weights, batch *pending) {
    if (!pending->packings.count) return CONVOY_OK;
    block *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return CV_OUT_OF_MEMORY();
    void *memory = NULL;
    convoy_status status = convoy_memory_allocate(weights->stream, (size_t)pending->bytes, &memory);
    *fresh = (block){.memory = memory, .next = weights->blocks};
    weights->blocks = fresh;
    CV_TRY(status);
    CV_TRY(fill_block(weights, pending, memory));
    for (; pending->packings.count; pending->packings.count--)
        weights->entries.items[weights->entries.count - pending->packings.count].block = fresh;
    pending->bytes = 0;
    return CONVOY_OK;
}

static convoy_status add_if_missing(cv_weights *weights, batch *pending, const cv_packing *packing) {
    cv_hash key = key_of(weights, pending->graph, packing);
    if (cv_index_find(&weights->index, key) >= 0) return CONVOY_OK;
    int64_t bytes = cv_round_up(cv_larger(packing->bytes, 1), CV_BUFFER_ALIGNMENT);
    if (pending->bytes + bytes > BLOCK_BYTES) CV_TRY(upload(weights, pending));
    CV_TRY(CV_APPEND(&weights->entries, (entry){.key = key, .offset = pending->bytes}));
    CV_TRY(CV_APPEND(&pending->packings, (missing){packing, pending->bytes, bytes}));
    pending->bytes += bytes;
    return cv_index_set(&weights->index, key, weights->entries.count - 1);
}

static convoy_status add_missing(cv_weights *weights, const cv_graph *graph, const cv_weight *wanted, int count) {
    batch pending = {.graph = graph};
    convoy_status status = prepare(weights, graph);
    for (int i = 0; i < count && status == CONVOY_OK; i++)
        status = add_if_missing(weights, &pending, &wanted[i].packing);
    if (status == CONVOY_OK) status = upload(weights, &pending);
    free(pending.packings.items);
    int made = weights->entries.count;
    while (made && !weights->entries.items[made - 1].block) made--;
    if (status != CONVOY_OK) forget_entries_from(weights, made);
    return status;
}

convoy_status cv_weights_hold(cv_weights *weights, const cv_graph *graph, cv_weight *wanted, int count) {
    pthread_mutex_lock(&weights->lock);
    convoy_status status = add_missing(weights, graph, wanted, count);
    for (int i = 0; i < count && status == CONVOY_OK; i++) {
        const entry *found =
            &weights->entries.items[cv_index_find(&weights->index, key_of(weights, graph, &wanted[i].packing))];
        wanted[i].address = found->block->memory + found->offset;
        wanted[i].block = found->block;
        found->block->holders++;
    }
    pthread_mutex_unlock(&weights->lock);
    return status;
}

void cv_weights_release(cv_weights *weights, cv_weight *held, int count) {
    pthread_mutex_lock(&weights->lock);
    for (int i = 0; i < count; i++) {
        if (held[i].block) held[i].block->holders--;
        held[i].block = NULL;
    }
    pthread_mutex_unlock(&weights->lock);
}
