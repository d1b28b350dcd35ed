#include "report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

const char *const kind_names[CASE_KINDS] = {"forward", "data", "weights", "prepared"};

void report_heading(void) {
    printf("%-30s %2s %-8s %8s %8s %6s %8s %6s  %s\n", "layer", "n", "kind", "cuDNN us", "own us", "ratio", "with us",
           "ratio", "choice");
}

static void print_number(int width, double number) {
    if (isfinite(number) && number > 0)
        printf(" %*.2f", width, number);
    else
        printf(" %*s", width, "-");
}

void report_case(const bench_case *c) {
    printf("%-30s %2d %-8s", c->layer->name, c->batch, kind_names[c->kind]);
    print_number(8, c->cudnn_time);
    print_number(8, c->own_time);
    print_number(6, c->cudnn_time / c->own_time);
    print_number(8, c->any_time);
    print_number(6, c->cudnn_time / c->any_time);
    const bool differs = c->any_choice[0] && strcmp(c->any_choice, c->own_choice) != 0;
    printf("  %s%s%s\n", c->own_choice, differs ? "; with: " : "", differs ? c->any_choice : "");
    if (c->trouble[0]) printf("  failed: %s\n", c->trouble);
    fflush(stdout);
}

// A batch of 0 stands for any.
static void print_mean(const bench_case *cases, int count, case_kind kind, int batch) {
    double logs = 0;
    int run = 0, compared = 0;
    for (const bench_case *c = cases; c < cases + count; c++) {
        if (c->kind != kind || (batch && c->batch != batch)) continue;
        run++;
        if (isfinite(c->cudnn_time) && isfinite(c->own_time)) logs += log(c->cudnn_time / c->own_time), compared++;
    }
    print_number(8, compared ? exp(logs / compared) : NAN);
    printf(" (%2d of %2d)", compared, run);
}

static void print_worst(const bench_case *cases, int count) {
    const bench_case *worst = NULL;
    int compared = 0, behind = 0;
    for (const bench_case *c = cases; c < cases + count; c++) {
        if (!isfinite(c->cudnn_time) || !isfinite(c->any_time)) continue;
        compared++, behind += c->any_time > 1.05 * c->cudnn_time;
        if (!worst || c->cudnn_time / c->any_time < worst->cudnn_time / worst->any_time) worst = c;
    }
    if (worst)
        printf(
            "With cuDNN among the solvers, the worst ratio is %.3f (%s, batch %d, %s); %d of %d are over 5%% slower\n",
            worst->cudnn_time / worst->any_time, worst->layer->name, worst->batch, kind_names[worst->kind], behind,
            compared);
}

static void print_host_time(const bench_case *cases, int count) {
    double sum = 0, most = -INFINITY;
    int timed = 0;
    for (const bench_case *c = cases; c < cases + count; c++)
        if (isfinite(c->host_time)) sum += c->host_time, most = fmax(most, c->host_time), timed++;
    if (timed)
        printf("A warm inline call adds %.2f us of host time to a bare launch (mean of %d layers; at most %.2f)\n",
               sum / timed, timed, most);
}

void report_summary(const bench_case *cases, int count) {
    printf("\nGeometric means for Convoy's own kernels alone\n%-8s %19s %19s %19s\n", "", "both", "batch 1",
           "batch 64");
    for (case_kind kind = 0; kind < CASE_KINDS; kind++) {
        printf("%-8s", kind_names[kind]);
        print_mean(cases, count, kind, 0);
        print_mean(cases, count, kind, 1);
        print_mean(cases, count, kind, 64);
        printf("\n");
    }
    print_worst(cases, count);
    print_host_time(cases, count);
}
