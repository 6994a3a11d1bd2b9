// The operators that ONNX removed as experimental, and others that only ONNX Runtime defines in
// the default domain. Old exporters wrote them, and ONNX Runtime still runs them.
#include "frontends/onnx/converters/delegation.h"
#include "ops/core/reductions.h"
#include "ops/nn/activations.h"

namespace tensmith::onnx {
namespace {

Value convert_image_scaler(Context node) {
  const Value x = node.get_input(0);
  require_rank_at_least(x, 2, "the input");
  const Value scaled = x * node.get_float("scale", 1);
  if (!node.has_attribute("bias")) return scaled;
  const auto& bias = node.get_attribute<std::vector<float>>("bias");
  if (bias.empty()) return scaled;
  require_equal(node.graph(), x.extent(1), std::ssize(bias),
                fmt::format("bias must have one value for each channel of {}, got {}",
                            to_string(x.type()), bias.size()));
  const Value vector = node.graph().add_constant(
      x.dtype(), {std::ssize(bias)},
      map(bias, [&](float b) { return Scalar::from_double(x.dtype(), b); }));
  return scaled + align_to_axis(vector, 1, x.rank());
}

// `border` is (left, top, right, bottom). `scale`, if given, is the result's (height, width).
Value convert_crop(Context node) {
  Value x = node.get_input(0);
  require_rank(x, 4, "the input");
  const auto& border = node.get_attribute<Integers>("border");
  const Integers scale = node.get_ints("scale", {});
  if (border.size() != 4 || (!scale.empty() && scale.size() != 2)) {
    throw_invalid_input("border must have 4 values and scale 2 or none, got {} and {}",
                        border.size(), scale.size());
  }
  for (const int axis : {2, 3}) {
    const SymInt start = border[3 - axis];
    const SymInt extent =
        scale.empty() ? x.extent(axis) - start - border[5 - axis] : SymInt(scale[axis - 2]);
    x = split(x, axis, {start, extent, x.extent(axis) - start - extent})[1];
  }
  return x;
}

// Before opset 9, flags selected the axes, and the division was optional.
Value convert_experimental_normalization(Context node) {
  const Value x = node.get_input(0);
  require_rank_at_least(x, 3, "the input");
  Axes axes = iota_vector(0, x.rank());
  if (!node.get_bool("across_channels", false)) axes.erase(axes.begin() + 1);
  const Value centered = x - mean(x, axes);
  return node.get_bool("normalize_variance", true) ? centered / sqrt(variance(x, axes)) : centered;
}

}  // namespace

// Needs MeanVarianceNormalization in the table already.
void add_experimental_converters(ConverterTable& table) {
  table["Affine"] = [](Context n) {
    return n.get_input(0) * n.get_float("alpha", 1) + n.get_float("beta", 0);
  };
  table["Crop"] = convert_crop;
  table["DynamicSlice"] = [](Context n) {
    return convert_as("Slice", n, get_optional_inputs(n, 4));
  };
  table["ImageScaler"] = convert_image_scaler;
  Converter& normalization = table.at("MeanVarianceNormalization");
  normalization = [standard = normalization](Context n) {
    return n.opset() < 9 ? convert_experimental_normalization(n) : standard(n);
  };
  table["MemcpyFromHost"] = table["MemcpyToHost"] = [](Context n) { return n.get_input(0); };
  table["ParametricSoftplus"] = [](Context n) {
    return softplus(n.get_input(0) * n.get_attribute<float>("beta")) *
           n.get_attribute<float>("alpha");
  };
  table["Scale"] = [](Context n) { return n.get_input(0) * n.get_float("scale", 1); };
  table["ScaledTanh"] = [](Context n) {
    return tanh(n.get_input(0) * n.get_attribute<float>("beta")) * n.get_attribute<float>("alpha");
  };
}

}  // namespace tensmith::onnx
