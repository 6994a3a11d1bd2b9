// The device's backend: a float32 matmul kernel. tensmith generates all other kernels.
#include <tensmith/backend.h>
#include <tensmith/ffi.h>

#include <algorithm>
#include <cstring>

#include "stream.h"

namespace custom_cpu {
namespace {

namespace ffi = tensmith::ffi;

const TensmithClaim* claim_matmul(const TensmithNode* node, const char* /*precision*/) {
  thread_local TensmithClaimedTensor inputs[2];
  thread_local const TensmithClaim matmul_claim{
      .struct_bytes = sizeof matmul_claim, .input_count = 2, .inputs = inputs, .recipe = "matmul"};
  if (std::strcmp(node->operation, "matmul") != 0 || node->rank != 2 ||
      node->operands[1]->rank != 2 || !ffi::same_dtype(node->dtype, ffi::dtype_of<float>())) {
    return nullptr;
  }
  inputs[0] = {node->operands[0]};
  inputs[1] = {node->operands[1]};
  return &matmul_claim;
}

// The DLTensors are valid only during this call, so the closure captures by value.
void enqueue_matmul(const DLTensor* lhs, const DLTensor* rhs, const DLTensor* result,
                    const DLTensor* /*scratch*/) {
  const auto* a = static_cast<const float*>(lhs->data);
  const auto* b = static_cast<const float*>(rhs->data);
  auto* c = static_cast<float*>(result->data);
  const int64_t rows = lhs->shape[0];
  const int64_t k_extent = lhs->shape[1];
  const int64_t columns = rhs->shape[1];
  static_cast<TensmithStream*>(ffi::current_stream(result->device))->enqueue([=] {
    std::fill_n(c, rows * columns, 0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < k_extent; ++k) {
        for (int64_t column = 0; column < columns; ++column)
          c[row * columns + column] += a[row * k_extent + k] * b[k * columns + column];
      }
    }
  });
}

TensmithObject* prepare_matmul(const char* /*config*/, DLDevice /*device*/,
                               int64_t* scratch_bytes) {
  *scratch_bytes = 0;
  return ffi::detail::guard_pointer([] { return ffi::Function(enqueue_matmul).release(); });
}

}  // namespace

extern const TensmithBackend kBackend = {sizeof(TensmithBackend), TENSMITH_BACKEND_VERSION,
                                         "custom_cpu", claim_matmul, prepare_matmul};

}  // namespace custom_cpu
