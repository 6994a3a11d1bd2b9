// Functions over each kind of value and tensor.
#include <tensmith/ffi.h>

#include <algorithm>
#include <map>
#include <numeric>

using namespace tensmith::ffi;

namespace {

int64_t add_ints(int64_t a, int64_t b) { return a + b; }

// Follows the strides, to check what the binding reports.
double sum_strided(const DLTensor& x, int axis, const float* start) {
  if (axis == x.ndim) return *start;
  double sum = 0;
  for (int64_t i = 0; i < x.shape[axis]; ++i) {
    sum += sum_strided(x, axis + 1, start + i * x.strides[axis]);
  }
  return sum;
}

Tensor iota(int64_t size) {
  Tensor result = Tensor::empty({size}, dtype_of<float>());
  const auto elements = result.elements<float>();
  std::iota(elements.begin(), elements.end(), 0.0F);
  return result;
}

Any& get_retained() {
  static Any value;
  return value;
}

}  // namespace

TENSMITH_EXPORT(add, add_ints);
TENSMITH_EXPORT(brief_add, add_ints, {.brief = true, .doc = "Adds \"\"\" quickly \\"});
TENSMITH_EXPORT(echo, [](const Any& value) { return value; });
TENSMITH_EXPORT(type_name, [](AnyView value) { return value.type_name(); });
TENSMITH_EXPORT(collect, [](std::span<const AnyView> arguments) { return Array(arguments); });
TENSMITH_EXPORT(echo_uint8, [](uint8_t value) { return value; });
TENSMITH_EXPORT(scale, [](double x, std::optional<double> by) { return x * by.value_or(2); });
TENSMITH_EXPORT(greet, [](std::string_view name) { return "hello, " + std::string(name); });
TENSMITH_EXPORT(byte_count, [](const Bytes& data) { return data.size(); });
TENSMITH_EXPORT(divide, [](int a, int b) { return std::pair(a / b, a % b); });
TENSMITH_EXPORT(sum_groups, [](const std::map<std::string, std::vector<int>>& groups) {
  std::map<std::string, int> totals;
  for (const auto& [name, items] : groups) totals[name] = std::reduce(items.begin(), items.end());
  return totals;
});
TENSMITH_EXPORT(as_dtype, [](DLDataType dtype) { return dtype; });
TENSMITH_EXPORT(as_device, [](DLDevice device) { return device; });
TENSMITH_EXPORT(as_shape, [](const Shape& shape) { return shape; });
TENSMITH_EXPORT(call_export, [](const Module& module, std::string_view name, int a, int b) {
  return module.function(name)(a, b);
});
TENSMITH_EXPORT(retain, [](const Any& value) { get_retained() = value; });
TENSMITH_EXPORT(get_retained, [] { return get_retained(); });

TENSMITH_EXPORT(sum, [](const DLTensor* x) {
  return sum_strided(*x, 0, static_cast<const float*>(first_element(*x)));
});
TENSMITH_EXPORT(fill, [](DLTensor* x, float value) {
  std::fill_n(static_cast<float*>(x->data), element_count(*x), value);
});
TENSMITH_EXPORT(iota, iota);
TENSMITH_EXPORT(empty,
                [](const Shape& shape, DLDataType dtype) { return Tensor::empty(shape, dtype); });
TENSMITH_EXPORT(get_stream, [](const DLTensor* x) { return current_stream(x->device); });
TENSMITH_EXPORT(call_on_stream, [](DLDevice device, void* stream, const Function& body) {
  const StreamScope scope(device, stream);
  return body();
});
// The result points to host memory, which is never read.
TENSMITH_EXPORT(relabel_device, [](const Tensor& x, DLDevice device) {
  DLTensor moved = x.dl_tensor();
  moved.device = device;
  return Tensor::wrap(moved, x);
});
