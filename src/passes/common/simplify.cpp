#include "passes/common/simplify.h"

#include <cmath>
#include <map>

#include "ops/core/elementwise.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)
using enum ScalarOp;

bool equals_splat(Value value, double number) {
  return get_splat_value(value.graph(), value.id()) == Scalar::from_double(value.dtype(), number);
}

// Whether every value of dtype `from` is exactly representable in `to`.
bool is_lossless_cast(DType to, DType from) {
  if (from.is_bool()) return true;
  if (to.kind == from.kind) return to.bits >= from.bits;
  if (to.is_storage_only()) return false;
  if (from.is_float()) return to.is_float() && to.bits > from.bits;
  return to.bits > from.bits && (to.is_float() || to.is_signed_int());
}

bool has_exact_inverse(const Scalar& number) {
  int exponent = 0;
  const double inverse = 1 / number.to_double();
  return number.dtype.is_float() && std::abs(std::frexp(number.to_double(), &exponent)) == 0.5 &&
         std::isfinite(inverse) &&
         Scalar::from_double(number.dtype, inverse).to_double() == inverse;
}

Value simplify_elementwise(ScalarOp op, DType dtype, const Values& x) {
  switch (op) {
    case kAdd: return equals_splat(x[1], -0.0) ? x[0] : equals_splat(x[0], -0.0) ? x[1] : Value();
    case kSub: return equals_splat(x[1], 0) ? x[0] : Value();
    case kMul: return equals_splat(x[1], 1) ? x[0] : equals_splat(x[0], 1) ? x[1] : Value();
    case kDiv: {
      if (equals_splat(x[1], 1)) return x[0];
      const auto divisor = get_splat_value(x[1].graph(), x[1].id());
      return divisor && has_exact_inverse(*divisor) ? x[0] * (1 / divisor->to_double()) : Value();
    }
    case kNeg:
    case kNot: return x[0].node().is(op) ? x[0].get_operand(0) : Value();
    case kCast: {
      const bool is_round_trip = x[0].node().is(kCast) && x[0].get_operand(0).dtype() == dtype &&
                                 is_lossless_cast(x[0].dtype(), dtype);
      return is_round_trip ? x[0].get_operand(0) : Value();
    }
    case kSelect: return equals_splat(x[0], 1) ? x[1] : equals_splat(x[0], 0) ? x[2] : Value();
    default: return {};
  }
}

// A value aliases only one Concat and is copied into any other. So a Concat that extends an earlier
// one, as in DenseNet, takes that one as a single operand.
class ConcatNester {
 public:
  Value add_concat(Graph& into, const ir::Node& node, const Values& inputs) {
    const int axis = node.as<ir::Concat>()->axis;
    ConcatRecord& prefix = by_first_input_[{axis, node.operands.front()}];
    ConcatRecord& suffix = by_last_input_[{axis, node.operands.back()}];
    const size_t count = inputs.size();
    auto matches_at = [&](const ConcatRecord& earlier, size_t start) {
      return earlier.result && earlier.inputs.size() < count &&
             earlier.inputs == subrange(node.operands, start, start + earlier.inputs.size());
    };
    Values nested = inputs;
    if (matches_at(prefix, 0)) {
      nested = concatenate(Values{prefix.result}, subrange(inputs, prefix.inputs.size()));
    } else if (matches_at(suffix, count - suffix.inputs.size())) {
      nested =
          concatenate(subrange(inputs, 0, count - suffix.inputs.size()), Values{suffix.result});
    }
    prefix = suffix = {node.operands, into.add(node.primitive, nested, node.type)};
    return prefix.result;
  }

 private:
  struct ConcatRecord {
    std::vector<ir::NodeId> inputs;
    Value result;
  };
  // The most recent Concat, keyed by axis and operand.
  std::map<std::pair<int, ir::NodeId>, ConcatRecord> by_first_input_;
  std::map<std::pair<int, ir::NodeId>, ConcatRecord> by_last_input_;
};

}  // namespace

Graph simplify_graph(const Graph& graph) {
  ConcatNester concats;
  return graph.rewrite([&](Graph& into, ir::NodeId id, const Values& operands) {
    if (graph[id].is<ir::Concat>()) return concats.add_concat(into, graph[id], operands);
    const auto* elementwise = graph[id].as<ir::Elementwise>();
    if (elementwise == nullptr) return Value();
    return simplify_elementwise(elementwise->op, graph[id].type.dtype, operands);
  });
}

Graph fuse_multiply_adds(const Graph& graph, const RoundingSensitivity& is_sensitive) {
  const auto users = graph.compute_users();
  return graph.rewrite([&](Graph& /*into*/, ir::NodeId id, const Values& operands) {
    const ir::Node& node = graph[id];
    if (!node.is(kAdd) || !node.type.dtype.is_float() || is_sensitive[id]) return Value();
    for (const int operand_index : {0, 1}) {
      const ir::NodeId multiply = node.operands[operand_index];
      if (graph[multiply].is(kMul) && users[multiply].size() == 1 && !graph.is_output(multiply)) {
        return ops::apply_op(kMulAdd,
                             {operands[operand_index].get_operand(0),
                              operands[operand_index].get_operand(1), operands[1 - operand_index]});
      }
    }
    return Value();
  });
}

}  // namespace tensmith::passes
