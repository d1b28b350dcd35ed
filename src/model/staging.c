#include "model/staging.h"

#include "base/numbers.h"
#include "base/parallel.h"

#include <string.h>

enum {
    PIECE_BYTES = 256 << 10, // smaller pieces would not repay the waking of a thread
    ROUND_BYTES = 4 << 20,   // smaller rounds start the bus sooner, and cost more calls of the driver
    MOST_THREADS = 8,        // which already outrun the bus
};

typedef struct copy {
    char *to;
    const char *from;
    size_t bytes;
} copy;

static void copy_piece(void *user, int64_t piece, int slot) {
    (void)slot;
    const copy *c = user;
    int64_t first = piece * PIECE_BYTES;
    memcpy(c->to + first, c->from + first, (size_t)cv_smaller(PIECE_BYTES, (int64_t)c->bytes - first));
}

void cv_staging_copy(void *to, const void *from, size_t bytes, int threads) {
    int64_t pieces = cv_divide_up((int64_t)bytes, PIECE_BYTES);
    threads = (int)cv_smaller(cv_smaller(threads ? threads : MOST_THREADS, MOST_THREADS), cv_larger(pieces / 2, 1));
    if (pieces) cv_parallel_for(pieces, threads, copy_piece, &(copy){to, from, bytes});
}

convoy_status cv_staging_upload(convoy_stream stream, void *device, void *pinned, const void *from, size_t bytes,
                                int threads) {
    for (size_t first = 0; first < bytes; first += ROUND_BYTES) {
        size_t length = (size_t)cv_smaller(ROUND_BYTES, (int64_t)(bytes - first));
        cv_staging_copy((char *)pinned + first, (const char *)from + first, length, threads);
        CV_TRY(convoy_memory_copy(stream, (char *)device + first, (char *)pinned + first, length));
    }
    return CONVOY_OK;
}
