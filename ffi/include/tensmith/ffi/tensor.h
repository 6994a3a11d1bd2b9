#pragma once

#include <tensmith/ffi/convert.h>

#include <initializer_list>

namespace tensmith::ffi {

// A reference-counted tensor. Unlike a DLTensor*, it may outlive the call that passed it, and be
// returned. Copies share their elements.
class Tensor : public Object {
 public:
  using Object::Object;

  // Uninitialized, row-major, on the CPU and aligned to 64 bytes. It takes one allocation.
  static Tensor empty(std::span<const int64_t> shape, DLDataType dtype) {
    return Tensor(checked(tensmith_ffi_tensor_empty(shape.data(), shape.size(), dtype)));
  }
  static Tensor empty(std::initializer_list<int64_t> shape, DLDataType dtype) {
    return empty(std::span(shape.begin(), shape.size()), dtype);
  }

  // A tensor over memory on any device. `owner` is destroyed with the tensor's last reference.
  template <class Owner>
  static Tensor wrap(const DLTensor& memory, Owner owner, bool read_only = false) {
    return Tensor(checked(tensmith_ffi_tensor_wrap(
        &memory, read_only ? kTensmithReadOnly : 0, new Owner(std::move(owner)),
        [](void* context) { delete static_cast<Owner*>(context); })));
  }

  static Tensor from_dlpack(DLManagedTensorVersioned* managed) {
    return Tensor(checked(tensmith_ffi_tensor_from_dlpack(managed)));
  }
  [[nodiscard]] DLManagedTensorVersioned* to_dlpack() const {
    DLManagedTensorVersioned* managed = tensmith_ffi_tensor_to_dlpack(handle());
    if (managed == nullptr) detail::throw_raised();
    return managed;
  }

  [[nodiscard]] const DLTensor& dl_tensor() const { return body<TensmithTensorObject>().tensor; }
  const DLTensor* operator->() const { return &dl_tensor(); }

  [[nodiscard]] size_t rank() const { return static_cast<size_t>(dl_tensor().ndim); }
  [[nodiscard]] std::span<const int64_t> shape() const { return {dl_tensor().shape, rank()}; }
  [[nodiscard]] std::span<const int64_t> strides() const { return {dl_tensor().strides, rank()}; }
  [[nodiscard]] DLDataType dtype() const { return dl_tensor().dtype; }
  [[nodiscard]] DLDevice device() const { return dl_tensor().device; }
  [[nodiscard]] int64_t size() const { return element_count(dl_tensor()); }
  [[nodiscard]] bool is_read_only() const { return (handle()->flags & kTensmithReadOnly) != 0; }

  // The elements of a contiguous CPU tensor of T; any other tensor throws. T must be const for a
  // read-only tensor.
  template <class T>
  [[nodiscard]] std::span<T> elements() const {
    require_elements(dtype_of<std::remove_const_t<T>>(), !std::is_const_v<T>);
    return {static_cast<T*>(first_element(dl_tensor())), static_cast<size_t>(size())};
  }

  static std::string type_name() { return "Tensor"; }
  static Tensor from_value(const TensmithValue& value) {
    return Tensor(detail::retain_object(value, kTensmithTensor, "Tensor"));
  }

 private:
  void require_elements(DLDataType expected, bool writes) const {
    if (!same_dtype(dtype(), expected)) {
      detail::fail("TypeError",
                   "expected a tensor of " + dtype_name(expected) + ", got " + dtype_name(dtype()));
    }
    if (device().device_type != kDLCPU && device().device_type != kDLCUDAHost) {
      detail::fail("ValueError", "expected a tensor on the CPU, got " + device_name(device()));
    }
    if (!is_contiguous(dl_tensor())) detail::fail("ValueError", "the tensor is not contiguous");
    if (writes && is_read_only()) detail::fail("ValueError", "the tensor is read-only");
  }
};

}  // namespace tensmith::ffi
