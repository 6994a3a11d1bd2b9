// The IR of the kernel DSL: tensors whose elements are expressions of their indices. Each factory
// function validates its arguments, so that an error is reported at the user's source line.
#pragma once

#include <map>

#include "ir/graph/loop_nest.h"

namespace tensmith::kernel {

using ir::DType;
using ir::Index;
using ir::Shape;
using ir::SymInt;

struct Expression;
struct Function;
struct Schedule;
struct Tensor;
using Expr = std::shared_ptr<const Expression>;
using Exprs = std::vector<Expr>;
using TensorPtr = std::shared_ptr<Tensor>;

// An axis of a compute, a scan or a reduction. If `extent` is 1, `variable` is the constant 0.
struct Axis {
  std::string name;
  SymInt variable;
  SymInt extent;
};
using AxisList = std::vector<Axis>;

// A float or bool literal. Integer literals are IndexExprs.
struct LiteralExpr {
  ir::Scalar value;
};
// An int64 expression of indices and sizes only, which allows symbolic analysis.
struct IndexExpr {
  SymInt value;
};
struct CallExpr {
  const Function* function;
};
struct CastExpr {};
// The operands are a condition and two values. Reads in the unselected value are masked.
struct SelectExpr {};
// The operands are the indices.
struct ReadExpr {
  TensorPtr tensor;
};
struct ReduceExpr {
  ir::ScalarOp op;
  AxisList axes;
};

struct Expression {
  std::variant<LiteralExpr, IndexExpr, CallExpr, CastExpr, SelectExpr, ReadExpr, ReduceExpr> op;
  Exprs operands;
  DType dtype;
  // Weakly typed: built from Python scalars and sizes, so it adopts the other operand's dtype.
  bool is_weak = false;

  // make_expression computes the remaining fields.
  Index variables;                    // The indices that it depends on, outermost first.
  bool is_cheap = false;              // Shallow integer arithmetic on indices.
  bool may_be_out_of_bounds = false;  // It contains a read that is not provably in bounds.
  int depth = 0;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
};

// The step of a scan reads `previous`, which lacks the scan's axis and starts as `initial`.
struct Recurrence {
  int axis;
  TensorPtr previous;
  Expr initial;
};

struct Stage {
  AxisList axes;
  Expr element;
  std::optional<Recurrence> recurrence;
};

struct Tensor {
  std::string name;
  ir::TensorType type;
  // An argument of the kernel, or the previous values of a scan, has no definition.
  std::variant<std::monostate, ir::Constant, Stage> definition;
  std::vector<TensorPtr> sources;  // The tensors that its stage reads.
  int depth = 0;                   // Greater than the depth of every source.
  std::map<ir::LoopNest::DeviceKind, std::shared_ptr<Schedule>> schedules;

  const Stage* get_stage() const { return std::get_if<Stage>(&definition); }
};

Expr make_expression(Expression expression);
Expr make_literal(const ir::Scalar& value);
Expr make_index_expr(const SymInt& value);
Expr make_cast(const Expr& x, DType dtype);
Expr make_read(const TensorPtr& tensor, const Exprs& indices);
Expr make_reduce(ir::ScalarOp op, const AxisList& axes, const Expr& terms);

Axis make_axis(std::string name, const Expr& extent);
// Converts `x` to a size. It must not depend on indices or on tensor data.
SymInt to_size(const Expr& x);

TensorPtr make_placeholder(std::string name, ir::TensorType type);
// If `dtype` is absent, it is inferred from the element expression.
TensorPtr make_stage(std::string name, Stage stage, std::optional<DType> dtype);

Index get_variables(const AxisList& axes);
Shape get_extents(const AxisList& axes);
// The union of `a` and `b`, outermost first, without constants.
Index merge_variables(const Index& a, const Index& b = {});
Index remove_variables(Index variables, const Index& removed);

// Calls `visit` once for each distinct expression. If it returns false, the operands are skipped.
void traverse_expressions(const Exprs& roots, const std::function<bool(const Expr&)>& visit);
Exprs get_roots(const Stage& stage);
// Every read of `tensor` in the stage.
Exprs find_reads(const Stage& stage, const Tensor& tensor);

}  // namespace tensmith::kernel
