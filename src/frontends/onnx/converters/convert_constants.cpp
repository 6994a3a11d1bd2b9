// ONNX's operators that create tensors from attributes and shapes.
#include "frontends/onnx/converter.h"
#include "ops/core/indexing.h"

namespace tensmith::onnx {
namespace {

Value create_size_vector(Graph& graph, const std::vector<SymInt>& values) {
  return create_sizes(graph, values, {std::ssize(values)});
}

Value convert_constant(Context node) {
  Graph& graph = node.graph();
  auto as_float = [](double value) { return Scalar::from_double(ir::kFloat32, value); };
  auto as_int = [](int64_t value) { return Scalar::from_integer(ir::kInt64, value); };
  if (node.has_attribute("value"))
    return create_constant(graph, node.get_attribute<Tensor>("value"));
  if (node.has_attribute("sparse_value"))
    return create_constant(graph, node.get_attribute<Tensor>("sparse_value"));
  if (node.has_attribute("value_int"))
    return create_scalar(graph, as_int(node.get_int("value_int", 0)));
  if (node.has_attribute("value_float"))
    return create_scalar(graph, as_float(node.get_float("value_float", 0)));
  if (node.has_attribute("value_ints")) {
    const auto& values = node.get_attribute<Integers>("value_ints");
    return graph.add_constant(ir::kInt64, {std::ssize(values)}, map(values, as_int));
  }
  if (node.has_attribute("value_floats")) {
    const auto& values = node.get_attribute<std::vector<float>>("value_floats");
    return graph.add_constant(ir::kFloat32, {std::ssize(values)}, map(values, as_float));
  }
  throw_invalid_input(
      "one of the attributes value, sparse_value, value_int(s) and value_float(s) is required");
}

Value convert_constant_of_shape(Context node) {
  const Shape shape = node.get_sizes(0);
  for (const SymInt& extent : shape) {
    require_nonnegative(node.graph(), extent,
                        "shape dimensions must be non-negative, got " + to_string(shape));
  }
  const Value fill = node.has_attribute("value")
                         ? create_constant(node.graph(), node.get_attribute<Tensor>("value"))
                         : create_scalar(node.graph(), Scalar{ir::kFloat32});
  return broadcast_to(reshape(fill, {}), shape);
}

Value convert_shape(Context node) {
  const Shape& shape = node.get_input(0).shape();
  const int64_t rank = std::ssize(shape);
  auto resolve_bound = [&](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  const int64_t start = resolve_bound(node.get_int("start", 0));
  const int64_t end = std::max(start, resolve_bound(node.get_int("end", rank)));
  return create_size_vector(node.graph(), subrange(shape, start, end));
}

Value convert_range(Context node) {
  const Values bounds =
      map(iota_vector(0, 3), [&](int i) { return reshape(node.get_input(i), {}); });
  const DType dtype = bounds[0].dtype();
  if (dtype.is_integer()) {
    return cast(
        arange(node.graph(), node.get_sizes(0)[0], node.get_sizes(1)[0], node.get_sizes(2)[0]),
        dtype);
  }
  const Values float64_bounds = map(bounds, [](Value bound) { return cast(bound, ir::kFloat64); });
  const Value steps =
      apply_op(ScalarOp::kCeil, {(float64_bounds[1] - float64_bounds[0]) / float64_bounds[2]});
  constexpr double kMaxElementCount = 0x1p62;
  const Value count = cast(where(abs(steps) < kMaxElementCount, maximum(steps, 0), -1), ir::kInt64);
  const Shape shape = {
      require_size(node.graph(), node.read_sizes(count)[0],
                   "the element count (limit - start) / delta must be finite and below 2^62")};
  return cast(iota_along_axis(node.graph(), shape, 0), dtype) * bounds[2] + bounds[0];
}

Value convert_eye_like(Context node) {
  const Value x = node.get_input(0);
  if (x.rank() != 2) throw_invalid_input("the input must have rank 2, got {}", to_string(x.type()));
  const int64_t offset = node.get_int("k", 0);
  const Value distance =
      iota(node.graph(), x.shape(), [&](const Index& i) { return i[1] - i[0] - offset; });
  return cast(equal(distance, 0),
              node.has_attribute("dtype") ? to_dtype(node.get_int("dtype", 0)) : x.dtype());
}

}  // namespace

void add_constant_converters(ConverterTable& table) {
  table["Constant"] = convert_constant;
  table["ConstantOfShape"] = convert_constant_of_shape;
  table["EyeLike"] = convert_eye_like;
  table["Range"] = convert_range;
  table["Shape"] = convert_shape;
  table["Size"] = [](Context n) {
    return create_sizes(n.graph(), {get_element_count(n.get_input(0).shape())}, {});
  };
}

}  // namespace tensmith::onnx
