// The compiler as packed functions.
#include <tensmith/ffi.h>
#include <tensmith/model_abi.h>

#include "analysis/peak_memory.h"
#include "analysis/rounding_types.h"
#include "analysis/slow_paths.h"
#include "codegen/c_header.h"
#include "driver/compile.h"
#include "exports/error_translation.h"
#include "exports/handles.h"
#include "frontends/aten/importer.h"
#include "frontends/aten/reader.h"
#include "frontends/onnx/importer.h"
#include "passes/common/fold_constants.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::driver {
namespace {

using frontends::Frontend;
using Strings = std::vector<std::string>;

std::optional<ir::DType> parse_weight_dtype(const std::string& name, const Target& target) {
  if (name.empty()) return std::nullopt;
  if (name != "int8" && name != "int4")
    throw_invalid_input("weights must be 'int8' or 'int4', got '{}'", name);
  if (target.is_gpu())
    throw_unsupported("weights='{}' requires a CPU target, got {}", name, target.text);
  return name == "int8" ? ir::kInt8 : ir::kInt4;
}

Options parse_options(const ffi::Map& arguments) {
  using Settings = std::map<std::string, std::string>;
  const TargetRequest request{.kind = arguments.at("target_kind").as<std::string>(),
                              .options = arguments.at("target_options").as<Settings>(),
                              .host_options = arguments.at("host_options").as<Settings>(),
                              .backends = arguments.at("backends").as<Strings>(),
                              .precision = arguments.at("precision").as<std::string>()};
  const auto dump_stages = arguments.at("listings").as<Strings>();
  const Target target = resolve_target(request, arguments.at("threads").as<int>());
  return {.target = target,
          .opt_level = arguments.at("opt_level").as<int>(),
          .weight_dtype = parse_weight_dtype(arguments.at("weights").as<std::string>(), target),
          .state = arguments.at("state").as<Settings>(),
          .name = arguments.at("name").as<std::string>(),
          .link_command = arguments.at("link_command").as<Strings>(),
          .dump_stages = {dump_stages.begin(), dump_stages.end()},
          .tuning = arguments.at("tuning").as<decltype(Options::tuning)>()};
}

ffi::Array describe_tensor(const ir::NamedType& tensor) {
  return {tensor.name, to_string(tensor.type.dtype),
          map(tensor.type.shape, [](const ir::SymInt& extent) {
            return extent.is_constant() ? ffi::Any(extent.value()) : ffi::Any(to_string(extent));
          })};
}

ffi::Array describe_workload(const schedule::Workload& workload) {
  return {workload.name, workload.source_nodes, map(workload.decisions, [](const auto& decision) {
            return std::tuple(decision.knob, decision.candidates, decision.selected);
          })};
}

// An undeclared shape is None.
ffi::Array describe_declaration(const frontends::DeclaredInput& input) {
  auto describe_dimension = [](const auto& dimension) {
    return std::visit([](const auto& value) { return ffi::Any(value); }, dimension);
  };
  return {input.name, to_string(input.dtype),
          input.shape ? ffi::Any(map(*input.shape, describe_dimension)) : ffi::Any()};
}

std::unique_ptr<Frontend> create_frontend(const std::string& format, const ffi::Any& content,
                                          const ffi::Map& arguments) {
  const frontends::ImportOptions options{
      .shapes = arguments.at("shapes").as<frontends::InputShapes>(),
      .values = arguments.at("values").as<frontends::InputValues>(),
      .evaluate = [](const ir::Graph& graph,
                     ir::NodeId id) { return passes::evaluate_constant(graph, id, run_graph); },
      .has_state = !arguments.at("state").as<std::map<std::string, std::string>>().empty()};
  auto create_onnx = [&](auto read) {
    return onnx::create_frontend(
        [read, bytes = content.as<ffi::Bytes>()] { return read(bytes.view()); }, options);
  };
  auto create_aten = [&] {
    const auto description = content.as<ffi::Map>();
    return aten::create_frontend(aten::read_function(description),
                                 aten::read_input_bindings(description), options);
  };
  // By format. The path of an "onnx_file" is in the file system encoding.
  const std::map<std::string, std::function<std::unique_ptr<Frontend>()>> factories = {
      {"onnx", [&] { return create_onnx(onnx::parse_model); }},
      {"onnx_file", [&] { return create_onnx(onnx::read_model); }},
      {"aten", create_aten},
      {"kernel",
       [&] { return kernel::create_frontend(*content.as<kernel::DefinitionPtr>(), options); }},
  };
  if (!factories.contains(format)) throw_invalid_input("unknown model format {:?}", format);
  return factories.at(format)();
}

void apply_input_bindings(frontends::InputBindings bindings, Options& options) {
  for (const auto& [name, reads_offset] : bindings.strided_inputs)
    options.input_layouts[name] =
        reads_offset ? kTensmithContiguousAtStorageStart : kTensmithContiguous;
  options.state.merge(bindings.state_outputs);
  options.initial_states.merge(bindings.initial_states);
}

ffi::Map describe_signature(const std::string& format, const ffi::Any& content,
                            const ffi::Map& options) {
  return run_compiler([&] {
    const frontends::Signature signature =
        create_frontend(format, content, options)->get_signature();
    return ffi::Map{
        {"inputs", map(signature.inputs, describe_declaration)},
        {"output_names", signature.output_names},
        {"overridable_inputs", map(signature.overridable_inputs, describe_declaration)}};
  });
}

// Returns only "required_values" and "error" if the values of those inputs must be specified.
ffi::Map compile_model(const std::string& format, const ffi::Any& content, const ffi::Map& options,
                       const ffi::Bytes& output) {
  return run_compiler([&] {
    Options resolved = parse_options(options);
    std::unique_ptr<Frontend> frontend = create_frontend(format, content, options);
    apply_input_bindings(frontend->get_input_bindings(), resolved);
    frontends::ImportedModel imported;
    frontends::Signature signature;
    resolved.input_rules = &imported.input_rules;
    auto import_graph = [&] {
      imported = frontend->import_model();
      signature = frontend->get_signature();
      frontend.reset();  // Frees the source model before the passes run.
      return std::move(imported.graph);
    };
    Report report;
    try {
      report = compile(import_graph, resolved, output.view());
    } catch (const frontends::InputValuesRequired& error) {
      return ffi::Map{{"required_values", error.input_names}, {"error", std::string(error.what())}};
    }
    const std::vector<ir::NamedType>& inputs = report.program.main.inputs;
    const size_t optional_count = imported.input_rules.defaults.size();
    const size_t required_count = inputs.size() - optional_count;
    return ffi::Map{
        {"inputs", map(subrange(inputs, 0, required_count), describe_tensor)},
        {"optional_inputs", map(subrange(inputs, required_count), describe_tensor)},
        {"overridable_inputs", map(signature.overridable_inputs, describe_declaration)},
        {"has_case_splits", imported.has_case_splits},
        {"outputs", map(report.program.main.outputs, describe_tensor)},
        {"states",
         map(report.program.states, [](const auto& s) { return std::pair(s.input, s.output); })},
        {"target", resolved.target.text},
        {"c_header", codegen::generate_c_header(report.program, resolved.name, optional_count)},
        {"pass_seconds", report.pass_seconds},
        {"listings", report.dumps},
        {"placements", report.placements},
        {"tuning_key", get_tuning_key(resolved.target)},
        {"workloads", map(report.workloads, describe_workload)}};
  });
}

// Returns only "unsupported" if any node is unsupported, since the model cannot be scheduled.
ffi::Map check_model(const std::string& format, const ffi::Any& content, const ffi::Map& options) {
  return run_compiler([&] {
    const Options resolved = parse_options(options);
    const auto frontend = create_frontend(format, content, options);
    const auto unsupported = map(frontend->find_unsupported_nodes(), [](const auto& node) {
      return std::pair(node.operator_name, node.name);
    });
    if (!unsupported.empty()) return ffi::Map{{"unsupported", unsupported}};
    const Report report = compile([&] { return frontend->import_model().graph; }, resolved, {});
    const ir::Program& program = report.program;
    const int thread_count = resolved.target.get_thread_count();
    const auto paths = resolved.target.is_gpu() ? std::vector<analysis::SlowPath>()
                                                : analysis::find_slow_paths(program, thread_count);
    const auto slow_paths = map(paths, [](const analysis::SlowPath& path) {
      return std::tuple(path.nodes, path.argument_shapes, path.reason, path.time_fraction);
    });
    const analysis::PeakMemory memory = analysis::estimate_peak_memory(program, thread_count);
    auto list_terms = [](const analysis::ByteFormula& formula) {
      return map(formula, [](const auto& term) { return std::pair(term.second, term.first); });
    };
    return ffi::Map{{"unsupported", unsupported},
                    {"slow_paths", slow_paths},
                    {"left_in_float", report.unquantized_nodes},
                    {"memory", ffi::Map{{"weights", list_terms(memory.weights)},
                                        {"workspace", list_terms(memory.workspace)},
                                        {"outputs", list_terms(memory.outputs)},
                                        {"total", list_terms(memory.total)}}}};
  });
}

void check_options(const ffi::Map& options) {
  call_with_error_translation([&] { parse_options(options); });
}

// Returns the name, RejectedNode::Cause and message of each.
ffi::Array find_rejected_aten_nodes(const ffi::Map& description) {
  return run_compiler([&] {
    return ffi::Array(
        map(find_rejected_nodes(aten::read_function(description)), [](const auto& node) {
          return ffi::Any(ffi::Array{node.name, static_cast<int64_t>(node.cause), node.message});
        }));
  });
}

std::vector<Strings> get_rounding_types(const std::string& format, const ffi::Any& content,
                                        const ffi::Map& options) {
  return run_compiler([&] {
    return map(analysis::find_rounding_types(
                   create_frontend(format, content, options)->import_model().graph),
               [](const auto& types) { return Strings(types.begin(), types.end()); });
  });
}

std::vector<ffi::Bytes> list_external_files(const ffi::Bytes& onnx_path) {
  return call_with_error_translation([&] {
    return map(onnx::read_model(onnx_path.view()).external_files,
               [](const auto& path) { return ffi::Bytes(path.native()); });
  });
}

}  // namespace
}  // namespace tensmith::driver

TENSMITH_EXPORT(compile_model, tensmith::driver::compile_model);
TENSMITH_EXPORT(check_model, tensmith::driver::check_model);
TENSMITH_EXPORT(check_options, tensmith::driver::check_options);
TENSMITH_EXPORT(find_rejected_aten_nodes, tensmith::driver::find_rejected_aten_nodes);
TENSMITH_EXPORT(get_rounding_types, tensmith::driver::get_rounding_types);
TENSMITH_EXPORT(list_external_files, tensmith::driver::list_external_files);
TENSMITH_EXPORT(describe_signature, tensmith::driver::describe_signature);
TENSMITH_EXPORT(aten_operators, tensmith::aten::list_supported_operators);
TENSMITH_EXPORT(onnx_operators, tensmith::onnx::list_supported_operators);
