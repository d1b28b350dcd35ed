// The importer, the passes and the planner, on the CPU. A plan that is small enough is also run.
#include "graph/reference.h"
#include "model/model.h"

#include <stdlib.h>

enum { OPEN_SIZE = 5, OPEN_RANK = 4 };

// Larger plans are as valid, but would spend the fuzzer's time and memory on arithmetic.
static const double most_bytes = 1 << 20, most_flops = 1 << 22;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void choose_shapes(convoy_signature signature, convoy_shape *shapes) {
    for (int i = 0; i < signature.input_count; i++) {
        const convoy_shape *declared = &signature.inputs[i].shape;
        shapes[i].rank = declared->rank < 0 ? OPEN_RANK : declared->rank;
        for (int axis = 0; axis < shapes[i].rank; axis++)
            shapes[i].dims[axis] = declared->rank < 0 || declared->dims[axis] < 0 ? OPEN_SIZE : declared->dims[axis];
    }
}

static bool is_small(const convoy_plan *plan) {
    cv_graph graph = {0};
    bool small = cv_onnx_translate(plan->model->onnx, plan->shapes, plan->fixed, &graph) == CONVOY_OK;
    double bytes = 0, flops = 0;
    for (int i = 0; small && i < graph.values.count; i++)
        bytes += (double)cv_tensor_bytes(&graph.values.items[i].tensor);
    for (int i = 0; small && i < graph.nodes.count; i++)
        flops += cv_reference_steps(&graph, &graph.nodes.items[i],
                                    &cv_node_output(&graph, &graph.nodes.items[i], 0)->tensor);
    cv_graph_clear(&graph);
    return small && bytes < most_bytes && flops < most_flops;
}

// The inputs are the model's own bytes, so that indices, boxes and coordinates are as wild as the rest.
static void run(convoy_plan *plan, const uint8_t *data, size_t size) {
    convoy_signature signature = convoy_plan_signature(plan);
    void **inputs = (void **)calloc((size_t)signature.input_count + 1, sizeof(void *));
    if (!inputs) abort();
    for (int i = 0; i < signature.input_count; i++) {
        uint8_t *bytes = inputs[i] = malloc(signature.inputs[i].bytes + 1);
        if (!bytes) abort();
        for (size_t j = 0; j < signature.inputs[i].bytes; j++)
            bytes[j] = data[j % size] & (signature.inputs[i].dtype == CONVOY_BOOL ? 1 : UINT8_MAX);
    }
    convoy_verification result;
    if (convoy_plan_verify(plan, (const void *const *)inputs, &result) == CONVOY_ERROR_INTERNAL) abort();
    for (int i = 0; i < signature.input_count; i++) free(inputs[i]);
    free((void *)inputs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const convoy_model_options options = {.device = {CONVOY_DEVICE_CPU}, .tune = CONVOY_TUNE_OFF, .threads = 1};
    convoy_model *model;
    if (convoy_model_load_bytes(data, size, &options, &model) != CONVOY_OK) return 0;
    convoy_signature signature = convoy_model_signature(model);
    convoy_shape *shapes = calloc((size_t)signature.input_count + 1, sizeof *shapes);
    const void **lists = (const void **)calloc((size_t)signature.input_count + 1, sizeof(void *));
    if (!shapes || !lists) abort();
    int64_t list[64] = {0}; // for any input that decides a shape
    for (size_t i = 0; i < 64; i++) list[i] = (data[size - 1 - i % size] ^ 128) - 128; // as signed bytes
    for (int i = 0; i < signature.input_count; i++) lists[i] = signature.inputs[i].dtype == CONVOY_BOOL ? NULL : list;
    choose_shapes(signature, shapes);
    convoy_plan *plan;
    convoy_status status = convoy_plan_create_for(model, shapes, lists, &plan);
    if (status == CONVOY_ERROR_INTERNAL) abort();
    if (status == CONVOY_OK && is_small(plan)) run(plan, data, size);
    convoy_plan_destroy(plan);
    convoy_model_destroy(model);
    free(shapes);
    free((void *)lists);
    return 0;
}
