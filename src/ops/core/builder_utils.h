// Utilities for all operators: constants, index tensors, axis validation and shape assertions.
#pragma once

#include <string_view>

#include "ir/graph/graph.h"

namespace tensmith::ops {

using ir::Axes;
using ir::DType;
using ir::Graph;
using ir::Index;
using ir::Scalar;
using ir::ScalarOp;
using ir::Shape;
using ir::SymInt;
using ir::Value;
using ir::Values;

Value create_scalar(Graph& graph, const Scalar& value);
// A scalar with the dtype of `reference`.
Value create_scalar_like(Value reference, double value);
// An int64 tensor of `values`, in row-major order.
Value create_sizes(Graph& graph, const std::vector<SymInt>& values, Shape shape);
// An int64 tensor whose element at each index is `function(index)`.
Value iota(Graph& graph, const Shape& shape, const std::function<SymInt(const Index&)>& function);
// An int64 tensor of each element's index along `axis`.
Value iota_along_axis(Graph& graph, const Shape& shape, int axis);

// The value of a one-element integer tensor. A data-dependent value is read at run time, and may be
// negative.
SymInt read_integer(Value tensor);
// Asserts value >= 0, and returns an equal SymInt that is provably nonnegative.
SymInt require_size(Graph& graph, const SymInt& value, const std::string& message);
// Whether `value` depends on a variable that read_integer reads at run time.
bool depends_on_data(const SymInt& value);
// The length of range(start, limit, step). `step` may be negative, but not 0.
SymInt count_steps(Graph& graph, const SymInt& start, const SymInt& limit, const SymInt& step);

// Validates `axis`, which may be negative, and maps it to [0, rank).
int normalize_axis(int64_t axis, int rank);
// Normalizes and sorts `axes`, which must be unique.
Axes normalize_axes(const std::vector<int64_t>& axes, int rank);
void require_rank(Value x, int rank, std::string_view name);
void require_rank_at_least(Value x, int rank, std::string_view name);

// Shape assertions: evaluated at compile time if possible, otherwise at run time. require_equal
// returns `b` if it is constant, else `a`.
SymInt require_equal(Graph& graph, const SymInt& a, const SymInt& b, const std::string& message);
void require_nonnegative(Graph& graph, const SymInt& value, const std::string& message);

}  // namespace tensmith::ops
