// Inputs that must be compile-time constants, such as those that determine a rank or an axis.
#pragma once

#include "frontends/onnx/importer.h"
#include "ops/control/control_flow.h"
#include "support/errors.h"

namespace tensmith::onnx {

// Turns these inputs into initializers of their declared types.
void bind_input_values(Model& model, const InputValues& values);

// Thrown by a converter that requires `value`, the tensor `name`, to be a constant. Scope, which
// tracks the enclosing regions, translates it into a user-facing error.
struct ConstantRequired : Unsupported {
  ConstantRequired(const std::string& name, ir::Value required_value)
      : Unsupported(fmt::format("{:?} must be a compile-time constant", name)),
        value(required_value) {}
  ir::Value value;
};
[[noreturn]] inline void throw_constant_required(const std::string& name, ir::Value value) {
  throw ConstantRequired(name, value);
}

// Throws InputValuesRequired with the model inputs that `error.value` depends on, or Unsupported if
// there are none. `regions` are the enclosing regions, outermost first.
[[noreturn]] void throw_unbound_inputs(const ConstantRequired& error,
                                       const std::vector<const ops::BodyBuilder*>& regions);

}  // namespace tensmith::onnx
