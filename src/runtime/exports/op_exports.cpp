// Custom ops as packed functions.
#include <tensmith/ffi.h>

#include <algorithm>
#include <list>

#include "runtime/custom_ops/execution.h"
#include "runtime/custom_ops/inference.h"
#include "runtime/custom_ops/registry.h"

namespace tensmith::runtime {
namespace {

using Arguments = std::span<const ffi::AnyView>;
using List = std::vector<ffi::Any>;

bool is_integer(const ffi::AnyView& value) {
  return value.type() == kTensmithInt || value.type() == kTensmithBool;
}

OpAttribute as_attribute(const ffi::AnyView& value) {
  if (is_integer(value)) return value.value().integer;
  if (value.type() == kTensmithFloat) return value.as<double>();
  if (value.is_string()) return value.as<std::string>();
  const auto items = value.as<ffi::Array>();
  if (std::ranges::all_of(items, is_integer)) return value.as<std::vector<int64_t>>();
  if (items[0].is_string()) return value.as<std::vector<std::string>>();
  return value.as<std::vector<double>>();
}

OpAttributes as_attributes(const Op& op, const ffi::AnyView& mapping) {
  OpAttributes attributes;
  for (const auto& [key, value] : mapping.as<ffi::Map>()) {
    const auto name = key.as<std::string>();
    try {
      attributes.emplace(name, as_attribute(value));
    } catch (const ffi::Error&) {
      op.throw_error("TypeError",
                     "the attribute " + name +
                         " must be a number, a string, or a list of the one or the other");
    }
  }
  return attributes;
}

// (attributes, threads, allocator or None, *inputs) -> outputs
ffi::Any call_packed(const Op& op, Arguments arguments) {
  OpInputs inputs;
  inputs.reserve(arguments.size());
  for (const ffi::AnyView& input : arguments.subspan(3))
    inputs.push_back(input.is_none() ? nullptr : input.as<const DLTensor*>());
  TensorAllocator allocator;
  if (!arguments[2].is_none()) {
    allocator = [function = arguments[2].as<ffi::Function>()](auto shape, DLDataType dtype) {
      return function(ffi::Shape(shape), dtype).template as<ffi::Tensor>();
    };
  }
  return call_eagerly(op, std::move(inputs), as_attributes(op, arguments[0]),
                      arguments[1].as<int>(), allocator);
}

// An input is None or (dtype, shape), where an extent of None is the next symbol. In the result, a
// symbol is a list that contains its index.
ffi::Any infer_types(const Op& op, const ffi::AnyView& attributes, const ffi::Array& types) {
  std::list<std::pair<DLTensor, std::vector<TensmithSize>>> storage;
  OpInputs inputs;
  int64_t symbols = 0;
  for (const ffi::AnyView& type : types) {
    inputs.push_back(nullptr);
    if (type.is_none()) continue;
    auto& [tensor, shape] = storage.emplace_back();
    const auto fields = type.as<ffi::Array>();
    for (const ffi::AnyView& extent : fields[1].as<ffi::Array>())
      shape.push_back(extent.is_none() ? encode_symbol(symbols++) : extent.as<int64_t>());
    tensor = {.device = ffi::kCpu,
              .ndim = static_cast<int>(shape.size()),
              .dtype = fields[0].as<DLDataType>(),
              .shape = shape.data()};
    inputs.back() = &tensor;
  }
  const InferenceResult inferred =
      infer_outputs(op, op.bind_inputs(inputs),
                    AttributeValues(op.bind_attributes(as_attributes(op, attributes))), symbols);

  auto encode_size = [](TensmithSize code) {
    return is_symbol(code) ? ffi::Any(ffi::Array{decode_symbol(code)}) : ffi::Any(code);
  };
  List steps, conditions, outputs;
  for (const auto& [operation, a, b] : inferred.steps)
    steps.emplace_back(ffi::Array{int{operation}, encode_size(a), encode_size(b)});
  for (const auto& [relation, a, b, message] : inferred.conditions)
    conditions.emplace_back(
        ffi::Array{relation == kTensmithSizeEqual, encode_size(a), encode_size(b), message});
  for (const auto& [dtype, shape] : inferred.outputs) {
    List extents(shape.size());
    std::ranges::transform(shape, extents.begin(), encode_size);
    outputs.emplace_back(ffi::Array{dtype, extents});
  }
  return ffi::Array{steps, conditions, outputs};
}

ffi::Any describe_op(const Op& op) {
  List parameters, outputs, devices;
  for (const auto& group : {op.inputs(), op.attributes()}) {
    for (const auto& [name, kind, value] : group) {
      const ffi::Any default_value =
          value == nullptr ? ffi::Any()
                           : std::visit([](const auto& storage) { return ffi::Any(storage); },
                                        read_attribute(kind, *value));
      parameters.emplace_back(ffi::Array{name, get_kind_name(kind), default_value});
    }
  }
  for (const char* name : op.output_names()) outputs.emplace_back(name);
  for (const TensmithOpKernel& kernel : op.kernels()) devices.emplace_back(kernel.device);
  return ffi::Map{
      {"name", op.name()},
      {"library", ffi::Bytes(op.library())},
      {"doc", ffi::Bytes(op.table().doc != nullptr ? op.table().doc : "")},
      {"version", op.table().version},
      {"parameters", parameters},
      {"outputs", outputs},
      {"devices", devices},
      {"call", ffi::Function([&op](Arguments arguments) { return call_packed(op, arguments); })},
      {"infer", ffi::Function([&op](Arguments arguments) {
         return infer_types(op, arguments[0], arguments[1].as<ffi::Array>());
       })}};
}

std::vector<std::string> load_ops_from_path(const ffi::Bytes& path) {
  return load_ops(std::string(path.view()));
}

std::vector<std::string> list_op_names() {
  std::vector<std::string> names;
  for (const Op* op : list_loaded_ops()) names.push_back(op->name());
  return names;
}

ffi::Any describe_op_by_name(const std::string& name) { return describe_op(require_op(name)); }

void set_loader(const ffi::Function& load) {
  set_package_loader([load](const std::string& op_namespace) { load(op_namespace); });
}

}  // namespace
}  // namespace tensmith::runtime

TENSMITH_EXPORT(load_ops, tensmith::runtime::load_ops_from_path);
TENSMITH_EXPORT(loaded_ops, tensmith::runtime::list_op_names);
TENSMITH_EXPORT(describe_op, tensmith::runtime::describe_op_by_name);
TENSMITH_EXPORT(set_op_package_loader, tensmith::runtime::set_loader);
