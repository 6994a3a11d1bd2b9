#include "runtime/custom_ops/op.h"

#include <algorithm>
#include <optional>

namespace tensmith::runtime {
namespace {

bool is_identifier(std::string_view text) {
  auto is_letter = [](char c) { return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); };
  return !text.empty() && is_letter(text[0]) &&
         std::ranges::all_of(text, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

template <typename Range, typename Function>
std::string join_strings(const Range& items, Function to_text) {
  std::string text;
  for (const auto& item : items) (text += text.empty() ? "" : ", ") += to_text(item);
  return text;
}

template <typename T>
constexpr bool kIsList = requires(T value) { value.capacity(); } && !std::is_same_v<T, std::string>;

int64_t get_attribute_kind(const OpAttribute& value) {
  return kTensmithOpInt + static_cast<int64_t>(value.index());
}

std::optional<OpAttribute> convert_attribute(const OpAttribute& value, int64_t kind) {
  if (kind == get_attribute_kind(value)) return value;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    if (kind == kTensmithOpFloat) return static_cast<double>(*integer);
    if (kind == kTensmithOpBool && (*integer == 0 || *integer == 1)) return value;
  }
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    if (kind == kTensmithOpFloats) return std::vector<double>(integers->begin(), integers->end());
  }
  const bool is_empty_list = std::visit(
      []<typename T>(const T& alternative) {
        if constexpr (kIsList<T>) return alternative.empty();
        return false;
      },
      value);
  if (is_empty_list && kind >= kTensmithOpInts) return read_attribute(kind, {});
  return std::nullopt;
}

bool contains_nul(const OpAttribute& value) {
  auto has_nul = [](const std::string& text) { return text.find('\0') != std::string::npos; };
  if (const auto* strings = std::get_if<std::vector<std::string>>(&value))
    return std::ranges::any_of(*strings, has_nul);
  return std::holds_alternative<std::string>(value) && has_nul(std::get<std::string>(value));
}

bool is_well_formed(int64_t kind, const TensmithOpValue& value) {
  if (kind < kTensmithOpInts ? value.count != 1 : value.count < 0) return false;
  if (value.count > 0 && value.items == nullptr) return false;
  if (kind != kTensmithOpString && kind != kTensmithOpStrings) return true;
  const std::span strings(static_cast<const char* const*>(value.items), value.count);
  return std::ranges::count(strings, nullptr) == 0;
}

}  // namespace

bool is_op_name(std::string_view text) {
  const size_t colons = text.find("::");
  if (colons == std::string_view::npos) return false;
  std::string op_namespace(text.substr(0, colons));
  std::ranges::replace(op_namespace, '.', '_');
  return is_identifier(op_namespace) && is_identifier(text.substr(colons + 2));
}

std::string_view get_kind_name(int64_t kind) {
  // The type names of PyTorch schemas.
  constexpr std::string_view kNames[] = {"Tensor", "Tensor?", "Tensor[]", "bool",    "int",
                                         "float",  "str",     "int[]",    "float[]", "str[]"};
  return kNames[kind];
}

OpAttribute read_attribute(int64_t kind, const TensmithOpValue& value) {
  const auto* integers = static_cast<const int64_t*>(value.items);
  const auto* floats = static_cast<const double*>(value.items);
  const auto* strings = static_cast<const char* const*>(value.items);
  switch (kind) {
    case kTensmithOpFloat: return *floats;
    case kTensmithOpString: return std::string(*strings);
    case kTensmithOpInts: return std::vector(integers, integers + value.count);
    case kTensmithOpFloats: return std::vector(floats, floats + value.count);
    case kTensmithOpStrings: return std::vector<std::string>(strings, strings + value.count);
    default: return *integers;
  }
}

Op::Op(const TensmithOp& table, std::string library) : table_(table), library_(std::move(library)) {
  check_table();
}

void Op::check_table() {
  std::string subject = "an op";
  auto require = [&](bool condition, const std::string& problem) {
    if (!condition)
      throw ffi::Error("OSError", "cannot load " + library_ + ": " + subject + " " + problem, {});
  };
  require(table_.struct_bytes >= int64_t{sizeof table_},
          "has a struct_bytes below sizeof(TensmithOp)");
  require(table_.name != nullptr, "has no name");
  subject = "the op " + name();
  require(is_op_name(table_.name), "needs a name of the form namespace::name");
  require(table_.infer != nullptr, "has no inference function");
  require(table_.output_count > 0 && table_.output_names != nullptr, "has no outputs");
  require(table_.kernel_count > 0 && table_.kernels != nullptr, "has no kernels");
  require(table_.parameter_count > 0 && table_.parameters != nullptr, "has no inputs");

  std::vector<std::string_view> names;
  auto add_name = [&](const char* name, const std::string& role) {
    require(name != nullptr, "has " + role + " without a name");
    require(is_identifier(name), "has " + role + " whose name is not an identifier: " + name);
    require(std::ranges::count(names, name) == 0, "has " + role + " named " + name + " twice");
    names.emplace_back(name);
  };
  bool inputs_have_ended = false;
  for (const auto& [name, kind, default_value] : parameters()) {
    add_name(name, "a parameter");
    require(kind >= 0 && kind <= kTensmithOpStrings, "has a parameter of an unknown kind");
    const bool is_input = kind <= kTensmithOpTensors;
    require(!is_input || !inputs_have_ended,
            std::string("has the input ") + name + " after an attribute or a list of inputs");
    require(default_value == nullptr || (!is_input && is_well_formed(kind, *default_value)),
            std::string("has an invalid default value for ") + name);
    inputs_have_ended = kind >= kTensmithOpTensors;
    input_count_ += is_input ? 1 : 0;
  }
  require(input_count_ > 0, "has no inputs");
  names.clear();
  for (const char* output : output_names()) add_name(output, "an output");
  names.clear();
  for (const TensmithOpKernel& kernel : kernels()) {
    add_name(kernel.device, "a kernel's device");
    require(kernel.run != nullptr, "has a kernel without a function");
  }
}

std::string Op::format_signature() const {
  auto format_parameter = [](const TensmithOpParameter& parameter) {
    return std::string(get_kind_name(parameter.kind)) + " " + parameter.name;
  };
  return "(" + join_strings(parameters(), format_parameter) + ") -> (" +
         join_strings(output_names(), std::identity()) + "), version " +
         std::to_string(table_.version);
}

const TensmithOpKernel& Op::get_kernel(std::string_view device) const {
  for (const TensmithOpKernel& kernel : kernels()) {
    if (kernel.device == device) return kernel;
  }
  throw_error(
      "NotImplementedError",
      library_ + " has no kernel for " + std::string(device) + ", only for " +
          join_strings(kernels(), [](const TensmithOpKernel& kernel) { return kernel.device; }));
}

OpInputs Op::bind_inputs(OpInputs args) const {
  const bool has_list = inputs().back().kind == kTensmithOpTensors;
  const size_t fixed_count = input_count_ - (has_list ? 1 : 0);
  if (args.size() > fixed_count && !has_list) {
    throw_error("TypeError", "it takes at most " + std::to_string(fixed_count) + " input(s), got " +
                                 std::to_string(args.size()));
  }
  args.resize(std::max(args.size(), fixed_count));
  for (size_t i = 0; i < args.size(); ++i) {
    const TensmithOpParameter& parameter = inputs()[std::min(i, fixed_count)];
    if (args[i] == nullptr && parameter.kind != kTensmithOpOptionalTensor) {
      throw_error("TypeError", (i < fixed_count ? "the input " : "an item of the input ") +
                                   std::string(parameter.name) + " is missing");
    }
  }
  return args;
}

std::vector<OpAttribute> Op::bind_attributes(const OpAttributes& args) const {
  auto get_name = [](const TensmithOpParameter& declaration) {
    return std::string_view(declaration.name);
  };
  for (const auto& [name, value] : args) {
    if (std::ranges::count(attributes(), name, get_name) > 0) continue;
    throw_error("TypeError",
                "it has no attribute " + name +
                    (attributes().empty() ? "" : ", only " + join_strings(attributes(), get_name)));
  }
  std::vector<OpAttribute> bound;
  bound.reserve(attributes().size());
  for (const TensmithOpParameter& parameter : attributes()) {
    auto throw_attribute_error = [&](const char* kind, const std::string& problem) {
      throw_error(kind, std::string("the attribute ") + parameter.name + " " + problem);
    };
    const auto it = args.find(parameter.name);
    if (it == args.end()) {
      if (parameter.default_value == nullptr) throw_attribute_error("TypeError", "is missing");
      bound.push_back(read_attribute(parameter.kind, *parameter.default_value));
      continue;
    }
    std::optional<OpAttribute> value = convert_attribute(it->second, parameter.kind);
    if (!value) {
      throw_attribute_error("TypeError",
                            "must be " + std::string(get_kind_name(parameter.kind)) + ", got " +
                                std::string(get_kind_name(get_attribute_kind(it->second))));
    }
    if (contains_nul(*value)) throw_attribute_error("ValueError", "contains a NUL byte");
    bound.push_back(std::move(*value));
  }
  return bound;
}

void Op::throw_error(std::string_view kind, const std::string& message) const {
  throw ffi::Error(kind, name() + ": " + message, {});
}

AttributeValues::AttributeValues(std::vector<OpAttribute> bound) : bound_(std::move(bound)) {
  auto make_string_value = [&](std::span<const std::string> strings) -> TensmithOpValue {
    std::vector<const char*>& pointers = string_pointers_.emplace_back();
    for (const std::string& text : strings) pointers.push_back(text.c_str());
    return {std::ssize(pointers), static_cast<const void*>(pointers.data())};
  };
  values_.reserve(bound_.size());
  for (const OpAttribute& attribute : bound_) {
    values_.push_back(std::visit(
        [&]<typename T>(const T& value) -> TensmithOpValue {
          if constexpr (std::is_same_v<T, std::string>) {
            return make_string_value({&value, 1});
          } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
            return make_string_value(value);
          } else if constexpr (kIsList<T>) {
            return {std::ssize(value), value.data()};
          } else {
            return {1, &value};
          }
        },
        attribute));
  }
}

}  // namespace tensmith::runtime
