// One layer at one batch size in one direction, for Convoy and for cuDNN.
#pragma once

#include "device/vendor.h"
#include "rig.h"
#include "shapes.h"

typedef enum case_kind { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS, PREPARED_FORWARD, CASE_KINDS } case_kind;

// The first three are convoy_conv_search's. The last times only the cost model's favourite of each solver.
typedef enum effort { NO_SEARCH, QUICK_SEARCH, EXHAUSTIVE_SEARCH, LEADERS } effort;

enum { MOST_CONTENDERS = 8 };

// A convolution that has made its choice.
typedef struct contender {
    convoy_conv *conv;
    convoy_conv_direction direction;
    convoy_conv_call call;
    convoy_conv_result choice;
} contender;

typedef struct bench_case {
    const layer *layer;
    int batch;
    case_kind kind;

    cv_vendor_calls calls;
    contender own[MOST_CONTENDERS], any; // without cuDNN, and with it among the solvers
    int own_count;

    // In microseconds, or infinite where there is no result.
    double cudnn_time, own_time, any_time, host_time;
    char own_choice[96], any_choice[96];
    char trouble[256]; // empty, or what failed
} bench_case;

int64_t case_largest_tensor(const bench_case *c);
// Plans, compiles and searches. Several cases may do so at once.
void case_prepare(bench_case *c, const rig *r, effort e);
// Needs the GPU to itself. It releases what was prepared.
void case_measure(bench_case *c, const rig *r);
