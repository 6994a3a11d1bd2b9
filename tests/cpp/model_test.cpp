#include <gmock/gmock.h>
#include <tensmith/runtime.h>

#include "ffi/capture_error.h"

namespace tensmith {
namespace {

using ffi::capture_error;
using testing::ElementsAre;
using testing::HasSubstr;

Model load_test_model(const std::string& name) {
  return Model::load(MODELS_DIRECTORY "/lib" + name + ".so", 2);
}

// A DLTensor view of caller-owned floats.
struct FloatView {
  explicit FloatView(std::span<float> elements) : size(std::ssize(elements)) {
    tensor = {elements.data(), ffi::kCpu, 1, ffi::dtype_of<float>(), &size};
  }
  FloatView(const FloatView&) = delete;

  int64_t size;
  DLTensor tensor{};
};

TEST(Model, RunsFormatVersion1) {
  const Model model = load_test_model("format_1");
  EXPECT_EQ(model.name(), "twice");
  EXPECT_EQ(model.inputs().at(0).shape.at(0).text, "n");
  std::vector<float> x(100000, 1.5F);
  const FloatView input(x);
  const ffi::Tensor y = model.run({&input.tensor}).at(0);
  EXPECT_EQ(std::ranges::count(y.elements<float>(), 3), x.size());

  const DLTensor* inputs[] = {&input.tensor};
  const KernelTime time = model.profile(inputs).at(0);
  EXPECT_THAT(std::tie(time.kernel, time.nodes, time.operations),
              testing::FieldsAre("scale", "Mul", 7));
  const FloatView thirteen({x.data(), 13});
  EXPECT_EQ(capture_error([&] { return model.run({&thirteen.tensor}); }),
            "ValueError: unlucky: 13 (with n = 13)");
}

TEST(Model, RejectsModelThatRequiresNewerRuntime) {
  EXPECT_THAT(capture_error([] { load_test_model("newer_format"); }),
              HasSubstr("version 1000, which needs a newer"));
  EXPECT_THAT(capture_error([] { load_test_model("newer_host"); }),
              HasSubstr("need a newer tensmith"));
}

TEST(Model, WritesIntoPreallocatedOutputs) {
  const Model model = load_test_model("format_1");
  float memory[] = {1, 2, 3, 0, 0, 0};
  const FloatView x({memory, 3});
  const FloatView y({memory + 3, 3});
  model.run_into({&x.tensor}, {&y.tensor});
  EXPECT_THAT(memory, ElementsAre(1, 2, 3, 2, 4, 6));

  const FloatView too_short({memory + 3, 2});
  const FloatView overlapping({memory + 2, 3});
  auto capture_run_into_error = [&](const DLTensor* output) {
    return capture_error([&] { model.run_into({&x.tensor}, {output}); });
  };
  EXPECT_EQ(capture_run_into_error(&too_short.tensor),
            "ValueError: output \"y\" must be float32[3], but is float32[2]");
  EXPECT_EQ(capture_run_into_error(&overlapping.tensor),
            "ValueError: output \"y\" shares memory with input \"x\"");
  EXPECT_EQ(capture_run_into_error(nullptr), "TypeError: output \"y\" is null");
  EXPECT_THAT(capture_error([&] { model.run_into({&x.tensor}, {}); }),
              HasSubstr("1 output(s), got 0"));
  EXPECT_THAT(memory, ElementsAre(1, 2, 3, 2, 4, 6));

  const FloatView none({});
  model.run_into({&none.tensor}, {&none.tensor});
}

TEST(Model, CallsOutputAllocatorWithComputedShape) {
  const Model model = load_test_model("format_1");
  float elements[] = {1, 2, 3};
  const FloatView x(elements);
  const DLTensor* inputs[] = {&x.tensor};
  std::vector<float> y;
  model.run_into(inputs, [&](size_t /*output*/, std::span<const int64_t> shape) {
    y.resize(shape[0]);
    return y.data();
  });
  EXPECT_THAT(y, ElementsAre(2, 4, 6));

  auto throw_on_allocate = [](size_t, std::span<const int64_t>) -> void* {
    throw std::length_error("full");
  };
  EXPECT_THROW(model.run_into(inputs, throw_on_allocate), std::length_error);
  EXPECT_EQ(capture_error([&] { model.run_into(inputs, [](auto...) { return nullptr; }); }),
            "ValueError: output \"y\" has no data");
}

}  // namespace
}  // namespace tensmith
