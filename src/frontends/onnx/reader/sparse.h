// Sparse initializers and constants.
#pragma once

#include "frontends/onnx/model.h"

namespace tensmith::onnx {

// `indices` holds a row-major linear index, or a row of coordinates, for each of `values`.
Tensor to_dense(const Tensor& values, const Tensor& indices, const std::vector<int64_t>& shape);

}  // namespace tensmith::onnx
