// A library of kernels for Python. Build it and use it with:
//
//   c++ -O2 -shared kernels.cpp -o kernels.so $(tensmith config --cflags --ldflags)
//   python main.py kernels.so
#include <tensmith/ffi.h>

#include <algorithm>

using tensmith::ffi::Class;
using tensmith::ffi::Function;
using tensmith::ffi::Tensor;

namespace {

int64_t add_ints(int64_t a, int64_t b) { return a + b; }

Tensor relu(const Tensor& x) {
  const auto inputs = x.elements<const float>();
  Tensor y = Tensor::empty(x.shape(), x.dtype());
  std::ranges::transform(inputs, y.elements<float>().begin(),
                         [](float value) { return std::max(value, 0.0F); });
  return y;
}

double integrate(const Function& f, double from, double to, int steps) {
  if (steps < 1) throw tensmith::ffi::Error("ValueError", "steps must be at least 1");
  const double width = (to - from) / steps;
  double sum = 0;
  for (int i = 0; i < steps; ++i) sum += f(from + (i + 0.5) * width).as<double>();
  return sum * width;
}

struct RunningMean {
  void add(double value) { mean += (value - mean) / static_cast<double>(++count); }

  int64_t count = 0;
  double mean = 0;
};

}  // namespace

TENSMITH_EXPORT(add, add_ints, {.brief = true});
TENSMITH_EXPORT(relu, relu, {.doc = "Replaces negative elements with zero."});
TENSMITH_EXPORT(integrate, integrate);
TENSMITH_EXPORT(RunningMean, Class<RunningMean>()
                                 .constructor<>()
                                 .read_only_field("count", &RunningMean::count)
                                 .read_only_field("mean", &RunningMean::mean)
                                 .method("add", &RunningMean::add));
