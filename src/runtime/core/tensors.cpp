#include "runtime/core/tensors.h"

#include "runtime/core/input_rules.h"

namespace tensmith::runtime {
namespace {

template <typename Element>
Element* gather_strided(const DLTensor& tensor, int axis, const char* source,
                        Element* destination) {
  const int64_t stride = tensor.strides[axis] * static_cast<int64_t>(sizeof(Element));
  const int64_t count = tensor.shape[axis];
  if (axis + 1 < tensor.ndim) {
    for (int64_t i = 0; i < count; ++i)
      destination = gather_strided(tensor, axis + 1, source + i * stride, destination);
    return destination;
  }
  if (stride == sizeof(Element)) {
    __builtin_memcpy(destination, source, count * sizeof(Element));
  } else {
    for (int64_t i = 0; i < count; ++i)
      __builtin_memcpy(destination + i, source + i * stride, sizeof(Element));
  }
  return destination + count;
}

Error& write_shape(Error& error, const int64_t* shape, int64_t rank) {
  error << "[";
  for (int64_t axis = 0; axis < rank; ++axis) error << (axis > 0 ? ", " : "") << shape[axis];
  return error << "]";
}

// Validates one tensor against a port. `shape` is the expected output shape, or null for an input.
struct TensorCheck {
  const TensmithPort& port;
  const DLTensor* tensor;
  const int64_t* shape;
  Error& error;

  [[gnu::cold]] Error& raise(const char* kind) const {
    return write_port_name(error.raise(kind), shape != nullptr ? "output" : "input", port);
  }

  [[gnu::cold]] bool report_mismatch(const char* kind) const {
    write_type(raise(kind) << " must be ", port, shape) << ", but is " << tensor->dtype;
    write_shape(error, tensor->shape, tensor->ndim);
    return false;
  }

  [[gnu::always_inline]] bool check_type_and_rank() const {
    if (tensor == nullptr) {
      raise("TypeError") << " is null";
      return false;
    }
    if (tensor->device.device_type != kDLCPU && tensor->device.device_type != kDLCUDAHost) {
      raise("ValueError") << " is on " << tensor->device << ", but the model runs on the CPU";
      return false;
    }
    const DLDataType expected = get_storage_dtype(port);
    const DLDataType actual = tensor->dtype;
    if (actual.code != expected.code || actual.bits != expected.bits || actual.lanes != 1)
      return report_mismatch("TypeError");
    if (tensor->ndim != port.rank) return report_mismatch("ValueError");
    if (tensor->data == nullptr && compute_byte_count(port, tensor->shape) > 0) {
      raise("ValueError") << " has no data";
      return false;
    }
    return true;
  }
};

}  // namespace

int64_t compute_byte_count(const TensmithPort& port, const int64_t* shape) {
  int64_t bytes = get_storage_dtype(port).bits / 8;
  bool fits = true;
  bool is_empty = false;
  for (int64_t axis = 0; axis < port.rank; ++axis) {
    if (shape[axis] < 0) return -1;
    is_empty |= shape[axis] == 0;
    fits &= !__builtin_mul_overflow(bytes, shape[axis], &bytes);
  }
  return fits || is_empty ? bytes : -1;
}

void copy_to_contiguous(const DLTensor& tensor, void* destination) {
  switch (tensor.dtype.bits) {
    case 8:
      gather_strided(tensor, 0, get_data_pointer(tensor), static_cast<uint8_t*>(destination));
      break;
    case 16:
      gather_strided(tensor, 0, get_data_pointer(tensor), static_cast<uint16_t*>(destination));
      break;
    case 32:
      gather_strided(tensor, 0, get_data_pointer(tensor), static_cast<uint32_t*>(destination));
      break;
    default:
      gather_strided(tensor, 0, get_data_pointer(tensor), static_cast<uint64_t*>(destination));
      break;
  }
}

Error& write_port_name(Error& error, const char* role, const TensmithPort& port) {
  return error << role << " \"" << port.name << "\"";
}

Error& write_type(Error& error, const TensmithPort& port, const int64_t* shape) {
  error << get_port_dtype(port);
  if (shape != nullptr) return write_shape(error, shape, port.rank);
  error << "[";
  for (int64_t axis = 0; axis < port.rank; ++axis)
    error << (axis > 0 ? ", " : "") << port.shape[axis].text;
  return error << "]";
}

bool check_input_count(const TensmithModel& model, int64_t count, Error& error) {
  if (count == model.input_count) return true;
  error.raise("TypeError") << "the model takes ";
  if (model.default_count > 0) error << count_required_inputs(model) << " to ";
  error << model.input_count << " input(s) (";
  for (int64_t i = 0; i < model.input_count; ++i)
    error << (i > 0 ? ", \"" : "\"") << model.inputs[i].name << "\"";
  error << "), but got " << count;
  return false;
}

void describe_failure(const TensmithModel& model, const int64_t* sizes, int64_t failure,
                      const char* message, int64_t value, Error& error) {
  error.raise("ValueError") << message;
  if (failure == kTensmithBadIndex) error << ": " << value;
  int64_t size_index = 0;  // Sizes are numbered in the order they first appear.
  for (int64_t i = 0; i < model.input_count; ++i) {
    const TensmithPort& port = model.inputs[i];
    for (int64_t axis = 0; axis < port.rank; ++axis) {
      if (port.shape[axis].variable != size_index) continue;
      error << (size_index > 0 ? ", " : " (with ") << port.shape[axis].text << " = "
            << sizes[size_index];
      ++size_index;
    }
  }
  if (size_index > 0) error << ")";
}

bool check_input(const TensmithPort& port, const DLTensor* tensor, int64_t* sizes, Error& error) {
  const TensorCheck input{port, tensor, nullptr, error};
  if (!input.check_type_and_rank()) return false;
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    const TensmithDimension& expected = port.shape[axis];
    const int64_t actual = tensor->shape[axis];
    if (actual < 0 || (expected.variable < 0 && actual != expected.size))
      return input.report_mismatch("ValueError");
    if (expected.variable < 0) continue;
    int64_t& size = sizes[expected.variable];
    if (size >= 0 && size != actual) {
      input.report_mismatch("ValueError");
      error << ": " << expected.text << " is " << size << " in an earlier dimension";
      return false;
    }
    size = actual;
  }
  return true;
}

bool check_output(const TensmithPort& port, const DLTensor* tensor, const int64_t* shape,
                  Error& error) {
  const TensorCheck output{port, tensor, shape, error};
  if (!output.check_type_and_rank()) return false;
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    if (tensor->shape[axis] != shape[axis]) return output.report_mismatch("ValueError");
  }
  if (has_contiguous_strides(*tensor)) return true;
  output.raise("ValueError") << " must be contiguous and row-major";
  return false;
}

}  // namespace tensmith::runtime
