// The driver and NVRTC, whose names are the least regular.
#include <cuda.h>
#include <nvrtc.h>

#include <cstdio>
#include <vector>

#define CHECK(call)                                                                                                    \
    if (CUresult result = (call); result != CUDA_SUCCESS) return std::printf("%s: %d\n", #call, result)

static const char source[] = R"(extern "C" __global__ void twice(int *x) { x[threadIdx.x] *= 2; })";

int main() {
    nvrtcProgram program;
    size_t size;
    nvrtcCreateProgram(&program, source, "twice.cu", 0, nullptr, nullptr);
    nvrtcResult compiled = nvrtcCompileProgram(program, 0, nullptr);
    if (compiled != NVRTC_SUCCESS) return std::puts(nvrtcGetErrorString(compiled));
    nvrtcGetPTXSize(program, &size);
    std::vector<char> code(size);
    nvrtcGetPTX(program, code.data());
    nvrtcDestroyProgram(&program);

    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction twice;
    int count, lanes, registers, blocks;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    CHECK(cuDeviceGet(&device, count - 1));
    CHECK(cuDeviceGetAttribute(&lanes, CU_DEVICE_ATTRIBUTE_WARP_SIZE, device));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuModuleLoadData(&module, code.data()));
    CHECK(cuModuleGetFunction(&twice, module, "twice"));
    CHECK(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, twice));
    CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, twice, lanes, 0));

    CUstream stream;
    CUevent done;
    CUdeviceptr numbers;
    std::vector<int> host(lanes, 21);
    void *arguments[] = {&numbers};
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuEventCreate(&done, CU_EVENT_DISABLE_TIMING));
    CHECK(cuMemAlloc(&numbers, lanes * sizeof(int)));
    CHECK(cuMemcpyHtoDAsync(numbers, host.data(), lanes * sizeof(int), stream));
    CHECK(cuLaunchKernel(twice, 1, 1, 1, lanes, 1, 1, 0, stream, arguments, nullptr));
    CHECK(cuEventRecord(done, stream));
    CHECK(cuCtxSynchronize());
    CHECK(cuMemcpyDtoH(host.data(), numbers, lanes * sizeof(int)));
    CHECK(cuMemFree(numbers));
    return host[0] != 42;
}
