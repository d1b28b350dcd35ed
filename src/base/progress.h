// Where long jobs report how far they are.
#pragma once

#include <convoy/model.h>

typedef struct cv_progress {
    convoy_progress_handler *handler;
    void *user;
} cv_progress;

static inline void cv_progress_report(const cv_progress *progress, const char *stage, int done, int total) {
    if (progress && progress->handler) progress->handler(progress->user, stage, done, total);
}
