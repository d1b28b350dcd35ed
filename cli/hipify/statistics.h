// What a translation did, for each file and in all.
#pragma once

#include "hipify/translate.h"

#include <jansson.h>

typedef struct statistics {
    json_t *files;
    size_t lines, changes, warnings;
} statistics;

void statistics_add(statistics *self, const char *path, const translation *done);
// Gives the files, the totals, and how often each name was met. Call it once.
json_t *statistics_finish(statistics *self, const rule_set *rules);
void statistics_print(json_t *finished, FILE *stream);
