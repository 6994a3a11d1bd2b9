#include "frontends/onnx/reader/tensor_reader.h"

#include <onnx-ml.pb.h>

#include <charconv>
#include <cstring>

#include "frontends/common/error_handling.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

using ::onnx::TensorProto;
using Bytes = std::shared_ptr<const std::byte>;

std::optional<ir::DType> find_dtype(int64_t element_type) {
  switch (element_type) {
    case TensorProto::FLOAT: return ir::kFloat32;
    case TensorProto::DOUBLE: return ir::kFloat64;
    case TensorProto::BOOL: return ir::kBool;
    case TensorProto::INT8: return ir::kInt8;
    case TensorProto::INT16: return ir::kInt16;
    case TensorProto::INT32: return ir::kInt32;
    case TensorProto::INT64: return ir::kInt64;
    case TensorProto::UINT8: return ir::kUInt8;
    case TensorProto::UINT16: return ir::kUInt16;
    case TensorProto::UINT32: return ir::kUInt32;
    case TensorProto::UINT64: return ir::kUInt64;
    case TensorProto::FLOAT16: return ir::kFloat16;
    case TensorProto::BFLOAT16: return ir::kBFloat16;
    case TensorProto::FLOAT8E4M3FN: return ir::kFloat8E4M3FN;
    case TensorProto::FLOAT8E4M3FNUZ: return ir::kFloat8E4M3FNUZ;
    case TensorProto::FLOAT8E5M2: return ir::kFloat8E5M2;
    case TensorProto::FLOAT8E5M2FNUZ: return ir::kFloat8E5M2FNUZ;
    case TensorProto::INT4: return ir::kInt4;
    case TensorProto::UINT4: return ir::kUInt4;
    // The oldest supported onnx.proto has no enumerators for these values.
    case 23: return ir::kFloat4E2M1;
    case 24: return ir::kFloat8E8M0;
    case 25: return ir::kUInt2;
    case 26: return ir::kInt2;
    case 27: return ir::kFloat6E2M3;
    case 28: return ir::kFloat6E3M2;
    default: return std::nullopt;
  }
}

// Unpacks `count` elements of `bits` bits, least significant first, to one byte each.
Bytes unpack_sub_byte_elements(const std::byte* packed, size_t count, unsigned bits) {
  const auto elements = std::make_shared<std::vector<std::byte>>(count);
  for (size_t i = 0; i < count; ++i) {
    const size_t start = i * bits / 8;
    const unsigned shift = i * bits % 8;
    std::byte element = packed[start] >> shift;
    if (shift + bits > 8) element |= packed[start + 1] << (8 - shift);
    (*elements)[i] = element & static_cast<std::byte>((1U << bits) - 1);
  }
  return {elements, elements->data()};
}

size_t parse_byte_count(const ::onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  size_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw_invalid_input("the {} of its external data must be a non-negative integer, got {:?}",
                        entry.key(), text);
  }
  return count;
}

}  // namespace

Tensor TensorReader::read_tensor(const TensorProto& proto) {
  Tensor tensor{proto.data_type(), {proto.dims().begin(), proto.dims().end()}};
  const auto dtype = find_dtype(tensor.element_type);
  if (!dtype) return tensor;
  // 6-bit floats are the only sub-byte types that are not packed in int32_data.
  const bool is_raw = proto.data_location() == TensorProto::EXTERNAL || proto.has_raw_data();
  const unsigned width = dtype->bits == 6 && !is_raw ? 8 : dtype->bits;
  int64_t bits = width;
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(bits, extent, &bits)) {
      throw_invalid_input(
          "tensor {:?} has an invalid shape: dimension {} is negative or overflows the size",
          proto.name(), extent);
    }
  }
  tensor.data = read_bytes(proto, *dtype, (static_cast<size_t>(bits) + 7) / 8);
  if (width < 8) tensor.data = unpack_sub_byte_elements(tensor.data.get(), bits / width, width);
  return tensor;
}

Bytes TensorReader::read_bytes(const TensorProto& proto, ir::DType dtype, size_t bytes) {
  // Uses the low `width` bytes of each item of `field`.
  auto read_field = [&](const auto& field, size_t width) -> Bytes {
    if (field.size() * width != bytes) {
      throw_invalid_input("tensor {:?} has {} bytes, but its shape requires {}", proto.name(),
                          field.size() * width, bytes);
    }
    if (sizeof(*field.data()) == width) {
      return {owner_, reinterpret_cast<const std::byte*>(field.data())};
    }
    const auto narrowed = std::make_shared<std::vector<std::byte>>(bytes);
    for (size_t i = 0; i < bytes / width; ++i) {
      std::memcpy(narrowed->data() + i * width, field.data() + i, width);
    }
    return {narrowed, narrowed->data()};
  };
  const size_t width = dtype.get_byte_size();
  if (proto.data_location() == TensorProto::EXTERNAL) return read_external_data(proto, bytes);
  if (proto.has_raw_data()) return read_field(proto.raw_data(), 1);
  if (dtype == ir::kFloat32) return read_field(proto.float_data(), width);
  if (dtype == ir::kFloat64) return read_field(proto.double_data(), width);
  if (dtype == ir::kInt64) return read_field(proto.int64_data(), width);
  if (dtype == ir::kUInt32 || dtype == ir::kUInt64) return read_field(proto.uint64_data(), width);
  return read_field(proto.int32_data(), width);
}

Bytes TensorReader::read_external_data(const TensorProto& proto, size_t bytes) {
  Bytes data;
  frontends::with_error_context(fmt::format("tensor {:?}", proto.name()), [&] {
    std::string location;
    size_t offset = 0;
    size_t length = 0;
    for (const auto& entry : proto.external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = parse_byte_count(entry);
      if (entry.key() == "length") length = parse_byte_count(entry);
    }
    if (external_data_ == nullptr) {
      throw_invalid_input(
          "its data is in the file {:?}; pass the model's path so that it can be found", location);
    }
    // As in ONNX Runtime, length=0 means that the length is omitted.
    if (length != 0 && length != bytes) {
      throw_invalid_input("the length of its external data is {} bytes, but its shape requires {}",
                          length, bytes);
    }
    const MappedFile& file = external_data_->map_location(location);
    if (offset > file.size || bytes > file.size - offset) {
      throw_invalid_input("{:?} is truncated: it has {} bytes, but {} are required at offset {}",
                          location, file.size, bytes, offset);
    }
    data = {file.data, file.data.get() + offset};
  });
  return data;
}

ir::DType to_dtype(int64_t element_type) {
  if (const auto dtype = find_dtype(element_type)) return *dtype;
  const int number = static_cast<int>(element_type);
  if (number != element_type || !TensorProto::DataType_IsValid(number)) {
    throw_invalid_input("{} is not an ONNX element type", element_type);
  }
  throw_unsupported("the element type {} is not supported",
                    TensorProto::DataType_Name(static_cast<TensorProto::DataType>(number)));
}

}  // namespace tensmith::onnx
