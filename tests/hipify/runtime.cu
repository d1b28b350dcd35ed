// The runtime, as a program uses it. It leaves the runtime's own header to nvcc.
#include <cooperative_groups.h>
#include <cuComplex.h>
#include <cuda_fp16.h>
#include <stdio.h>

#define CHECK(call)                                                                                                    \
    if (cudaError_t error = (call)) return printf("%s: %s\n", #call, cudaGetErrorString(error))

__constant__ float gain;

__global__ void scale(const float *from, __half *to, cudaTextureObject_t bias, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    cuFloatComplex turned = cuCmulf(make_cuFloatComplex(gain, 0), make_cuFloatComplex(0, 1));
    cooperative_groups::this_thread_block().sync();
    if (i < count) to[i] = __float2half(from[i] * cuCimagf(turned) + (bias ? 1.0F : 0.0F));
}

int main() {
    const int count = 1'024;
    cudaDeviceProp properties;
    int processors, grid, block;
    CHECK(cudaGetDeviceProperties(&properties, 0));
    CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
    CHECK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, scale, 0, 0));

    float *host, *from, two = 2;
    __half *to;
    CHECK(cudaMallocHost(&host, count * sizeof *host));
    CHECK(cudaMalloc(&from, count * sizeof *from));
    CHECK(cudaMallocManaged(&to, count * sizeof *to, cudaMemAttachGlobal));
    CHECK(cudaMemcpyToSymbol(gain, &two, sizeof two));
    cudaPointerAttributes attributes;
    CHECK(cudaPointerGetAttributes(&attributes, from));

    cudaResourceDesc resource = {};
    cudaTextureDesc sampling = {};
    cudaTextureObject_t bias;
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {from, cudaCreateChannelDesc<float>(), count * sizeof *from};
    sampling.readMode = cudaReadModeElementType;
    CHECK(cudaCreateTextureObject(&bias, &resource, &sampling, nullptr));

    cudaStream_t stream;
    cudaEvent_t done;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    CHECK(cudaMemcpyAsync(from, host, count * sizeof *host, cudaMemcpyHostToDevice, stream));
    scale<<<(count + block - 1) / block, block, 0, stream>>>(from, to, bias, count);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    CHECK(cudaGraphLaunch(replay, stream));
    CHECK(cudaEventRecord(done, stream));
    CHECK(cudaEventSynchronize(done));
    CHECK(cudaFreeHost(host));
    CHECK(cudaFree(from));
    return cudaGetLastError() != cudaSuccess;
}
