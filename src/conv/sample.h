// Made-up tensors for a problem, and the reference's result for parts of its output.
#pragma once

#include "conv/routine.h"
#include "graph/reference.h"

enum { CV_SAMPLE_PARTS = 8 };

// A box of the output.
typedef struct cv_conv_part {
    cv_array expected; // dense float32
    int64_t offset;    // of its first element in the output
} cv_conv_part;

// It must not move once it is made.
typedef struct cv_conv_sample {
    cv_conv_problem problem; // of one node
    convoy_stream stream;
    cv_conv_constants constants;
    char *host[CV_CONV_SLOTS]; // the storages
    void *device[CV_CONV_SLOTS];
    cv_conv_memory memory;
    char *result; // room for the output's storage
    cv_conv_part parts[CV_SAMPLE_PARTS];
    int part_count;
} cv_conv_sample;

// Clear it after a failure too.
convoy_status cv_conv_sample_make(cv_conv_sample *sample, const cv_conv_setting *setting, cv_conv_kind kind);
void cv_conv_sample_clear(cv_conv_sample *sample);

// Runs a routine once, and compares its output with the reference's.
convoy_status cv_conv_sample_check(cv_conv_sample *sample, const cv_conv_routine *routine, bool *is_right);
