// Times real layers against cuDNN's best. Cases are prepared in waves on every core, then timed with nothing else
// running.
#include "base/clock.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "report.h"

#include <getopt.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_WAVE = 64 };

static const char usage[] = "usage: bench_layers [OPTION...] [PART_OF_A_LAYER'S_NAME...]\n"
                            "  --search none|leaders|quick|exhaustive   for Convoy; quick by default\n"
                            "  --kind forward|data|weights|prepared     only these; may be repeated\n"
                            "  --batch 1|64                             only this batch size\n"
                            "  --seconds S                              starts no wave that is likely to end later\n"
                            "  --device cuda:N\n"
                            "  --verbose                                shows every candidate and failed call\n";

typedef struct options {
    convoy_device device;
    effort effort;
    unsigned kinds; // one bit each; 0 for all
    long batch;
    double seconds;
    convoy_log_level log_level;
    char **names; // ends with null
} options;

static int place_of(const char *word, const char *const *words, int count) {
    while (count && strcmp(word, words[count - 1]) != 0) count--;
    return count - 1;
}

static bool read_option(int letter, options *o) {
    static const char *const efforts[] = {"none", "quick", "exhaustive", "leaders"};
    char *end = "";
    int place = 0;
    switch (letter) {
    case 's': o->effort = place = place_of(optarg, efforts, CV_COUNT(efforts)); break;
    case 'k': place = place_of(optarg, kind_names, CASE_KINDS), o->kinds |= place < 0 ? 0 : 1U << place; break;
    case 'b': o->batch = strtol(optarg, &end, 10); break;
    case 't': o->seconds = strtod(optarg, &end); break;
    case 'v': o->log_level = CONVOY_LOG_DEBUG; break;
    case 'd': return convoy_device_parse(optarg, &o->device) == CONVOY_OK;
    default: return false;
    }
    return place >= 0 && !*end;
}

static bool read_options(int argc, char **argv, options *o) {
    static const struct option known[] = {{"search", required_argument, NULL, 's'},
                                          {"kind", required_argument, NULL, 'k'},
                                          {"batch", required_argument, NULL, 'b'},
                                          {"seconds", required_argument, NULL, 't'},
                                          {"device", required_argument, NULL, 'd'},
                                          {"verbose", no_argument, NULL, 'v'},
                                          {0}};
    *o = (options){
        .device.kind = CONVOY_DEVICE_CUDA, .effort = QUICK_SEARCH, .seconds = INFINITY, .log_level = CONVOY_LOG_INFO};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
        if (!read_option(letter, o)) return false;
    o->names = argv + optind;
    return true;
}

static bool is_wanted(const options *o, const bench_case *c) {
    bool is_named = !*o->names;
    for (char **name = o->names; *name; name++) is_named |= strstr(c->layer->name, *name) != NULL;
    return is_named && (!o->kinds || o->kinds >> c->kind & 1) && (!o->batch || o->batch == c->batch) &&
           (c->kind != PREPARED_FORWARD || c->batch == 1);
}

static int list_cases(const options *o, bench_case *cases) {
    int count = 0;
    for (int i = 0; i < layer_count; i++)
        for (int batch = 64; batch; batch /= 64)
            for (case_kind kind = 0; kind < CASE_KINDS; kind++) {
                bench_case c = {.layer = &layers[i], .batch = batch, .kind = kind};
                if (is_wanted(o, &c)) cases[count++] = c;
            }
    return count;
}

typedef struct job {
    bench_case *bench_case;
    const rig *rig;
    pthread_t thread;
    effort effort;
    bool has_thread;
} job;

static void *prepare(void *argument) {
    const job *j = argument;
    case_prepare(j->bench_case, j->rig, j->effort);
    return NULL;
}

// Each case has a thread of its own, which leaves the library's pool free to compile for the slowest.
static void prepare_wave(bench_case *cases, int count, const rig *r, effort e) {
    job jobs[LONGEST_WAVE];
    for (int i = 0; i < count; i++) {
        jobs[i] = (job){.bench_case = &cases[i], .rig = r, .effort = e};
        jobs[i].has_thread = pthread_create(&jobs[i].thread, NULL, prepare, &jobs[i]) == 0;
        if (!jobs[i].has_thread) prepare(&jobs[i]);
    }
    for (int i = 0; i < count; i++)
        if (jobs[i].has_thread) pthread_join(jobs[i].thread, NULL);
}

static double seconds_since(uint64_t start) { return (double)(cv_clock_nanoseconds() - start) * 1e-9; }

// Gives how many cases it had time for.
static int run_waves(const options *o, const rig *r, bench_case *cases, int count, uint64_t start) {
    // Longer waves leave fewer cores idle at their ends, and delay the first results.
    const int64_t length = cv_smaller(cv_parallel_threads() * (o->effort == LEADERS ? 4 : 2), LONGEST_WAVE);
    int done = 0;
    for (double last = 0; done < count && seconds_since(start) + last < o->seconds;) {
        uint64_t began = cv_clock_nanoseconds();
        int size = (int)cv_smaller(length, count - done);
        prepare_wave(cases + done, size, r, o->effort);
        double preparing = seconds_since(began);
        for (int end = done + size; done < end; done++) {
            case_measure(&cases[done], r);
            report_case(&cases[done]);
        }
        last = seconds_since(began);
        fprintf(stderr, "%d of %d cases after %.0f s; the last %d took %.1f s to prepare and %.1f s to time\n", done,
                count, seconds_since(start), size, preparing, last - preparing);
    }
    return done;
}

static void print_log(void *user, convoy_log_level level, const char *message) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", message);
}

static int run(const options *o, bench_case *cases) {
    uint64_t start = cv_clock_nanoseconds();
    int count = list_cases(o, cases);
    if (!count) return fprintf(stderr, "no case is selected\n%s", usage), 2;
    int64_t elements = 0;
    for (int i = 0; i < count; i++) elements = cv_larger(elements, case_largest_tensor(&cases[i]));
    rig r;
    convoy_device_info info;
    if (rig_open(&r, o->device, elements) != CONVOY_OK || convoy_device_describe(o->device, &info) != CONVOY_OK)
        return fprintf(stderr, "%s\n", convoy_last_error()), 1;
    printf("%s; fp16, channels last, deterministic\n", info.description);
    report_heading();
    int done = run_waves(o, &r, cases, count, start), failed = 0;
    report_summary(cases, done);
    for (int i = 0; i < done; i++) failed += cases[i].trouble[0] != 0;
    printf("%d of %d cases ran in %.0f s with cuDNN %d, and %d had a failure\n", done, count, seconds_since(start),
           cases->calls.version, failed);
    return failed > 0;
}

int main(int argc, char **argv) {
    options o;
    if (!read_options(argc, argv, &o)) return fputs(usage, stderr), 2;
    convoy_set_log_handler(print_log, NULL, o.log_level);
    bench_case *cases = calloc((size_t)layer_count * 2 * CASE_KINDS, sizeof *cases);
    if (!cases) return fputs("out of memory\n", stderr), 1;
    int status = run(&o, cases);
    free(cases);
    return status;
}
