// Reads the elements of ONNX tensors in each of their encodings.
#pragma once

#include "frontends/onnx/model.h"
#include "frontends/onnx/reader/external_data.h"

namespace onnx {
class TensorProto;
}

namespace tensmith::onnx {

class TensorReader {
 public:
  // `owner` keeps the protobuf alive for the tensors that point into it. `external_data` is null
  // for a model in memory.
  TensorReader(std::shared_ptr<const void> owner, ExternalData* external_data)
      : owner_(std::move(owner)), external_data_(external_data) {}

  // Throws InvalidInput if the data size does not match the shape and element type.
  Tensor read_tensor(const ::onnx::TensorProto& proto);

 private:
  using Bytes = std::shared_ptr<const std::byte>;

  Bytes read_bytes(const ::onnx::TensorProto& proto, ir::DType dtype, size_t bytes);
  Bytes read_external_data(const ::onnx::TensorProto& proto, size_t bytes);

  std::shared_ptr<const void> owner_;
  ExternalData* external_data_;
};

}  // namespace tensmith::onnx
