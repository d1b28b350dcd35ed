#include "classes.h"
#include "commands.h"
#include "describe.h"
#include "report.h"
#include "session.h"

#include <math.h>

enum { OPTION_LABELS = FIRST_COMMAND_OPTION };

static error_t parse_option(int key, char *text, struct argp_state *state) {
    if (key != OPTION_LABELS) return ARGP_ERR_UNKNOWN;
    *(char **)state->input = text;
    return 0;
}

static const struct argp parser = {
    .doc = "Runs an ONNX model once, and prints the range of each output or, with --labels, the likeliest classes."
           "\vExample:\n  convoy run resnet50.onnx --input cat.jpg --labels labels.txt \\\n"
           "      --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225",
    .options =
        (const struct argp_option[]){{"labels", OPTION_LABELS, "FILE", 0,
                                      "Print the first output's top five classes; FILE names one on each line", 0},
                                     {0}},
    .parser = parse_option};

static void print_range(const host_tensor *tensor) {
    long double lowest = INFINITY, highest = -INFINITY;
    size_t nans = 0;
    for (size_t i = 0; i < tensor->elements; i++) {
        long double value = tensor_get(tensor, i);
        if (value < lowest) lowest = value;
        if (value > highest) highest = value;
        if (isnan(value)) nans++;
    }
    if (nans < tensor->elements) printf(", from %Lg to %Lg", lowest, highest);
    if (nans) printf(", with %zu NaN", nans);
}

static bool print_result(const session *run, const label_list *labels) {
    if (run->given.json)
        return print_json(json_pack("{s:o, s:o, s:o*}", "device", device_json(&run->device), "outputs",
                                    tensors_json(run->signature.outputs, run->signature.output_count), "top",
                                    labels->count ? classes_json(run->outputs, labels) : NULL));
    if (labels->count) {
        classes_print(run->outputs, labels);
        return true;
    }
    for (int i = 0; i < run->signature.output_count; i++) {
        print_tensor(&run->signature.outputs[i]);
        print_range(&run->outputs[i]);
        putchar('\n');
    }
    return true;
}

static bool run_once(session *run) {
    convoy_context *context;
    TRY(succeeds(convoy_context_create(run->plan, &context)));
    bool done =
        succeeds(convoy_context_run(context, run->input_data, run->output_data)) && session_fit_outputs(run, context);
    convoy_context_destroy(context);
    return done;
}

static bool run_model(session *run, const char *labels_path, label_list *labels) {
    if (labels_path) TRY(labels_read(labels_path, labels));
    TRY(session_open(run) && session_load_inputs(run, false) && session_plan(run) && session_create_outputs(run));
    if (labels_path && !classes_check(&run->outputs->shape, labels)) return FAIL_IN(labels_path);
    return run_once(run) && session_write_outputs(run) && print_result(run, labels);
}

bool command_run(int argc, char **argv) {
    session run = {0};
    char *labels_path = NULL;
    label_list labels = {0};
    settings_parse(argc, argv, TAKES_MODEL | TAKES_INPUTS | TAKES_OUTPUT, &parser, &labels_path, &run.given);
    bool done = run_model(&run, labels_path, &labels);
    labels_release(&labels);
    session_close(&run);
    return done;
}
