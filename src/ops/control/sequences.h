// Sequences of tensors, lowered to ordinary tensors so that the IR needs no sequence type.
#pragma once

#include <optional>
#include <variant>

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// A ragged batch: tensors of equal rank, each at the start of one slice of `padded`.
struct PaddedStack {
  // A stack without padding.
  static PaddedStack from_dense(Value tensors) { return {tensors, Values(tensors.rank() - 1)}; }

  // For each tensor, its extent along one of its axes.
  Value get_extents(int axis) const;
  int get_element_rank() const { return padded.rank() - 1; }

  Value padded;
  // For each axis of the tensors, their extents; empty where all have that of `padded`.
  Values ragged_extents;
};

// A list while its length and indices are compile-time constants, and a PaddedStack otherwise.
// Negative indices count from the end.
class Sequence {
 public:
  Sequence(Graph& graph, DType dtype, Values tensors);
  explicit Sequence(PaddedStack stack);

  // Splits into chunks of `extent`, of which the last may be shorter.
  static Sequence from_uniform_split(Value x, int axis, const SymInt& extent);
  // Splits by the vector `extents`, whose length may be dynamic.
  static Sequence from_split(Value x, int axis, Value extents);

  DType dtype() const { return dtype_; }
  SymInt get_length() const;
  const Values* as_list() const { return std::get_if<Values>(&content_); }
  // An empty list has no rank, so its elements get `empty_shape`.
  PaddedStack to_stack(const Shape& empty_shape = {}) const;

  Value get_element(const SymInt& index) const;
  Sequence insert(const SymInt& index, Value tensor) const;
  Sequence erase(const SymInt& index) const;
  Sequence append_sequence(const Sequence& other) const;
  // Concatenates the tensors along an existing axis, or stacks them along a new one.
  Value concat(int64_t axis, bool is_new_axis) const;
  // Applies `function` to each underlying tensor.
  Sequence map_tensors(Graph& target_graph, const std::function<Value(Value)>& function) const;

 private:
  SymInt normalize_index(const SymInt& index, const SymInt& limit) const;
  Sequence get_subsequence(const SymInt& begin, const SymInt& end) const;

  Graph* graph_;
  DType dtype_;
  std::variant<Values, PaddedStack> content_;
};

}  // namespace tensmith::ops
