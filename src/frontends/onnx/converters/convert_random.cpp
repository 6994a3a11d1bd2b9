// ONNX's random operators. With a `seed` attribute, a node's values depend only on the seed and on
// the node's identity. Without one, they differ in each call.
#include "frontends/onnx/converters/attributes.h"
#include "ops/core/random.h"

namespace tensmith::onnx {
namespace {

Value create_random_key(Context node, const Scalar& seed) {
  Graph& graph = node.graph();
  if (!node.has_attribute("seed"))
    return derive_key(draw_random_key(graph), node.compute_random_key());
  return derive_key(node.compute_random_key(),
                    create_scalar(graph, Scalar{ir::kUInt64, seed.bits}));
}

Value create_random_key(Context node) {
  return create_random_key(node, Scalar::from_double(ir::kFloat32, node.get_float("seed", 0)));
}

DType get_sampling_dtype(DType dtype) {
  if (!dtype.is_float())
    throw_invalid_input("dtype must be a floating-point type, got {}", to_string(dtype));
  return dtype == ir::kFloat64 ? dtype : ir::kFloat32;
}

Value convert_random_uniform(Context node, const ir::TensorType& type) {
  const Value unit =
      random_uniform(create_random_key(node), type.shape, get_sampling_dtype(type.dtype));
  const double low = node.get_float("low", 0);
  return cast(unit * (node.get_float("high", 1) - low) + low, type.dtype);
}

Value convert_random_normal(Context node, const ir::TensorType& type) {
  const Value standard =
      random_normal(create_random_key(node), type.shape, get_sampling_dtype(type.dtype));
  return cast(standard * node.get_float("scale", 1) + node.get_float("mean", 0), type.dtype);
}

ir::TensorType get_type_from_attributes(Context node) {
  const auto& shape = node.get_attribute<Integers>("shape");
  return {get_dtype_attribute(node, "dtype", ir::kFloat32),
          validate_shape(node.graph(), {shape.begin(), shape.end()})};
}

ir::TensorType get_type_from_input(Context node) {
  return {get_dtype_attribute(node, "dtype", node.get_input(0).dtype()), node.get_input(0).shape()};
}

Results convert_dropout(Context node) {
  Graph& graph = node.graph();
  const Value x = node.get_input(0);
  const std::vector<double> zero = {0};
  const bool has_ratio = static_cast<bool>(node.get_optional_input(1));
  if (!node.get_optional_input(2) || node.try_get_floats(2) == zero ||
      (has_ratio && node.try_get_floats(1) == zero)) {
    const Scalar mask_value = Scalar::from_integer(node.opset() >= 10 ? ir::kBool : x.dtype(), 1);
    return Values{x, broadcast_to(create_scalar(graph, mask_value), x.shape())};
  }
  const Value ratio =
      has_ratio ? cast(reshape(node.get_input(1), {}), x.dtype()) : create_scalar_like(x, 0.5);
  const Value keep_probability = where(reshape(node.get_input(2), {}), 1 - ratio, 1);
  const Value key =
      create_random_key(node, Scalar::from_integer(ir::kInt64, node.get_int("seed", 0)));
  const Value keep_mask = random_bernoulli(key, broadcast_to(keep_probability, x.shape()));
  return Values{x * cast(keep_mask, x.dtype()) / keep_probability, keep_mask};
}

}  // namespace

void add_random_converters(ConverterTable& table) {
  table["Bernoulli"] = [](Context n) {
    return cast(random_bernoulli(create_random_key(n), n.get_input(0)),
                get_type_from_input(n).dtype);
  };
  table["Dropout"] = convert_dropout;
  table["Multinomial"] = [](Context n) {
    return cast(
        random_categorical(create_random_key(n), n.get_input(0), n.get_int("sample_size", 1)),
        get_dtype_attribute(n, "dtype", ir::kInt32));
  };
  table["RandomNormal"] = [](Context n) {
    return convert_random_normal(n, get_type_from_attributes(n));
  };
  table["RandomNormalLike"] = [](Context n) {
    return convert_random_normal(n, get_type_from_input(n));
  };
  table["RandomUniform"] = [](Context n) {
    return convert_random_uniform(n, get_type_from_attributes(n));
  };
  table["RandomUniformLike"] = [](Context n) {
    return convert_random_uniform(n, get_type_from_input(n));
  };
}

}  // namespace tensmith::onnx
