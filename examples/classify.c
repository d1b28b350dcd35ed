// Runs a classifier on one blank picture and prints the class that scores highest.
// cc examples/classify.c -Iinclude -Lbuild -lconvoy -Wl,-rpath,build -o classify && ./classify model.onnx
#include <convoy/convoy.h>

#include <stdio.h>
#include <stdlib.h>

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise ? otherwise : convoy_last_error());
    exit(1);
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: classify MODEL.onnx, whose input has a fixed shape");
    convoy_model *model;
    convoy_plan *plan;
    convoy_context *context;
    require(convoy_model_load(argv[1], NULL, &model) == CONVOY_OK, NULL); // on a GPU if there is one
    require(convoy_plan_create(model, NULL, &plan) == CONVOY_OK, NULL);   // compiles and tunes
    require(convoy_context_create(plan, &context) == CONVOY_OK, NULL);

    convoy_signature io = convoy_plan_signature(plan);
    require(io.input_count == 1 && io.output_count == 1 && io.outputs[0].dtype == CONVOY_FLOAT32, "not a classifier");
    float *picture = calloc(1, io.inputs[0].bytes), *scores = calloc(1, io.outputs[0].bytes);
    require(picture && scores, "out of memory");
    require(convoy_context_run(context, (const void *[]){picture}, (void *[]){scores}) == CONVOY_OK, NULL);

    size_t best = 0;
    for (size_t i = 1; i < io.outputs[0].bytes / sizeof *scores; i++)
        if (scores[i] > scores[best]) best = i;
    printf("class %zu scores %g\n", best, scores[best]);

    free(picture);
    free(scores);
    convoy_context_destroy(context);
    convoy_plan_destroy(plan);
    convoy_model_destroy(model);
}
