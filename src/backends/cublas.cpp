// Runs float32 matmuls with a fused bias in cuBLASLt. The config is the precision and batch rank.
#include <cublasLt.h>

#include <functional>
#include <numeric>
#include <sstream>

#include "support.h"

namespace tensmith::backends {
namespace {

#define CUBLAS(name) TENSMITH_VENDOR("libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR), name)
#define CHECKED(name, ...) check_status(CUBLAS(name)(__VA_ARGS__), #name)

void check_status(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw ffi::Error(status == CUBLAS_STATUS_ALLOC_FAILED ? "MemoryError" : "RuntimeError",
                   std::string(function) + " failed with " + CUBLAS(cublasLtGetStatusName)(status));
}

const TensmithClaim* claim_matmul(const TensmithNode* result, const char* precision) {
  const TensmithNode* matmul = result;
  const TensmithNode* bias = nullptr;
  for (int operand_index = 0; operand_index < 2 && is_operation(result, "add") && bias == nullptr;
       ++operand_index) {
    matmul = result->operands[operand_index];
    if (is_operation(matmul, "matmul") && matmul->user_count == 1)
      bias = match_broadcast_vector(result->operands[1 - operand_index], result->rank - 1);
  }
  if (bias == nullptr) matmul = result;
  if (!is_operation(matmul, "matmul") || !is_float32(matmul)) return nullptr;
  std::vector<TensmithClaimedTensor> inputs = {{matmul->operands[0]}, {matmul->operands[1]}};
  if (bias != nullptr) inputs.push_back({bias});
  return make_claim(inputs, nullptr,
                    precision + (" " + std::to_string(get_attribute(matmul, "batch_rank")[0])));
}

// One thread-safe handle per GPU.
cublasLtHandle_t get_handle(DLDevice device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[device.device_id];
  if (handle == nullptr) CHECKED(cublasLtCreate, &handle);
  return handle;
}

// cuBLAS is column-major, so this computes the transposed result: rhs^T * lhs^T.
class MatmulStep {
 public:
  static constexpr int64_t kScratchBytes = int64_t{32} << 20U;

  MatmulStep(const char* config, DLDevice device) : device_(device), handle_(get_handle(device)) {
    std::string precision;
    std::istringstream(config) >> precision >> batch_rank_;
    compute_ = precision == "tf32"       ? CUBLAS_COMPUTE_32F_FAST_TF32
               : precision == "float16"  ? CUBLAS_COMPUTE_32F_FAST_16F
               : precision == "bfloat16" ? CUBLAS_COMPUTE_32F_FAST_16BF
                                         : CUBLAS_COMPUTE_32F;
  }

  void run(std::span<const DLTensor* const> tensors) {
    const DLTensor& lhs = *tensors[0];
    const DLTensor& result = *tensors[tensors.size() - 2];
    const DLTensor& scratch = *tensors.back();
    auto multiply_extents = [&](int begin, int end) {
      return std::reduce(lhs.shape + begin, lhs.shape + end, int64_t{1}, std::multiplies());
    };
    const int64_t batches = multiply_extents(0, batch_rank_);
    const int64_t rows = multiply_extents(batch_rank_, lhs.ndim - 1);
    const int64_t k_extent = lhs.shape[lhs.ndim - 1];
    const int64_t columns = result.shape[result.ndim - 1];

    // The descriptor stores the bias pointer, so it is created per call.
    const auto operation = make_owned(CUBLAS(cublasLtMatmulDescDestroy), [&](auto* created) {
      CHECKED(cublasLtMatmulDescCreate, created, compute_, CUDA_R_32F);
    });
    if (tensors.size() == 5) {
      const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
      CHECKED(cublasLtMatmulDescSetAttribute, operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE,
              &epilogue, sizeof epilogue);
      CHECKED(cublasLtMatmulDescSetAttribute, operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER,
              static_cast<const void*>(&tensors[2]->data), sizeof(void*));
    }
    const auto plan = plans_.get_or_create({batches, rows, k_extent, columns}, [&] {
      Plan created{create_layout(columns, k_extent, batches),
                   create_layout(k_extent, rows, batches), create_layout(columns, rows, batches)};
      created.algorithm = select_algorithm(operation.get(), created);
      return created;
    });
    const float one = 1;
    const float zero = 0;
    CHECKED(cublasLtMatmul, handle_, operation.get(), &one, tensors[1]->data, plan->rhs.get(),
            lhs.data, plan->lhs.get(), &zero, result.data, plan->result.get(), result.data,
            plan->result.get(), &plan->algorithm, scratch.data, kScratchBytes,
            static_cast<cudaStream_t>(ffi::current_stream(device_)));
  }

 private:
  using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;
  struct Plan {
    Layout rhs;
    Layout lhs;
    Layout result;
    cublasLtMatmulAlgo_t algorithm;
  };

  static Layout create_layout(int64_t inner, int64_t outer, int64_t batches) {
    Layout layout = make_owned(CUBLAS(cublasLtMatrixLayoutDestroy), [&](auto* created) {
      CHECKED(cublasLtMatrixLayoutCreate, created, CUDA_R_32F, inner, outer,
              std::max<int64_t>(inner, 1));
    });
    if (batches > INT32_MAX)
      throw ffi::Error("ValueError",
                       "the cuBLAS batch count must be below 2^31, got " + std::to_string(batches));
    const auto count = static_cast<int32_t>(batches);
    const int64_t stride = inner * outer;
    CHECKED(cublasLtMatrixLayoutSetAttribute, layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
            &count, sizeof count);
    CHECKED(cublasLtMatrixLayoutSetAttribute, layout.get(),
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride);
    return layout;
  }

  cublasLtMatmulAlgo_t select_algorithm(cublasLtMatmulDesc_t operation, const Plan& plan) const {
    const auto preference = make_owned(CUBLAS(cublasLtMatmulPreferenceDestroy), [&](auto* created) {
      CHECKED(cublasLtMatmulPreferenceCreate, created);
    });
    auto set_preference = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      CHECKED(cublasLtMatmulPreferenceSetAttribute, preference.get(), name, &value, sizeof value);
    };
    set_preference(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kScratchBytes});
    // The heuristic assumes 256-byte alignment by default.
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set_preference(name, uint32_t{16});
    }
    cublasLtMatmulHeuristicResult_t best{};
    int algorithm_count = 0;
    CHECKED(cublasLtMatmulAlgoGetHeuristic, handle_, operation, plan.rhs.get(), plan.lhs.get(),
            plan.result.get(), plan.result.get(), preference.get(), 1, &best, &algorithm_count);
    if (algorithm_count == 0)
      throw ffi::Error("RuntimeError", "cuBLASLt has no algorithm for this matmul");
    return best.algo;
  }

  DLDevice device_;
  cublasLtHandle_t handle_;
  int batch_rank_ = 0;
  cublasComputeType_t compute_ = CUBLAS_COMPUTE_32F;
  PlanCache<Plan> plans_;
};

}  // namespace
}  // namespace tensmith::backends

extern "C" __attribute__((visibility("default"))) const TensmithBackend tensmith_backend = {
    sizeof(TensmithBackend), TENSMITH_BACKEND_VERSION, "cuda", tensmith::backends::claim_matmul,
    tensmith::backends::prepare_step<tensmith::backends::MatmulStep>};
