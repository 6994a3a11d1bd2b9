#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace tensmith {

// The format that float32 GEMMs may round their operands to.
enum class Precision { kFloat32, kTf32, kFloat16, kBFloat16 };

inline constexpr std::array kPrecisionNames = {"float32", "tf32", "float16", "bfloat16"};

inline const char* get_precision_name(Precision precision) {
  return kPrecisionNames[static_cast<size_t>(precision)];
}

inline std::optional<Precision> parse_precision(std::string_view name) {
  const size_t index = std::ranges::find(kPrecisionNames, name) - kPrecisionNames.begin();
  if (index == kPrecisionNames.size()) return std::nullopt;
  return static_cast<Precision>(index);
}

}  // namespace tensmith
