// ONNX values (tensors, sequences and optionals), and their flattening to tensors, which are the
// only values that the IR's branches and loops carry.
#pragma once

#include "ops/control/control_flow.h"
#include "ops/control/sequences.h"

namespace tensmith::onnx {

// A tensor whose rank is known only at run time.
struct DynamicRankTensor {
  ir::SymInt rank;
  // One tensor for each possible rank, the expected rank first. Only that of `rank` holds data.
  ir::Values alternatives;
};

// A tensor or a sequence. An optional is represented by its element, or by none if it is empty.
struct OnnxValue {
  OnnxValue() = default;
  OnnxValue(ir::Value tensor) : content(tensor) {}  // NOLINT(google-explicit-constructor)
  OnnxValue(ops::Sequence sequence)                 // NOLINT(google-explicit-constructor)
      : content(std::move(sequence)) {}

  bool is_none() const { return std::holds_alternative<std::monostate>(content); }
  bool is_tensor() const { return std::holds_alternative<ir::Value>(content); }
  // These throw InvalidInput for another kind. A dynamic rank is required to be the expected one.
  ir::Value as_tensor() const;
  const ops::Sequence& as_sequence() const;
  // A bool scalar.
  ir::Value build_has_element(ir::Graph& graph) const;
  OnnxValue capture_in_region(ops::BodyBuilder& region) const;
  // Empty unless this is a tensor.
  std::optional<int> get_expected_rank() const;
  // Has an effect only on a tensor of dynamic rank.
  void set_expected_rank(int rank);

  std::variant<std::monostate, ir::Value, ops::Sequence, DynamicRankTensor> content;
  // Set for an optional whose emptiness is known only at run time.
  ir::Value has_element;
};

using OnnxValues = std::vector<OnnxValue>;

// Thrown where one tensor would need two ranks.
struct RankMismatch {
  std::string description;
};

// Thrown when a ValueFlattener changes its layouts: all code emitted with it must be emitted again.
struct LayoutChanged {};

// Flattens OnnxValues to tensors. The layouts are unified with those of each flattened value.
class ValueFlattener {
 public:
  // Handling of a tensor whose rank differs between control-flow paths: throw RankMismatch, create
  // a DynamicRankTensor that expects the rank flattened last, or create one with no expected rank.
  enum class RankPolicy { kStatic, kDynamic, kUnpredictable };

  explicit ValueFlattener(RankPolicy rank_policy = RankPolicy::kStatic)
      : rank_policy_(rank_policy) {}

  ir::Values flatten_values(ir::Graph& graph, const OnnxValues& onnx_values);
  // Consumes tensors from the front of `tensors`.
  OnnxValues unflatten_values(ir::Graph& graph, ir::Values& tensors) const;

  struct ValueLayout {
    enum class Kind { kNone, kTensor, kList, kStack };

    Kind kind = Kind::kNone;
    bool is_optional = false;
    ir::DType dtype;
    // One for each possible rank of a tensor, one for each tensor of a list, or one for all
    // elements of a stack. A dynamic extent is -1.
    std::vector<ir::Shape> shapes;
  };

 private:
  RankPolicy rank_policy_;
  std::optional<std::vector<ValueLayout>> layouts_;
};

template <typename Action>
auto retry_until_fixed_point(Action action) {
  for (;;) {
    try {
      return action();
    } catch (const LayoutChanged&) {
      continue;
    }
  }
}

}  // namespace tensmith::onnx
