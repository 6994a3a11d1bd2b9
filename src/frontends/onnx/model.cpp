#include "frontends/onnx/model.h"

#include "support/errors.h"

namespace tensmith::onnx {

void Model::add_overridable_input(InputDeclaration input, const Tensor& initializer) {
  try {
    to_dtype(initializer.element_type);
  } catch (const Unsupported&) {
    return;
  }
  input.element_type = initializer.element_type;
  if (!input.shape || input.shape->size() != initializer.shape.size()) {
    input.shape.emplace(initializer.shape.begin(), initializer.shape.end());
  }
  overridable_inputs.push_back(std::move(input));
}

}  // namespace tensmith::onnx
