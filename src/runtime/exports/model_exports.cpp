// The runtime as packed functions.
#include <tensmith/ffi.h>
#include <tensmith/session.h>

#include "library_file.h"
#include "runtime/exports/packed_calls.h"
#include "runtime/exports/roofline_probe.h"

namespace tensmith {
namespace {

using runtime::Arguments;
using runtime::TensorArguments;

ffi::Array describe(const std::vector<TensorSpec>& specs) {
  std::vector<ffi::Any> descriptions;
  for (const TensorSpec& spec : specs) {
    std::vector<ffi::Any> shape;
    shape.reserve(spec.shape.size());
    for (const Dimension& dimension : spec.shape) {
      shape.push_back(dimension.size >= 0 ? ffi::Any(dimension.size) : ffi::Any(dimension.text));
    }
    descriptions.emplace_back(
        ffi::Array{spec.name, ffi::dtype_name(spec.dtype), ffi::Array(shape)});
  }
  return ffi::Array(descriptions);
}

ffi::Function create_profile_function(const Model& model) {
  return ffi::Function([model](Arguments arguments) -> ffi::Any {
    std::vector<ffi::Any> rows;
    for (const KernelTime& time :
         model.profile(TensorArguments(arguments, model.inputs().size()).as_inputs())) {
      rows.emplace_back(ffi::Array{time.kernel, time.nodes, time.argument_shapes, time.operations,
                                   time.seconds, time.start, time.weight_bytes, time.data_bytes,
                                   time.source_nodes, time.peak_speedup});
    }
    return ffi::Array(rows);
  });
}

ffi::Map create_session(const Model& model) {
  const Session session(model);
  auto run = [session](Arguments arguments) -> ffi::Any {
    const std::vector<ffi::Tensor> outputs = session.run(TensorArguments(arguments).as_inputs());
    return outputs.size() == 1 ? ffi::Any(outputs[0]) : ffi::Any(outputs);
  };
  return {{"run", ffi::Function(run)},
          {"state",
           ffi::Function([session](int64_t state_index) { return session.state(state_index); })},
          {"set_state", ffi::Function([session](int64_t state_index, const DLTensor* tensor) {
             session.set_state(state_index, *tensor);
           })},
          {"reset", ffi::Function([session] { session.reset(); })},
          {"truncate", ffi::Function([session](int64_t rows) { session.truncate(rows); })}};
}

ffi::Array describe(const std::vector<StateBinding>& states) {
  std::vector<ffi::Any> pairs;
  pairs.reserve(states.size());
  for (const StateBinding& state : states)
    pairs.emplace_back(
        ffi::Array{static_cast<int64_t>(state.input), static_cast<int64_t>(state.output)});
  return ffi::Array(pairs);
}

// A load error says "cannot `action`", if that is not empty.
ffi::Map load_model(const ffi::Bytes& path, int threads, int device_index, bool verify,
                    const ffi::Bytes& action) {
  const Model model = [&] {
    try {
      return Model::load(std::string(path.view()), {threads, device_index, verify});
    } catch (const ffi::LoadError& error) {
      if (action.view().empty() || error.path != path.view()) throw;
      throw ffi::Error(error.kind(), "cannot " + std::string(action.view()) + ": " + error.reason,
                       {});
    }
  }();
  return {{"inputs", describe(model.inputs())},
          {"optional_inputs", describe(model.optional_inputs())},
          {"outputs", describe(model.outputs())},
          {"states", describe(model.states())},
          {"zero_offset_inputs", model.get_zero_offset_inputs()},
          {"new_session", ffi::Function([model] { return create_session(model); })},
          {"name", model.name()},
          {"target", model.target()},
          {"backends", model.get_backends()},
          {"c_header", model.c_header()},
          {"has_independent_rows", model.has_independent_rows()},
          {"threads", model.threads()},
          {"run", runtime::create_run_function(model)},
          {"run_into", runtime::create_run_into_function(model)},
          {"profile", create_profile_function(model)}};
}

}  // namespace
}  // namespace tensmith

TENSMITH_EXPORT(load_model, tensmith::load_model);
TENSMITH_EXPORT(peak_operations_per_second, tensmith::runtime::measure_peak_flops);
TENSMITH_EXPORT(peak_bytes_per_second, tensmith::runtime::measure_peak_bandwidth);
