// Runs float32 2D convolutions in cuDNN, in the NHWC layout of the generated kernels. The config is
// the precision, groups, padding, strides and dilations.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "support.h"

namespace tensmith::backends {
namespace {

#define CUDNN(name) TENSMITH_VENDOR("libcudnn.so." + std::to_string(CUDNN_MAJOR), name)
#define CHECKED(name, ...) check_status(CUDNN(name)(__VA_ARGS__), #name)

void check_status(cudnnStatus_t status, const char* function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw ffi::Error("RuntimeError",
                   std::string(function) + " failed with " + CUDNN(cudnnGetErrorString)(status));
}

const TensmithClaim* claim_convolution(const TensmithNode* node, const char* precision) {
  static constexpr int64_t kChannelsLast[] = {0, 2, 3, 1};
  if (!is_operation(node, "convolution") || node->rank != 4 || !is_float32(node) ||
      get_attribute(node, "pad_before") != get_attribute(node, "pad_after")) {
    return nullptr;
  }
  std::string config = precision;
  for (const char* name : {"groups", "pad_before", "strides", "dilations"}) {
    for (const int64_t number : get_attribute(node, name)) config += " " + std::to_string(number);
  }
  return make_claim({{node->operands[0], kChannelsLast}, {node->operands[1], kChannelsLast}},
                    kChannelsLast, config);
}

// One per GPU. The handle stores the stream, so a mutex serializes its use.
struct DeviceHandle {
  static DeviceHandle& get_or_create(DLDevice device) {
    static std::mutex mutex;
    static std::map<int, DeviceHandle> handles;
    const std::lock_guard lock(mutex);
    DeviceHandle& device_handle = handles[device.device_id];
    if (device_handle.handle == nullptr) CHECKED(cudnnCreate, &device_handle.handle);
    return device_handle;
  }

  cudnnHandle_t handle = nullptr;
  std::mutex mutex;
};

// Converts an NHWC shape to cuDNN's NCHW order.
std::array<int, 4> get_nchw_extents(const DLTensor& tensor) {
  if (ffi::element_count(tensor) > INT32_MAX)
    throw ffi::Error("ValueError", "a cuDNN tensor must have fewer than 2^31 elements, got " +
                                       std::to_string(ffi::element_count(tensor)));
  auto get_extent = [&](int axis) { return static_cast<int>(tensor.shape[axis]); };
  return {get_extent(0), get_extent(3), get_extent(1), get_extent(2)};
}

class ConvolutionStep {
 public:
  static constexpr int64_t kScratchBytes = int64_t{128} << 20U;

  ConvolutionStep(const char* config, DLDevice device)
      : device_(device), device_handle_(DeviceHandle::get_or_create(device)) {
    std::istringstream tokens(config);
    std::string precision;
    tokens >> precision;
    for (int& number : params_) tokens >> number;
    // cuDNN has no mode that rounds float32 to bfloat16, and TF32 is at least as exact.
    math_ = precision == "float32"   ? CUDNN_FMA_MATH
            : precision == "float16" ? CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION
                                     : CUDNN_DEFAULT_MATH;
  }

  void run(std::span<const DLTensor* const> tensors) {
    const DLTensor& input = *tensors[0];
    const DLTensor& weights = *tensors[1];
    const DLTensor& result = *tensors[2];
    const std::lock_guard lock(device_handle_.mutex);
    CHECKED(cudnnSetStream, device_handle_.handle,
            static_cast<cudaStream_t>(ffi::current_stream(device_)));
    IntVector shapes(input.shape, input.shape + 4);
    shapes.insert(shapes.end(), weights.shape, weights.shape + 4);
    const auto plan =
        plans_.get_or_create(shapes, [&] { return create_plan(input, weights, result); });
    const float one = 1;
    const float zero = 0;
    CHECKED(cudnnConvolutionForward, device_handle_.handle, &one, plan->input.get(), input.data,
            plan->weights.get(), weights.data, plan->descriptor.get(), plan->algorithm,
            tensors[3]->data, kScratchBytes, &zero, plan->result.get(), result.data);
  }

 private:
  struct Plan {
    std::shared_ptr<cudnnTensorStruct> input;
    std::shared_ptr<cudnnTensorStruct> result;
    std::shared_ptr<cudnnFilterStruct> weights;
    std::shared_ptr<cudnnConvolutionStruct> descriptor;
    cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
  };

  static std::shared_ptr<cudnnTensorStruct> create_tensor_descriptor(const DLTensor& tensor) {
    auto tensor_descriptor = make_owned(CUDNN(cudnnDestroyTensorDescriptor), [](auto* created) {
      CHECKED(cudnnCreateTensorDescriptor, created);
    });
    const auto [n, c, h, w] = get_nchw_extents(tensor);
    CHECKED(cudnnSetTensor4dDescriptor, tensor_descriptor.get(), CUDNN_TENSOR_NHWC,
            CUDNN_DATA_FLOAT, n, c, h, w);
    return tensor_descriptor;
  }

  Plan create_plan(const DLTensor& input, const DLTensor& weights, const DLTensor& result) const {
    Plan plan{create_tensor_descriptor(input), create_tensor_descriptor(result),
              make_owned(CUDNN(cudnnDestroyFilterDescriptor),
                         [](auto* created) { CHECKED(cudnnCreateFilterDescriptor, created); }),
              make_owned(CUDNN(cudnnDestroyConvolutionDescriptor), [](auto* created) {
                CHECKED(cudnnCreateConvolutionDescriptor, created);
              })};
    const auto [k, c, h, w] = get_nchw_extents(weights);
    CHECKED(cudnnSetFilter4dDescriptor, plan.weights.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, k,
            c, h, w);
    CHECKED(cudnnSetConvolution2dDescriptor, plan.descriptor.get(), params_[1], params_[2],
            params_[3], params_[4], params_[5], params_[6], CUDNN_CROSS_CORRELATION,
            CUDNN_DATA_FLOAT);
    CHECKED(cudnnSetConvolutionGroupCount, plan.descriptor.get(), params_[0]);
    CHECKED(cudnnSetConvolutionMathType, plan.descriptor.get(), math_);

    std::array<cudnnConvolutionFwdAlgoPerf_t, size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT>
        candidates{};
    int count = 0;
    CHECKED(cudnnGetConvolutionForwardAlgorithm_v7, device_handle_.handle, plan.input.get(),
            plan.weights.get(), plan.descriptor.get(), plan.result.get(), int{candidates.size()},
            &count, candidates.data());
    // FFT and Winograd, the algorithms after GEMM, propagate NaNs and huge values to neighbors.
    const auto* best =
        std::find_if(candidates.begin(), candidates.begin() + count, [](const auto& candidate) {
          return candidate.status == CUDNN_STATUS_SUCCESS && candidate.memory <= kScratchBytes &&
                 candidate.algo <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
        });
    if (best != candidates.begin() + count) plan.algorithm = best->algo;
    return plan;
  }

  DLDevice device_;
  DeviceHandle& device_handle_;
  std::array<int, 7> params_{};
  cudnnMathType_t math_ = CUDNN_FMA_MATH;
  PlanCache<Plan> plans_;
};

}  // namespace
}  // namespace tensmith::backends

extern "C" __attribute__((visibility("default"))) const TensmithBackend tensmith_backend = {
    sizeof(TensmithBackend), TENSMITH_BACKEND_VERSION, "cuda",
    tensmith::backends::claim_convolution,
    tensmith::backends::prepare_step<tensmith::backends::ConvolutionStep>};
