// Hand-computed references. ctest runs this with the library's path before a wheel is built.
#include <tensmith/op_registry.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace {

namespace ffi = tensmith::ffi;

struct TestTensor {
  std::vector<int64_t> shape;
  std::vector<float> elements;
};

bool check_op(const std::string& name, std::vector<TestTensor> args,
              const tensmith::OpAttributes& attributes, const std::vector<float>& expected) {
  std::vector<DLTensor> tensors;
  tensors.reserve(args.size());
  std::vector<const DLTensor*> inputs;
  inputs.reserve(args.size());
  for (auto& [shape, elements] : args) {
    tensors.push_back({elements.data(), ffi::kCpu, static_cast<int>(shape.size()),
                       ffi::dtype_of<float>(), shape.data(), nullptr, 0});
    inputs.push_back(&tensors.back());
  }
  const ffi::Tensor y = tensmith::call_op("mamba_ops::" + name, inputs, attributes)[0];
  const bool matches = std::ranges::equal(y.elements<float>(), expected,
                                          [](float a, float b) { return std::fabs(a - b) < 1e-5; });
  if (!matches) std::printf("%s gives the wrong values\n", name.c_str());
  return matches;
}

}  // namespace

int main(int /*count*/, char** arguments) try {
  tensmith::load_ops(arguments[1]);
  const TestTensor row{{2}, {1, 7}};
  const TestTensor weight{{2}, {5, 10}};
  const TestTensor steps{{1, 1, 3}, {1, 2, 3}};
  const TestTensor ones{{1, 1, 3}, {1, 1, 1}};
  const TestTensor halving{{1, 1}, {-std::log(2.0F)}};
  const tensmith::OpAttributes exact = {{"eps", 0.0}};
  const bool results[] = {
      check_op("rms_norm", {row, weight}, exact, {1, 14}),
      check_op("layer_norm", {row, weight, row}, exact, {-4, 17}),
      check_op("add_rms_norm", {row, row, weight}, exact, {1, 14}),
      check_op("add_layer_norm", {row, row, weight}, exact, {-5, 10}),
      check_op("causal_conv1d", {steps, {{1, 2}, {10, 1}}}, {}, {1, 12, 23}),
      check_op("selective_scan", {steps, ones, halving, ones, ones}, {}, {1, 2.5, 4.25}),
  };
  return std::ranges::count(results, false) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
