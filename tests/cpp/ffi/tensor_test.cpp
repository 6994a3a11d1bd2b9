#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>

#include "capture_error.h"

namespace tensmith::ffi {
namespace {

TEST(Tensor, EmptyIsAlignedContiguousAndWritable) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> shape(random() % 6);
    for (int64_t& size : shape) size = static_cast<int64_t>(random() % 5);
    const Tensor tensor = Tensor::empty(shape, dtype_of<int16_t>());
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor->data) % 64, 0);
    EXPECT_TRUE(is_contiguous(tensor.dl_tensor()));
    std::ranges::fill(tensor.elements<int16_t>(), -1);
    EXPECT_TRUE(std::ranges::equal(tensor.shape(), shape));
  }
}

TEST(Tensor, EmptyRejectsNegativeAndOverflowingShapes) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  EXPECT_EQ(capture_error_kind([] { Tensor::empty({-1}, dtype_of<float>()); }), "ValueError");
  EXPECT_EQ(capture_error_kind([] { Tensor::empty({kHuge, kHuge}, dtype_of<bool>()); }),
            "MemoryError");
  EXPECT_EQ(capture_error_kind([] { Tensor::empty({kHuge}, dtype_of<double>()); }), "MemoryError");
}

TEST(Tensor, ContiguityIgnoresUnusedStrides) {
  const auto has_contiguous_layout = [](std::vector<int64_t> shape, std::vector<int64_t> strides) {
    return is_contiguous({.ndim = 2, .shape = shape.data(), .strides = strides.data()});
  };
  EXPECT_TRUE(has_contiguous_layout({2, 3}, {3, 1}));
  EXPECT_TRUE(has_contiguous_layout({1, 3}, {99, 1}));
  EXPECT_TRUE(has_contiguous_layout({0, 3}, {1, 7}));
  EXPECT_FALSE(has_contiguous_layout({2, 3}, {1, 2}));
  EXPECT_FALSE(has_contiguous_layout({2, 3}, {0, 1}));
}

TEST(Tensor, WrapRetainsOwnerAcrossDLPackRoundTrip) {
  const auto memory = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3});
  int64_t size = 2;
  const DLTensor view{memory->data(), kCpu, 1, dtype_of<float>(), &size, nullptr, sizeof(float)};
  {
    const Tensor tensor = Tensor::from_dlpack(Tensor::wrap(view, memory, true).to_dlpack());
    EXPECT_EQ(memory.use_count(), 2);
    EXPECT_EQ(tensor.strides()[0], 1);
    EXPECT_EQ(tensor.elements<const float>()[0], 2);
    EXPECT_EQ(capture_error([&] { return tensor.elements<float>(); }),
              "ValueError: the tensor is read-only");
    EXPECT_EQ(capture_error([&] { return tensor.elements<const int>(); }),
              "TypeError: expected a tensor of int32, got float32");
  }
  size = -1;
  EXPECT_EQ(capture_error_kind([&] { Tensor::wrap(view, memory); }), "ValueError");
  EXPECT_EQ(memory.use_count(), 1);
}

TEST(Tensor, PassesConstPointerAsReadOnly) {
  const Tensor tensor = Tensor::empty({1}, dtype_of<float>());
  const Function write([](DLTensor* x) { return x->ndim; });
  DLTensor writable = tensor.dl_tensor();
  EXPECT_EQ(write(tensor).as<int>(), 1);
  EXPECT_EQ(write(&writable).as<int>(), 1);
  EXPECT_EQ(capture_error_kind([&] { write(&tensor.dl_tensor()); }), "ValueError");
}

TEST(Names, DTypesAndDevicesRoundTrip) {
  for (const char* name : {"bool", "int4", "uint64", "float32x4", "bfloat16", "complex128",
                           "float8_e4m3", "float8_e4m3fnuz", "float4_e2m1fnx2"}) {
    EXPECT_EQ(dtype_name(dtype_from_name(name)), name);
  }
  for (const char* name : {"cpu", "cuda:3", "cuda_host:0", "opencl:1"}) {
    EXPECT_EQ(device_name(device_from_name(name)), name);
  }
  EXPECT_TRUE(same_dtype(dtype_from_name("bool"), {6, 8, 1}));
  EXPECT_EQ(dtype_name({200, 8, 1}), "code200_8");
}

TEST(Names, RejectsMalformedNames) {
  for (const char* name :
       {"", "float", "int0", "int256", "int7", "float32x0", "float32 ", "bool8"}) {
    EXPECT_EQ(capture_error_kind([&] { dtype_from_name(name); }), "ValueError") << name;
  }
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda0"}) {
    EXPECT_EQ(capture_error_kind([&] { device_from_name(name); }), "ValueError") << name;
  }
}

}  // namespace
}  // namespace tensmith::ffi
