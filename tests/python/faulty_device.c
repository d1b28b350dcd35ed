// Preloaded into `convoy serve`: a float frame that starts with one of these numbers meets that fault.
#include <convoy/model.h>

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

enum { LOSS = -1, FAILURE = -2, HANG = -3 };

convoy_status convoy_model_run(convoy_model *model, const convoy_shape *shapes, const void *const *inputs,
                               convoy_output *outputs) {
    float first;
    memcpy(&first, inputs[0], sizeof first);
    if (first == LOSS) return CONVOY_ERROR_DEVICE_LOST;
    if (first == FAILURE) return CONVOY_ERROR_DEVICE;
    if (first == HANG) pause();
    __typeof__(convoy_model_run) *real = dlsym(RTLD_NEXT, "convoy_model_run");
    return real(model, shapes, inputs, outputs);
}
