#include "ir/graph/shape_arithmetic.h"

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

using OptionalSymInt = std::optional<SymInt>;

constexpr int64_t kMaxElements = 2 * kMaxRank;  // The size of `pads` at the maximum rank.

bool is_size_dtype(DType dtype) { return dtype == kInt64 || dtype == kInt32 || dtype == kBool; }

// 1 when `value` is above zero, else 0.
SymInt is_positive(const SymInt& value) { return clamp(value, 0, 1); }

OptionalSymInt apply_scalar_op(ScalarOp op, DType dtype, const std::vector<SymInt>& x) {
  switch (op) {
    case ScalarOp::kCast: return dtype.is_bool() ? is_positive(x[0]) + is_positive(-x[0]) : x[0];
    case ScalarOp::kSelect: return x[0] * x[1] + (1 - x[0]) * x[2];
    case ScalarOp::kAdd: return x[0] + x[1];
    case ScalarOp::kSub: return x[0] - x[1];
    case ScalarOp::kMul: return x[0] * x[1];
    case ScalarOp::kMin: return min(x[0], x[1]);
    case ScalarOp::kMax: return max(x[0], x[1]);
    case ScalarOp::kNeg: return -x[0];
    case ScalarOp::kAbs: return max(x[0], -x[0]);
    case ScalarOp::kLess: return is_positive(x[1] - x[0]);
    case ScalarOp::kLessEqual: return 1 - is_positive(x[0] - x[1]);
    case ScalarOp::kEqual: return 1 - is_positive(x[0] - x[1]) - is_positive(x[1] - x[0]);
    case ScalarOp::kNot: return dtype.is_bool() ? 1 - x[0] : -x[0] - 1;
    case ScalarOp::kAnd: return dtype.is_bool() ? OptionalSymInt(min(x[0], x[1])) : std::nullopt;
    case ScalarOp::kOr: return dtype.is_bool() ? OptionalSymInt(max(x[0], x[1])) : std::nullopt;
    case ScalarOp::kDiv:
    case ScalarOp::kRem: {
      const bool negative_divisor = is_provably_less(x[1], 0);
      const SymInt divisor = negative_divisor ? -x[1] : x[1];
      if (divisor == 0 || !is_provably_nonnegative(divisor)) return std::nullopt;
      // Truncation toward zero, which floor_div alone gives only for one sign.
      const SymInt quotient = floor_div(max(x[0], 0), divisor) - floor_div(max(-x[0], 0), divisor);
      if (op == ScalarOp::kRem) return x[0] - quotient * divisor;
      return negative_divisor ? -quotient : quotient;
    }
    default: return std::nullopt;
  }
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  OptionalSymInt evaluate_at(const Index& index) const {
    return std::visit([&](const auto& primitive) { return evaluate_primitive(primitive, index); },
                      node_.primitive);
  }

 private:
  const Node& get_operand(size_t ordinal) const { return graph_[node_.operands[ordinal]]; }

  // Returns nullopt for a symbolic or out-of-bounds index.
  OptionalSymInt read_operand(size_t ordinal, const Index& index) const {
    const Node& from = get_operand(ordinal);
    if (!is_static(index) || !is_in_bounds(index, from.shape())) return std::nullopt;
    const int64_t offset = ravel_index(index, from.shape()).value();
    if (const auto* sizes = from.as<Sizes>()) return sizes->values[offset];
    const DType dtype = from.type.dtype;
    return Scalar::load(dtype, from.as<Constant>()->data.get() + offset * dtype.get_byte_size())
        .to_integer();
  }

  static bool is_in_bounds(const Index& index, const Shape& shape) {
    return std::ranges::equal(index, shape, [](const SymInt& coordinate, const SymInt& extent) {
      return coordinate.value() >= 0 && coordinate.value() < extent.value();
    });
  }

  template <typename Other>
  OptionalSymInt evaluate_primitive(const Other& /*primitive*/, const Index& /*index*/) const {
    return std::nullopt;
  }

  OptionalSymInt evaluate_primitive(const Sizes& sizes, const Index& index) const {
    return sizes.values[ravel_index(index, node_.shape()).value()];
  }

  static OptionalSymInt evaluate_primitive(const Iota& iota, const Index& index) {
    return iota.value(index)[0];
  }

  OptionalSymInt evaluate_primitive(const Elementwise& elementwise, const Index& index) const {
    const auto operands =
        map(iota_vector(0, node_.operands.size()), [&](int i) { return *read_operand(i, index); });
    return apply_scalar_op(elementwise.op, node_.type.dtype, operands);
  }

  OptionalSymInt evaluate_primitive(const View& view, const Index& index) const {
    const Index source = view.source(index);
    const bool padded = node_.is_padding() && is_static(source);
    return padded && !is_in_bounds(source, get_operand(0).shape()) ? read_operand(1, {})
                                                                   : read_operand(0, source);
  }

  OptionalSymInt evaluate_primitive(const Concat& concat, Index index) const {
    for (size_t operand_index = 0;; ++operand_index) {
      if (auto element = read_operand(operand_index, index)) return element;
      index[concat.axis] += -get_operand(operand_index).shape()[concat.axis];
    }
  }

  OptionalSymInt evaluate_primitive(const Gather& gather, const Index& index) const {
    if (gather.is_strict) return std::nullopt;
    Index source = gather.source(index);
    for (size_t i = 0; i < gather.axes.size(); ++i) {
      const SymInt gathered_index = *read_operand(i + 1, index);
      const int axis = gather.axes[i];
      source[axis] = is_provably_less(gathered_index, 0)
                         ? gathered_index + get_operand(0).shape()[axis]
                         : gathered_index;
    }
    return read_operand(0, source);
  }

  OptionalSymInt evaluate_primitive(const Reduce& reduce, const Index& index) const {
    const Shape reduced_shape = select_indices(get_operand(0).shape(), reduce.axes);
    const int64_t count = get_element_count(reduced_shape).value();
    if (count == 0 || count > kMaxElements) return std::nullopt;
    OptionalSymInt total;
    for (int64_t ordinal = 0; ordinal < count; ++ordinal) {
      const SymInt next = *read_operand(
          0, insert_at_axes(index, reduce.axes, unravel_index(ordinal, reduced_shape)));
      total = total ? apply_scalar_op(reduce.op, node_.type.dtype, {*total, next}) : next;
    }
    return total;
  }

  const Graph& graph_;
  const Node& node_;
};

bool has_static_integers(const Node& node) {
  return node.is<Sizes>() || (node.is<Constant>() && !node.type.dtype.is_float());
}

}  // namespace

bool is_shape_tensor_type(const TensorType& type) {
  return is_size_dtype(type.dtype) && is_static(type.shape) &&
         get_element_count(type.shape).value() <= kMaxElements;
}

std::optional<std::vector<SymInt>> get_static_integers(const Node& node) {
  if (!has_static_integers(node)) return std::nullopt;
  if (const auto* sizes = node.as<Sizes>()) return sizes->values;
  const Constant& constant = *node.as<Constant>();
  std::vector<SymInt> values;
  for (size_t offset = 0; offset < constant.bytes; offset += node.type.dtype.get_byte_size()) {
    values.emplace_back(Scalar::load(node.type.dtype, constant.data.get() + offset).to_integer());
  }
  return values;
}

std::optional<std::vector<SymInt>> evaluate_shape_arithmetic(const Graph& graph, const Node& node) {
  if (!is_shape_tensor_type(node.type)) return std::nullopt;
  const int64_t count = get_element_count(node.shape()).value();
  for (const NodeId id : node.operands) {
    if (!is_size_dtype(graph[id].type.dtype) || !has_static_integers(graph[id]))
      return std::nullopt;
  }
  std::vector<SymInt> values;
  try {
    const Evaluator evaluator(graph, node);
    for (int64_t ordinal = 0; ordinal < count; ++ordinal) {
      OptionalSymInt element = evaluator.evaluate_at(unravel_index(ordinal, node.shape()));
      if (!element) return std::nullopt;
      values.push_back(std::move(*element));
    }
  } catch (const std::overflow_error&) {
    return std::nullopt;  // A kernel computes the wrapped value instead.
  }
  return values;
}

}  // namespace tensmith::ir
