#include "ops/core/builder_utils.h"

#include "ir/graph/shape_arithmetic.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// Evaluates an element of partly constant shape arithmetic as a SymInt where possible.
SymInt read_integer_element(Value x, Index index, int depth) {
  constexpr int kMaxDepth = 12;
  const ir::Node& node = x.node();
  auto read_operand = [&](int operand_index, const Index& element_index) {
    return read_integer_element(x.get_operand(operand_index), element_index, depth + 1);
  };
  if (depth < kMaxDepth && x.dtype() == ir::kInt64 && is_static(index) && is_static(x.shape())) {
    if (node.is_unpadded_view()) return read_operand(0, node.as<ir::View>()->source(index));
    auto has_static_shape = [&](ir::NodeId id) { return is_static(x.graph()[id].shape()); };
    if (const auto* concat = node.as<ir::Concat>();
        concat != nullptr && std::ranges::all_of(node.operands, has_static_shape)) {
      for (int part = 0;; ++part) {
        const SymInt& extent = x.get_operand(part).extent(concat->axis);
        if (is_provably_less(index[concat->axis], extent)) return read_operand(part, index);
        index[concat->axis] += -extent;
      }
    }
    if (node.is(ScalarOp::kAdd)) return read_operand(0, index) + read_operand(1, index);
    if (node.is(ScalarOp::kSub)) return read_operand(0, index) - read_operand(1, index);
    // PyTorch's expand() becomes where(shape == -1, 1, shape).
    if (node.is(ScalarOp::kSelect) && x.get_operand(0).node().is(ScalarOp::kEqual) &&
        x.get_operand(0).get_operand(0).dtype() == ir::kInt64) {
      const SymInt lhs = read_integer_element(x.get_operand(0).get_operand(0), index, depth + 1);
      const SymInt rhs = read_integer_element(x.get_operand(0).get_operand(1), index, depth + 1);
      if (lhs == rhs) return read_operand(1, index);
      if (is_provably_less(rhs, lhs) || is_provably_less(lhs, rhs)) return read_operand(2, index);
    }
  }
  Graph& graph = x.graph();
  Value element = graph.add(ir::View{{{}, index}}, {x}, {x.dtype(), {}});
  if (x.dtype() != ir::kInt64)
    element = graph.add(ir::Elementwise{ScalarOp::kCast}, {element}, {ir::kInt64, {}});
  if (const auto constants = get_static_integers(element.node())) return constants->front();
  return graph.bind_symbolic_size(element, true);
}

}  // namespace

Value create_scalar(Graph& graph, const Scalar& value) {
  return graph.add_constant(value.dtype, {}, {value});
}

Value create_scalar_like(Value reference, double value) {
  return create_scalar(reference.graph(), Scalar::from_double(reference.dtype(), value));
}

Value create_sizes(Graph& graph, const std::vector<SymInt>& values, Shape shape) {
  return graph.add(ir::Sizes{values}, {}, {ir::kInt64, std::move(shape)});
}

Value iota(Graph& graph, const Shape& shape, const std::function<SymInt(const Index&)>& function) {
  auto value =
      ir::IndexMap::from_function(shape, [&](const Index& i) { return Index{function(i)}; });
  return graph.add(ir::Iota{std::move(value)}, {}, {ir::kInt64, shape});
}

Value iota_along_axis(Graph& graph, const Shape& shape, int axis) {
  return iota(graph, shape, [&](const Index& i) { return i[axis]; });
}

SymInt read_integer(Value tensor) {
  const std::string message =
      "expected a one-element integer tensor, got " + to_string(tensor.type());
  if (tensor.dtype().is_float()) throw InvalidInput(message);
  require_equal(tensor.graph(), get_element_count(tensor.shape()), 1, message);
  return read_integer_element(tensor, Index(tensor.rank()), 0);
}

SymInt require_size(Graph& graph, const SymInt& value, const std::string& message) {
  if (is_provably_nonnegative(value)) return value;
  require_nonnegative(graph, value, message);
  return graph.bind_symbolic_size(create_sizes(graph, {value}, {}), false);
}

bool depends_on_data(const SymInt& value) {
  bool is_data_dependent = false;
  for_each_variable(value,
                    [&](const ir::AtomPtr& atom) { is_data_dependent |= atom->may_be_negative; });
  return is_data_dependent;
}

SymInt count_steps(Graph& graph, const SymInt& start, const SymInt& limit, const SymInt& step) {
  const SymInt stride = max(step, -step);
  require_nonnegative(graph, stride - 1, "step must not be 0");
  const SymInt count = ceil_div(max((limit - start) * clamp(step, -1, 1), 0), max(stride, 1));
  return step.is_constant() ? count
                            : graph.bind_symbolic_size(create_sizes(graph, {count}, {}), false);
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    throw_invalid_input("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes normalize_axes(const std::vector<int64_t>& axes, int rank) {
  Axes normalized = map(axes, [&](int64_t axis) { return normalize_axis(axis, rank); });
  std::ranges::sort(normalized);
  const auto repeated = std::ranges::adjacent_find(normalized);
  if (repeated != normalized.end())
    throw_invalid_input("axes must be unique, got axis {} twice", *repeated);
  return normalized;
}

void require_rank(Value x, int rank, std::string_view name) {
  if (x.rank() != rank)
    throw_invalid_input("{} must have {} dimensions, got {}", name, rank, to_string(x.type()));
}

void require_rank_at_least(Value x, int rank, std::string_view name) {
  if (x.rank() < rank) {
    throw_invalid_input("{} must have at least {} dimensions, got {}", name, rank,
                        to_string(x.type()));
  }
}

SymInt require_equal(Graph& graph, const SymInt& a, const SymInt& b, const std::string& message) {
  graph.add_shape_assert(a - b, message);
  return b.is_constant() ? b : a;
}

void require_nonnegative(Graph& graph, const SymInt& value, const std::string& message) {
  graph.add_shape_assert(ir::min(value, 0), message);
}

}  // namespace tensmith::ops
