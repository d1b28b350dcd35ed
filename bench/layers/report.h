// The benchmark's table. Every ratio is cuDNN's time over Convoy's, so more is better.
#pragma once

#include "cases.h"

extern const char *const kind_names[CASE_KINDS];

void report_heading(void);
void report_case(const bench_case *c);
void report_summary(const bench_case *cases, int count);
