#include "frontends/onnx/reader/sparse.h"

#include <algorithm>
#include <cstring>

#include "ir/sym/shape.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

// Otherwise a small file could request an unbounded allocation.
constexpr int64_t kMaxDenseBytes = int64_t{1} << 32U;

}  // namespace

Tensor to_dense(const Tensor& values, const Tensor& indices, const std::vector<int64_t>& shape) {
  const int64_t element_bytes = to_dtype(values.element_type).get_byte_size();
  const ir::DType index_type = to_dtype(indices.element_type);
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    throw_invalid_input("its dimensions must be non-negative, got {}",
                        to_string(ir::Shape(shape.begin(), shape.end())));
  }
  const int64_t count = ir::get_element_count({shape.begin(), shape.end()}).value();
  if (count > kMaxDenseBytes / element_bytes) {
    throw_unsupported("its dense form ({} elements of {} bytes) exceeds the 4 GB limit", count,
                      element_bytes);
  }
  const bool is_flat = indices.shape == values.shape;
  if (values.shape.size() != 1 || !index_type.is_integer() ||
      (!is_flat && indices.shape != std::vector<int64_t>{values.shape[0], std::ssize(shape)})) {
    throw_invalid_input(
        "values must have shape [NNZ], and indices must be integers of shape [NNZ] or "
        "[NNZ, {}]; got {} and {}",
        shape.size(), to_string(ir::Shape(values.shape.begin(), values.shape.end())),
        to_string(ir::Shape(indices.shape.begin(), indices.shape.end())));
  }

  const auto dense = std::make_shared<std::vector<std::byte>>(count * element_bytes);
  const std::byte* next_index = indices.data.get();
  const std::vector<int64_t> extents = is_flat ? std::vector{count} : shape;
  for (int64_t i = 0; i < values.shape[0]; ++i) {
    int64_t flat_index = 0;
    for (const int64_t extent : extents) {
      const int64_t index = ir::Scalar::load(index_type, next_index).to_integer();
      next_index += index_type.get_byte_size();
      if (index < 0 || index >= extent)
        throw_invalid_input("the index {} is out of range [0, {})", index, extent);
      flat_index = flat_index * extent + index;
    }
    std::memcpy(dense->data() + flat_index * element_bytes, values.data.get() + i * element_bytes,
                element_bytes);
  }
  return {values.element_type, shape, {dense, dense->data()}};
}

}  // namespace tensmith::onnx
