// Makes the graph for one set of input shapes.
#include "onnx/counts.h"

#include <stdlib.h>

static convoy_status check_input_shape(const convoy_tensor_info *info, const convoy_shape *shape) {
    const convoy_shape *declared = &info->shape;
    if (!shape && declared->rank < 0)
        return CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "the model does not declare its shape, so one must be given");
    for (int i = 0; !shape && i < declared->rank; i++)
        if (declared->dims[i] < 0)
            return CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "its shape %s has open sizes, so one must be given",
                           CV_SHAPE_TEXT(declared));
    if (!shape) return CONVOY_OK;
    if (cv_shape_check(shape->rank, shape->dims) != CONVOY_OK) return CONVOY_ERROR_INVALID_ARGUMENT;
    bool fits = declared->rank < 0 || declared->rank == shape->rank;
    for (int i = 0; fits && i < declared->rank; i++)
        fits = declared->dims[i] < 0 || declared->dims[i] == shape->dims[i];
    if (fits) return CONVOY_OK;
    return CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "the shape is %s but the model takes %s", CV_SHAPE_TEXT(shape),
                   CV_SHAPE_TEXT(declared));
}

static convoy_status add_inputs(const cv_translation *t, const convoy_shape *shapes, const void *const *fixed) {
    const cv_onnx_ports *inputs = &t->onnx->inputs;
    for (int i = 0; i < inputs->count; i++) {
        const convoy_tensor_info *info = &inputs->infos[i];
        convoy_status status = check_input_shape(info, shapes ? &shapes[i] : NULL);
        if (status != CONVOY_OK) cv_error_prefix("input \"%.200s\"", info->name);
        CV_TRY(status);
        const convoy_shape *shape = shapes ? &shapes[i] : &info->shape;
        int *value = &t->values[inputs->values[i]];
        *value = cv_build_input(t->builder, info->name, info->dtype, shape->rank, shape->dims);
        if (fixed && fixed[i]) *value = cv_build_constant(t->builder, info->dtype, shape->rank, shape->dims, fixed[i]);
    }
    return t->builder->status;
}

static convoy_status add_initializers(const cv_translation *t) {
    for (int i = 0; i < t->onnx->values.count; i++) {
        cv_onnx_value *value = &t->onnx->values.items[i];
        const cv_onnx_tensor *initializer = &value->initializer;
        t->values[i] = CV_NONE;
        t->varying[i] = (cv_varying){.count = CV_NONE, .sketch = CV_NONE};
        if (value->readers == 0 || !(initializer->dense || initializer->sparse)) continue;
        CV_TRY(cv_graph_add_constant(t->builder->graph, &initializer->array.tensor, initializer->array.data,
                                     &t->values[i]));
        cv_value *added = &t->builder->graph->values.items[t->values[i]];
        added->memo = &value->memo;
        if (!value->transposed) added->name = value->name;
    }
    return CONVOY_OK;
}

static convoy_status translate_node(cv_translation *t) {
    const cv_onnx_node *node = t->node;
    t->builder->name = node->name;
    t->builder->source_op = node->op->name;
    cv_onnx_set_output(t, 0, cv_counts_translate(t));
    CV_TRY(t->builder->status);
    for (int i = 0; i < node->output_count; i++) {
        if (!cv_onnx_wants(t, i)) continue;
        cv_onnx_value *output = &t->onnx->values.items[node->outputs[i]];
        if (t->values[node->outputs[i]] == CV_NONE) return CV_INVALID("it has no output %d with these attributes", i);
        cv_value *value = &t->builder->graph->values.items[t->values[node->outputs[i]]];
        if (value->constant && value->constant == node->tensor.array.data) value->memo = &output->memo;
        if (!value->name && !output->local) value->name = output->name;
    }
    return CONVOY_OK;
}

static convoy_status add_outputs(cv_translation *t) {
    const cv_onnx_ports *outputs = &t->onnx->outputs;
    for (int i = 0; i < outputs->count; i++) {
        const convoy_tensor_info *info = &outputs->infos[i];
        int value = t->values[outputs->values[i]];
        convoy_dtype dtype = cv_build_tensor(t->builder, value).dtype;
        if (dtype != info->dtype)
            return CV_INVALID("output \"%.200s\" is declared as %s but computed as %s", info->name,
                              convoy_dtype_name(info->dtype), convoy_dtype_name(dtype));
        t->builder->name = info->name;
        t->builder->source_op = NULL;
        cv_build_output(t->builder, cv_counts_pack(t, outputs->values[i]));
    }
    cv_counts_add_output(t);
    return t->builder->status;
}

static convoy_status translate_model(cv_translation *t, const convoy_shape *shapes, const void *const *fixed) {
    CV_TRY(add_initializers(t));
    CV_TRY(add_inputs(t, shapes, fixed));
    for (int i = 0; i < t->onnx->nodes.count; i++) {
        t->node = &t->onnx->nodes.items[i];
        CV_TRY(cv_onnx_blame(t->node, translate_node(t)));
    }
    CV_TRY(add_outputs(t));
    return cv_graph_tidy(t->builder->graph);
}

convoy_status cv_onnx_translate(const cv_onnx *onnx, const convoy_shape *shapes, const void *const *fixed,
                                cv_graph *graph) {
    cv_builder builder = {.graph = graph};
    cv_translation t = {.builder = &builder, .onnx = onnx, .values = calloc((size_t)onnx->values.count, sizeof(int))};
    t.varying = calloc((size_t)onnx->values.count, sizeof *t.varying);
    convoy_status status = t.values && t.varying ? translate_model(&t, shapes, fixed) : CV_OUT_OF_MEMORY();
    free(t.values);
    free(t.varying);
    free(t.counts.items);
    return status;
}
