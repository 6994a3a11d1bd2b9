#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace tensmith {

// Reproducible across standard libraries, unlike the standard distributions.
class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  // Both ends are included.
  int64_t sample_integer(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }

  template <typename T>
  T sample_element(const std::vector<T>& options) {
    return options[sample_integer(0, std::ssize(options) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tensmith
