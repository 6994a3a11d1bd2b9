// Mocks of the parts of cuBLASLt and cuDNN that the backends call, written from their manuals
// against the real headers. They check the operand descriptors.
#include <cublasLt.h>
#include <cudnn.h>

#include <array>
#include <cstring>

#include "simulator.h"

struct cudnnContext {
  cudaStream_t stream;
};
struct cudnnTensorStruct {
  cudnnTensorFormat_t format;
  int n, c, h, w;

  int offset(int image, int channel, int y, int x) const {
    return format == CUDNN_TENSOR_NHWC ? ((image * h + y) * w + x) * c + channel
                                       : ((image * c + channel) * h + y) * w + x;
  }
};
struct cudnnFilterStruct : cudnnTensorStruct {};
struct cudnnConvolutionStruct {
  std::array<int, 2> pad, stride, dilation;
  int groups;
};

namespace {

struct Matrix {
  int64_t rows, columns, leading;
  int32_t batches;
  int64_t stride;

  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * stride + column * leading + row;
  }
};
struct Operation {
  cublasLtEpilogue_t epilogue;
  const float* bias;
};

template <typename Concrete, typename Opaque>
Concrete& as(Opaque* opaque) {
  static_assert(sizeof(Concrete) <= sizeof(Opaque));
  return *reinterpret_cast<Concrete*>(opaque);
}

template <typename Status, typename Object>
Status create(Object** object) {
  *object = new Object{};
  return Status{};
}
template <typename Status, typename Object>
Status destroy(Object* object) {
  delete object;
  return Status{};
}
template <typename Field>
cublasStatus_t set(Field& field, const void* value, size_t bytes) {
  if (bytes != sizeof(Field[1])) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

float sum_window(const cudnnTensorStruct& x, const float* input, const cudnnFilterStruct& w,
                 const float* weights, const cudnnConvolutionStruct& conv, std::array<int, 4> at) {
  const auto [image, filter, y, column] = at;
  const int first_channel = filter / (w.n / conv.groups) * w.c;
  float sum = 0;
  for (int tap = 0; tap < w.h * w.w; ++tap) {
    const int input_y = y * conv.stride[0] + tap / w.w * conv.dilation[0] - conv.pad[0];
    const int input_x = column * conv.stride[1] + tap % w.w * conv.dilation[1] - conv.pad[1];
    for (int c = 0; c < w.c && input_y >= 0 && input_y < x.h && input_x >= 0 && input_x < x.w;
         ++c) {
      sum += input[x.offset(image, first_channel + c, input_y, input_x)] *
             weights[w.offset(filter, c, tap / w.w, tap % w.w)];
    }
  }
  return sum;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(handle);
  return simulator::has_context() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}
const char* cublasLtGetStatusName(cublasStatus_t) { return "CUBLAS_STATUS_SIMULATED"; }
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* object, cublasComputeType_t compute,
                                        cudaDataType_t) {
  simulator::count(compute == CUBLAS_COMPUTE_32F ? "float32 math" : "reduced precision");
  return create<cublasStatus_t>(object);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t object) {
  return destroy<cublasStatus_t>(object);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t object,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  auto& operation = as<Operation>(object);
  return name == CUBLASLT_MATMUL_DESC_EPILOGUE ? set(operation.epilogue, value, bytes)
                                               : set(operation.bias, value, bytes);
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* object, cudaDataType,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  create<cublasStatus_t>(object);
  as<Matrix>(*object) = {static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading, 1, 0};
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t object) {
  return destroy<cublasStatus_t>(object);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t object,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  auto& matrix = as<Matrix>(object);
  return name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? set(matrix.batches, value, bytes)
                                                    : set(matrix.stride, value, bytes);
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* object) {
  return create<cublasStatus_t>(object);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t object) {
  return destroy<cublasStatus_t>(object);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void*, size_t bytes) {
  return bytes == (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4)
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_INVALID_VALUE;
}
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t*, int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t descriptor, const void*,
                              const void* lhs, cublasLtMatrixLayout_t lhs_layout, const void* rhs,
                              cublasLtMatrixLayout_t rhs_layout, const void*, const void*,
                              cublasLtMatrixLayout_t, void* result,
                              cublasLtMatrixLayout_t result_layout, const cublasLtMatmulAlgo_t*,
                              void*, size_t, cudaStream_t stream) {
  const Matrix a = as<Matrix>(lhs_layout);
  const Matrix b = as<Matrix>(rhs_layout);
  const Matrix d = as<Matrix>(result_layout);
  if (a.rows != d.rows || a.columns != b.rows || b.columns != d.columns)
    return CUBLAS_STATUS_INVALID_VALUE;
  simulator::count(__func__);
  simulator::enqueue(stream, [=, operation = as<Operation>(descriptor)] {
    for (int64_t i = 0; i < d.batches * d.rows * d.columns; ++i) {
      const int64_t batch = i / d.rows / d.columns;
      const int64_t row = i % d.rows;
      const int64_t column = i / d.rows % d.columns;
      float sum = operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? operation.bias[row] : 0;
      for (int64_t k = 0; k < a.columns; ++k) {
        sum += static_cast<const float*>(lhs)[a.offset(batch, row, k)] *
               static_cast<const float*>(rhs)[b.offset(batch, k, column)];
      }
      static_cast<float*>(result)[d.offset(batch, row, column)] = sum;
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* object) {
  return simulator::has_context() ? create<cudnnStatus_t>(object) : CUDNN_STATUS_NOT_INITIALIZED;
}
const char* cudnnGetErrorString(cudnnStatus_t) { return "CUDNN_STATUS_SIMULATED"; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* object) {
  return create<cudnnStatus_t>(object);
}
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* object) {
  return create<cudnnStatus_t>(object);
}
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* object) {
  return create<cudnnStatus_t>(object);
}
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t object) {
  return destroy<cudnnStatus_t>(object);
}
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t object) {
  return destroy<cudnnStatus_t>(object);
}
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t object) {
  return destroy<cudnnStatus_t>(object);
}
cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t object, cudnnTensorFormat_t format,
                                         cudnnDataType_t, int n, int c, int h, int w) {
  *object = {format, n, c, h, w};
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t object, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return cudnnSetTensor4dDescriptor(object, format, type, k, c, h, w);
}
cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t object, int pad_h,
                                              int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t) {
  *object = {{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}, 1};
  return mode == CUDNN_CROSS_CORRELATION ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t object, int groups) {
  object->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t, cudnnMathType_t math) {
  simulator::count(math == CUDNN_FMA_MATH ? "float32 math" : "reduced precision");
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                     cudnnFilterDescriptor_t,
                                                     cudnnConvolutionDescriptor_t,
                                                     cudnnTensorDescriptor_t, int, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  results[0] = {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD};
  results[1] = {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM};
  *count = 2;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void*,
                                      cudnnTensorDescriptor_t input_type, const void* input,
                                      cudnnFilterDescriptor_t weights_type, const void* weights,
                                      cudnnConvolutionDescriptor_t descriptor,
                                      cudnnConvolutionFwdAlgo_t algorithm, void*, size_t,
                                      const void*, cudnnTensorDescriptor_t result_type,
                                      void* result) {
  if (algorithm != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
      input_type->c != weights_type->c * descriptor->groups)
    return CUDNN_STATUS_BAD_PARAM;
  simulator::count(__func__);
  simulator::enqueue(handle->stream, [=, x = *input_type, w = *weights_type, y = *result_type,
                                      conv = *descriptor] {
    for (int i = 0; i < y.n * y.c * y.h * y.w; ++i) {
      const std::array at = {i / y.w / y.h / y.c, i / y.w / y.h % y.c, i / y.w % y.h, i % y.w};
      static_cast<float*>(result)[y.offset(at[0], at[1], at[2], at[3])] = sum_window(
          x, static_cast<const float*>(input), w, static_cast<const float*>(weights), conv, at);
    }
  });
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
