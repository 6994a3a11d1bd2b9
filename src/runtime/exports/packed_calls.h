// A model's calls as packed functions.
#pragma once

#include <tensmith/ffi.h>
#include <tensmith/runtime.h>

#include "runtime/core/support.h"

namespace tensmith::runtime {

using Arguments = std::span<const ffi::AnyView>;

struct TensorArguments : SmallBuffer<const DLTensor*> {
  // From `first_optional_index` on, None selects an input's default.
  explicit TensorArguments(Arguments arguments, size_t first_optional_index = SIZE_MAX)
      : SmallBuffer(arguments.size()), size(arguments.size()) {
    if (data() == nullptr) throw std::bad_alloc();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool is_default = i >= first_optional_index && arguments[i].is_none();
      (*this)[i] = is_default ? nullptr : arguments[i].as<const DLTensor*>();
    }
  }
  Model::Inputs as_inputs() const { return {data(), size}; }

  size_t size;
};

ffi::Function create_run_function(const Model& model);

// Takes an allocator and then the inputs. The allocator maps an output's index and shape to the
// address of host memory for it.
ffi::Function create_run_into_function(const Model& model);

}  // namespace tensmith::runtime
