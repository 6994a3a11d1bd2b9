// Reads the graph description from python/tensmith/compiler/frontends/pytorch/describe.py.
#pragma once

#include <tensmith/ffi.h>

#include "frontends/aten/importer.h"

namespace tensmith::aten {

// The weights are not copied; the result shares their ownership.
Function read_function(const ffi::Map& description);
InputBindings read_input_bindings(const ffi::Map& description);

}  // namespace tensmith::aten
