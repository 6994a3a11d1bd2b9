#include "frontends/onnx/values.h"

#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)
using ValueLayout = ValueFlattener::ValueLayout;
using Kind = ValueLayout::Kind;

constexpr int64_t kDynamicExtent = -1;
// Ends the search in a loop whose carried rank grows without bound.
constexpr size_t kMaxRankCount = 9;

const char* describe_kind(const OnnxValue& value) {
  if (value.is_none() || value.has_element) return "an optional";
  return value.get_expected_rank() ? "a tensor" : "a sequence";
}

Shape get_static_extents(Value x) {
  return map(x.shape(),
             [](const SymInt& e) { return e.is_constant() ? e : SymInt(kDynamicExtent); });
}

// Empty unless `value` is a tensor.
Values get_alternatives(const OnnxValue& value) {
  if (const auto* tensor = std::get_if<Value>(&value.content)) return {*tensor};
  const auto* tensor = std::get_if<DynamicRankTensor>(&value.content);
  return tensor != nullptr ? tensor->alternatives : Values();
}

ValueLayout get_layout(const OnnxValue& value) {
  if (value.is_none()) return {};
  const bool is_optional = static_cast<bool>(value.has_element);
  if (const Values alternatives = get_alternatives(value); !alternatives.empty()) {
    return {Kind::kTensor, is_optional, alternatives[0].dtype(),
            map(alternatives, get_static_extents)};
  }
  const auto& tensors = std::get<Sequence>(value.content);
  if (const Values* list = tensors.as_list()) {
    return {Kind::kList, is_optional, tensors.dtype(), map(*list, get_static_extents)};
  }
  const PaddedStack stack = tensors.to_stack();
  Shape shape = subrange(get_static_extents(stack.padded), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (stack.ragged_extents[axis]) shape[axis] = kDynamicExtent;
  }
  return {Kind::kStack, is_optional, tensors.dtype(), {shape}};
}

Shape unify_extents(Shape a, const Shape& b) {
  if (a.size() != b.size()) {
    throw RankMismatch{fmt::format("a tensor has {} or {} dimensions", a.size(), b.size())};
  }
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis]) a[axis] = kDynamicExtent;
  }
  return a;
}

std::vector<Shape> merge_shapes_by_rank(std::vector<Shape> shapes,
                                        const std::vector<Shape>& new_shapes) {
  for (const Shape& shape : new_shapes) {
    const auto it = std::ranges::find(shapes, shape.size(), &Shape::size);
    if (it != shapes.end()) {
      *it = unify_extents(*it, shape);
    } else {
      shapes.insert(shapes.begin(), shape);
    }
  }
  return shapes;
}

ValueLayout unify_layouts(ValueLayout a, const ValueLayout& b) {
  if (a.kind == Kind::kNone) return b.kind == Kind::kNone ? a : unify_layouts(b, a);
  a.is_optional |= b.is_optional || b.kind == Kind::kNone;
  if (b.kind == Kind::kNone) return a;
  if ((a.kind == Kind::kTensor) != (b.kind == Kind::kTensor)) {
    throw_invalid_input("a value is a tensor on one control-flow path and a sequence on another");
  }
  if (a.dtype != b.dtype) {
    throw_invalid_input("a value has dtype {} on one control-flow path and {} on another",
                        to_string(a.dtype), to_string(b.dtype));
  }
  if (a.kind == Kind::kTensor) {
    a.shapes = merge_shapes_by_rank(a.shapes, b.shapes);
    return a;
  }
  if (a.kind == b.kind && a.shapes.size() == b.shapes.size()) {
    std::ranges::transform(a.shapes, b.shapes, a.shapes.begin(), unify_extents);
    return a;
  }
  const std::vector<Shape> all_shapes = concatenate(a.shapes, b.shapes);
  a.kind = Kind::kStack;
  a.shapes = {std::accumulate(all_shapes.begin(), all_shapes.end(), all_shapes[0], unify_extents)};
  return a;
}

bool is_same_flattening(const ValueLayout& a, const ValueLayout& b) {
  return a.kind == b.kind && a.is_optional == b.is_optional && a.shapes.size() == b.shapes.size() &&
         (a.kind != Kind::kStack || a.shapes == b.shapes);
}

// The alternatives in the order of `shapes`, and then the rank if there are several.
Values flatten_tensor(Graph& graph, const OnnxValue& value, DType dtype,
                      const std::vector<Shape>& shapes) {
  const Values alternatives = get_alternatives(value);
  Values tensors = map(shapes, [&](const Shape& shape) {
    const auto it = std::ranges::find(alternatives, std::ssize(shape), &Value::rank);
    return it != alternatives.end() ? *it : zeros(graph, {dtype, shape});
  });
  if (shapes.size() == 1) return tensors;
  const auto* dynamic = std::get_if<DynamicRankTensor>(&value.content);
  tensors.push_back(create_sizes(
      graph, {dynamic != nullptr ? dynamic->rank : value.get_expected_rank().value_or(0)}, {}));
  return tensors;
}

Values flatten_value(Graph& graph, const OnnxValue& value, const ValueLayout& layout) {
  const std::vector<Shape> min_shapes = map(layout.shapes, [](const Shape& shape) {
    return map(shape, [](const SymInt& extent) { return max(extent, 0); });
  });
  Values tensors;
  if (layout.kind == Kind::kStack) {
    const Sequence empty_sequence(graph, layout.dtype, {});
    const PaddedStack stack = (value.is_none() ? empty_sequence : std::get<Sequence>(value.content))
                                  .to_stack(min_shapes[0]);
    tensors = {stack.padded};
    for (int axis = 0; axis < stack.get_element_rank(); ++axis) {
      if (layout.shapes[0][axis] == kDynamicExtent) tensors.push_back(stack.get_extents(axis));
    }
  } else if (layout.kind == Kind::kTensor) {
    tensors = flatten_tensor(graph, value, layout.dtype, min_shapes);
  } else if (value.is_none()) {
    tensors =
        map(min_shapes, [&](const Shape& shape) { return zeros(graph, {layout.dtype, shape}); });
  } else {
    tensors = *std::get<Sequence>(value.content).as_list();
  }
  if (layout.is_optional) tensors.push_back(value.build_has_element(graph));
  return tensors;
}

OnnxValue unflatten_value(Graph& graph, const ValueLayout& layout, bool is_rank_unpredictable,
                          const std::function<Value()>& pop_tensor) {
  const Values tensors = map(layout.shapes, [&](const Shape& /*shape*/) { return pop_tensor(); });
  OnnxValue value;
  if (layout.kind == Kind::kTensor && tensors.size() == 1) value = tensors[0];
  if (layout.kind == Kind::kTensor && tensors.size() > 1) {
    // ops::depends_on_data holds for a variable that may be negative.
    value.content =
        DynamicRankTensor{graph.bind_symbolic_size(pop_tensor(), is_rank_unpredictable), tensors};
  }
  if (layout.kind == Kind::kList) value = Sequence(graph, layout.dtype, tensors);
  if (layout.kind == Kind::kStack) {
    value = Sequence({tensors[0], map(layout.shapes[0], [&](const SymInt& extent) {
                        return extent == kDynamicExtent
                                   ? assume_shape(pop_tensor(), {tensors[0].extent(0)})
                                   : Value();
                      })});
  }
  if (layout.is_optional) value.has_element = pop_tensor();
  return value;
}

}  // namespace

Value OnnxValue::as_tensor() const {
  if (!get_expected_rank() || has_element)
    throw_invalid_input("expected a tensor, not {}", describe_kind(*this));
  const auto* dynamic = std::get_if<DynamicRankTensor>(&content);
  if (dynamic == nullptr) return std::get<Value>(content);
  const Value expected = dynamic->alternatives[0];
  require_equal(expected.graph(), dynamic->rank, expected.rank(),
                fmt::format("the compiled model supports only rank {} for this result, but these "
                            "inputs produce a different rank",
                            expected.rank()));
  return expected;
}

std::optional<int> OnnxValue::get_expected_rank() const {
  const Values alternatives = get_alternatives(*this);
  return alternatives.empty() ? std::nullopt : std::optional(alternatives[0].rank());
}

void OnnxValue::set_expected_rank(int rank) {
  if (auto* dynamic = std::get_if<DynamicRankTensor>(&content)) {
    std::ranges::stable_partition(dynamic->alternatives, [&](Value x) { return x.rank() == rank; });
  }
}

const Sequence& OnnxValue::as_sequence() const {
  const auto* tensors = std::get_if<Sequence>(&content);
  if (tensors == nullptr) throw_invalid_input("expected a sequence, not {}", describe_kind(*this));
  return *tensors;
}

Value OnnxValue::build_has_element(Graph& graph) const {
  return has_element ? has_element
                     : create_scalar(graph, Scalar::from_integer(ir::kBool, is_none() ? 0 : 1));
}

OnnxValue OnnxValue::capture_in_region(BodyBuilder& region) const {
  auto capture_tensor = [&](Value x) { return region.capture(x); };
  OnnxValue inner;
  if (const auto* x = std::get_if<Value>(&content)) inner = capture_tensor(*x);
  if (const auto* x = std::get_if<Sequence>(&content))
    inner = x->map_tensors(region.graph(), capture_tensor);
  if (const auto* x = std::get_if<DynamicRankTensor>(&content)) {
    inner.content = DynamicRankTensor{x->rank, map(x->alternatives, capture_tensor)};
  }
  if (has_element) inner.has_element = capture_tensor(has_element);
  return inner;
}

Values ValueFlattener::flatten_values(Graph& graph, const OnnxValues& onnx_values) {
  std::vector<ValueLayout> layouts = map(onnx_values, get_layout);
  if (layouts_ && layouts_->size() != layouts.size()) {
    throw_invalid_input("control-flow paths must return the same number of values, got {} and {}",
                        layouts_->size(), layouts.size());
  }
  if (layouts_) std::ranges::transform(*layouts_, layouts, layouts.begin(), unify_layouts);
  for (const ValueLayout& layout : layouts) {
    const size_t rank_count = layout.kind == Kind::kTensor ? layout.shapes.size() : 1;
    if (rank_count > (rank_policy_ == RankPolicy::kStatic ? 1 : kMaxRankCount)) {
      throw RankMismatch{fmt::format(
          "a tensor has {} or {} dimensions{}", layout.shapes.back().size(),
          layout.shapes[rank_count - 2].size(), rank_count > 2 ? ", among others," : "")};
    }
  }
  const bool has_changed = layouts_ && !std::ranges::equal(*layouts_, layouts, is_same_flattening);
  layouts_ = layouts;
  if (has_changed) throw LayoutChanged{};
  Values tensors;
  for (size_t i = 0; i < onnx_values.size(); ++i) {
    tensors = concatenate(std::move(tensors), flatten_value(graph, onnx_values[i], layouts[i]));
  }
  return tensors;
}

OnnxValues ValueFlattener::unflatten_values(Graph& graph, Values& tensors) const {
  size_t next_index = 0;
  OnnxValues onnx_values =
      map(layouts_.value_or(std::vector<ValueLayout>()), [&](const ValueLayout& layout) {
        return unflatten_value(graph, layout, rank_policy_ == RankPolicy::kUnpredictable,
                               [&] { return tensors[next_index++]; });
      });
  tensors = subrange(tensors, next_index);
  return onnx_values;
}

}  // namespace tensmith::onnx
