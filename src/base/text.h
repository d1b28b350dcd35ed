// Text built piece by piece. All zeros is empty; release it with free(text.data).
#pragma once

#include "base/status.h"

typedef struct cv_text {
    char *data; // terminated, or null while empty
    size_t length, capacity;
    bool failed; // memory ran out, so that callers check once, with cv_text_status
} cv_text;

void cv_text_append(cv_text *text, const char *format, ...) CV_PRINTF(2);

static inline convoy_status cv_text_status(const cv_text *text) {
    return text->failed ? CV_OUT_OF_MEMORY() : CONVOY_OK;
}
