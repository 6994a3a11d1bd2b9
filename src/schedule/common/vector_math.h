#pragma once

#include "ir/loop/loop_builder.h"

namespace tensmith::schedule {

// Emits `op`, expanding float32 exp, expm1, log, log1p, pow, sin, cos, erf and tanh into
// polynomials that are accurate to a few ULP and handle NaN and infinities.
loop::Value emit_scalar_op(loop::Builder& builder, ir::ScalarOp op,
                           std::vector<loop::Value> operands, ir::DType result);

// Requires that `x` is NaN or at most zero.
loop::Value emit_exp_nonpositive(loop::Builder& builder, loop::Value x);

}  // namespace tensmith::schedule
