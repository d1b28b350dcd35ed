#include "base/cache.h"
#include "model/model.h"
#include "passes/passes.h"
#include "tune/ahead.h"

convoy_status convoy_model_compile(convoy_model *model, const convoy_shape *shapes, const char *architecture,
                                   int processors, int *kernels) {
    CV_REQUIRE(model);
    CV_REQUIRE(architecture);
    CV_REQUIRE(kernels);
    *kernels = 0;
    if (processors < 0) return CV_FAIL(CONVOY_ERROR_INVALID_ARGUMENT, "a GPU cannot have %d processors", processors);
    cv_target target;
    CV_TRY(cv_target_for_architecture(architecture, &target));
    if (processors) target.processors = processors;
    CV_TRY(cv_cache_require_writable());
    const cv_tune_options options = {.target = &target,
                                     .effort = model->options.tune,
                                     .progress = {model->options.progress, model->options.progress_user}};
    cv_graph graph = {0};
    convoy_status status = cv_onnx_translate(model->onnx, shapes, NULL, &graph);
    if (status == CONVOY_OK)
        status = cv_passes_run(&graph, &(cv_pass_options){.target = &target, .precision = model->options.precision});
    if (status == CONVOY_OK) status = cv_tune_compile_ahead(&graph, &options, kernels);
    cv_graph_clear(&graph);
    return status;
}
