// The stand-in for libhiprtc.so.6: hiprtc's names, over NVRTC's. Those are the simulator's, or NVIDIA's own.
#include "device/gpu/hip/api.h"
#include "sim/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, symbol, parameters) SIM_EXPORT cv_gpu_result symbol parameters;
CV_HIPRTC_FUNCTIONS(DECLARE)
#define IMPORT(name, symbol, parameters) cv_gpu_result symbol parameters;
CV_COMPILER_FUNCTIONS(IMPORT)

// So that this file's content, which is its version, changes with the simulator's headers.
SIM_EXPORT const int sim_version = SIM_MINOR_VERSION;

static const char known[] = " gfx908 gfx90a gfx90c gfx942 gfx1030 gfx1100 gfx1103 gfx1201 ";

cv_gpu_result hiprtcCreateProgram(cv_gpu_program *program, const char *source, const char *name, int header_count,
                                  const char **headers, const char **header_names) {
    return nvrtcCreateProgram(program, source, name, header_count, headers, header_names);
}

// Like the real one, it crashes on an architecture that it does not know.
cv_gpu_result hiprtcCompileProgram(cv_gpu_program program, int option_count, const char **options) {
    if (option_count < 1 || !strchr(options[0], '=') || !strstr(known, strchr(options[0], '=') + 1)) {
        nvrtcDestroyProgram(&program);
        abort();
    }
    if (!SIM_IS_OVER_NVIDIA) return nvrtcCompileProgram(program, option_count, options);
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", getenv("SIM_ARCHITECTURE") ?: "sm_90");
    const char *const translated[] = {architecture, "--std=c++17", "--device-as-default-execution-space"};
    return nvrtcCompileProgram(program, 3, translated);
}

cv_gpu_result hiprtcDestroyProgram(cv_gpu_program *program) { return nvrtcDestroyProgram(program); }
cv_gpu_result hiprtcGetProgramLogSize(cv_gpu_program program, size_t *size) {
    return nvrtcGetProgramLogSize(program, size);
}
cv_gpu_result hiprtcGetProgramLog(cv_gpu_program program, char *log) { return nvrtcGetProgramLog(program, log); }
cv_gpu_result hiprtcGetCodeSize(cv_gpu_program program, size_t *size) { return nvrtcGetCUBINSize(program, size); }
cv_gpu_result hiprtcGetCode(cv_gpu_program program, char *code) { return nvrtcGetCUBIN(program, code); }
