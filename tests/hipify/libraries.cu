// cuBLAS and cuDNN. This is only compiled, and not linked.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cudnn.h>

bool multiply_and_add(cudaStream_t stream, const float *a, const float *b, float *c, int size) {
    const float one = 1, zero = 0;
    cublasHandle_t blas;
    if (cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS) return false;
    cublasSetStream(blas, stream);
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, size, size, size, &one, a, size, b, size, &zero, c, size);
    cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one, a, CUDA_R_32F, size, b, CUDA_R_32F, size, &one,
                 c, CUDA_R_32F, size, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    cublasDestroy(blas);

    cudnnHandle_t dnn;
    cudnnTensorDescriptor_t matrix;
    cudnnCreate(&dnn);
    cudnnSetStream(dnn, stream);
    cudnnCreateTensorDescriptor(&matrix);
    cudnnSetTensor4dDescriptorEx(matrix, CUDNN_DATA_FLOAT, 1, 1, size, size, size * size, size * size, size, 1);
    cudnnStatus_t status = cudnnTransformTensor(dnn, &one, matrix, a, &one, matrix, c);
    cudnnDestroyTensorDescriptor(matrix);
    cudnnDestroy(dnn);
    return status == CUDNN_STATUS_SUCCESS;
}
