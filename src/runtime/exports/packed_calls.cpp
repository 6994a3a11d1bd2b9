#include "runtime/exports/packed_calls.h"

#include <bit>

namespace tensmith::runtime {

ffi::Function create_run_function(const Model& model) {
  const bool has_one_output = model.outputs().size() == 1;
  return ffi::Function(
      [model, has_one_output,
       required_count = model.inputs().size()](Arguments arguments) -> ffi::Any {
        const TensorArguments inputs(arguments, required_count);
        if (!has_one_output) return model.run(inputs.as_inputs());
        ffi::Tensor output;
        model.run(inputs.as_inputs(), {&output, 1});
        return output;
      },
      {.brief = model.is_brief(), .name = "run"});
}

ffi::Function create_run_into_function(const Model& model) {
  return ffi::Function(
      [model](Arguments arguments) -> ffi::Any {
        if (arguments.empty())
          throw ffi::Error("TypeError", "run_into requires an allocator as its first argument", {});
        const auto allocate = arguments.front().as<ffi::Function>();
        model.run_into(
            TensorArguments(arguments.subspan(1)).as_inputs(), [&](size_t index, auto shape) {
              const auto address = allocate(static_cast<int64_t>(index), ffi::Shape(shape));
              return std::bit_cast<void*>(address.template as<int64_t>());
            });
        return {};
      },
      {.brief = model.is_brief(), .name = "run_into"});
}

}  // namespace tensmith::runtime
