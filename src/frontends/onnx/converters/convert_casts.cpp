// ONNX's dtype casts.
#include "frontends/onnx/converter.h"

namespace tensmith::onnx {
namespace {

Rounding get_rounding_mode(Context node) {
  const std::string mode = node.get_string("round_mode", "up");
  if (mode == "up") return Rounding::kUp;
  if (mode == "down") return Rounding::kDown;
  if (mode != "nearest")
    throw_invalid_input("round_mode must be up, down or nearest, got {:?}", mode);
  return Rounding::kNearest;
}

Value convert_cast(Context node, DType dtype) {
  const Value x = node.get_input(0);
  const bool saturate = node.get_bool("saturate", true);
  if (dtype == ir::kFloat8E8M0) return round_to_power_of_two(x, get_rounding_mode(node), saturate);
  const bool is_float8 = dtype.is_float() && dtype.bits == 8;
  return is_float8 && saturate ? saturating_cast(x, dtype) : cast(x, dtype);
}

DType get_target_dtype(Context node) { return to_dtype(node.get_attribute<int64_t>("to")); }

}  // namespace

void add_cast_converters(ConverterTable& table) {
  table["BitCast"] = [](Context n) { return bit_cast(n.get_input(0), get_target_dtype(n)); };
  table["Cast"] = [](Context n) { return convert_cast(n, get_target_dtype(n)); };
  table["CastLike"] = [](Context n) { return convert_cast(n, n.get_input(1).dtype()); };
}

}  // namespace tensmith::onnx
