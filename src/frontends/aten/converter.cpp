#include "frontends/aten/converter.h"

#include <sstream>

#include "frontends/aten/symbols.h"

namespace tensmith::aten {
namespace {

int64_t require_constant(const SymInt& value, std::string_view name) {
  if (!value.is_constant()) {
    throw_unsupported(
        "{} must be a compile-time constant, got {}; specify the model's input shapes", name,
        to_string(value));
  }
  return value.value();
}

// The result of x86's conversion instructions, which eager PyTorch uses: the lowest integer for NaN
// and on overflow. Narrower types keep the low bits.
Value truncate_to_integer(Value x, DType dtype) {
  if (dtype == ir::kUInt64) return cast(x, dtype);
  const bool is_via_int64 = dtype == ir::kInt64 || dtype == ir::kUInt32 || dtype == ir::kUInt8;
  const Scalar lowest = Scalar::lowest(is_via_int64 ? ir::kInt64 : ir::kInt32);
  return cast(
      where(abs(x) < -lowest.to_double(), cast(x, lowest.dtype), create_scalar(x.graph(), lowest)),
      dtype);
}

}  // namespace

DType NodeContext::get_promoted_dtype() const { return parse_dtype(node_.promoted_dtype); }

DType NodeContext::get_compute_dtype() const {
  return get_promoted_dtype().is_storage_only() ? ir::kFloat32 : get_promoted_dtype();
}

const Argument& NodeContext::get_argument(Name name) const {
  const auto it = node_.arguments.find(name);
  if (it == node_.arguments.end()) throw_invalid_input("the argument {} is missing", name);
  return it->second;
}

bool NodeContext::has_argument(Name name) const {
  return node_.arguments.contains(name) && get_argument(name).as<std::monostate>() == nullptr;
}

// A schema's int[N] also takes a bare integer.
std::vector<Argument> NodeContext::get_list_items(Name name) const {
  if (!has_argument(name)) return {};
  const auto* list = get_argument(name).as<std::vector<Argument>>();
  return list != nullptr ? *list : std::vector{get_argument(name)};
}

Value NodeContext::as_value(const Argument& argument) const {
  if (const auto* reference = argument.as<Reference>()) return lookup_(*reference);
  if (const auto* flag = argument.as<bool>()) {
    return create_scalar(graph_, Scalar::from_integer(ir::kBool, *flag ? 1 : 0));
  }
  if (const auto* int_value = argument.as<int64_t>()) {
    return create_scalar(graph_, Scalar::from_integer(ir::kInt64, *int_value));
  }
  if (const auto* real = argument.as<double>()) {
    return create_scalar(graph_, Scalar::from_double(ir::kFloat64, *real));
  }
  throw_invalid_input("expected a tensor, bool, int or float argument");
}

Value NodeContext::get_tensor(Name name, DType dtype) const {
  const Value value = get_tensor(name);
  if (get_argument(name).as<Reference>() != nullptr || dtype.is_bool()) {
    return convert_dtype(value, dtype);
  }
  // A literal is cast immediately, so that operators can specialize on its value.
  const Scalar literal = *get_splat_value(graph_, value.id());
  return create_scalar(graph_, literal.dtype.is_float()
                                   ? Scalar::from_double(dtype, literal.to_double())
                                   : Scalar::from_integer(dtype, literal.to_integer()));
}

Value NodeContext::get_operand(Name name) const {
  return has_argument(name) ? get_tensor(name, get_compute_dtype()) : Value();
}

Value NodeContext::get_promoted_operand(Name name) const {
  if (!has_argument(name)) return {};
  const Value value = promote_to_compute_type(get_tensor(name, get_promoted_dtype()));
  return value.dtype().is_bool() ? cast(value, ir::kInt32) : value;
}

Values NodeContext::get_tensors(Name name) const {
  return map(get_list_items(name), [&](const Argument& item) {
    return item.as<std::monostate>() != nullptr ? Value() : as_value(item);
  });
}

SymInt NodeContext::as_integer(const Argument& argument) const {
  if (const auto* int_value = argument.as<int64_t>()) return *int_value;
  const Value value = as_value(argument);
  return read_integer(value.dtype().is_bool() ? cast(value, ir::kInt64) : value);
}

std::vector<SymInt> NodeContext::get_sizes(Name name) const {
  return map(get_list_items(name), [&](const Argument& item) { return as_integer(item); });
}

Shape NodeContext::get_shape(Name name) const {
  return map(get_sizes(name), [&](const SymInt& extent) {
    return require_size(graph_, extent,
                        fmt::format("{} must not be negative, got {}", name, to_string(extent)));
  });
}

int64_t NodeContext::get_int(Name name) const { return require_constant(get_size(name), name); }

Integers NodeContext::get_ints(Name name) const {
  return map(get_sizes(name), [&](const SymInt& value) { return require_constant(value, name); });
}

Integers NodeContext::get_ints(Name name, int count) const {
  const Integers actual = get_ints(name);
  return actual.size() == 1 ? Integers(count, actual[0]) : actual;
}

double NodeContext::as_float(const Argument& argument) const {
  const auto uniform = get_splat_value(graph_, as_value(argument).id());
  if (!uniform)
    throw_unsupported(
        "a float argument must be a compile-time constant, but depends on the model's inputs");
  return uniform->to_double();
}

std::vector<double> NodeContext::get_floats(Name name) const {
  return map(get_list_items(name), [&](const Argument& item) { return as_float(item); });
}

int NodeContext::get_axis(Name name) const {
  return normalize_axis(get_int(name), std::max(get_tensor().rank(), 1));
}

Value atleast_1d(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }
Value ravel(Value x) { return reshape(x, {get_element_count(x.shape())}); }

Value convert_dtype(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.dtype().is_float() && dtype.is_integer())
    return truncate_to_integer(promote_to_compute_type(x), dtype);
  // Of PyTorch's float8 types, only this one saturates.
  return dtype == ir::kFloat8E4M3FN ? saturating_cast(x, dtype) : cast(x, dtype);
}

std::vector<std::string> expand_operator_names(std::string_view names) {
  std::vector<std::string> targets;
  std::istringstream stream{std::string(names)};
  for (std::string name; stream >> name;) {
    const auto dots = std::ranges::count(name, '.');
    targets.push_back(dots == 2 ? name : "aten." + name + (dots == 0 ? ".default" : ""));
  }
  return targets;
}

void ConverterTable::add_converter(std::string_view names, const Converter& converter) {
  for (const std::string& target : expand_operator_names(names))
    internal_assert(entries_.emplace(target, converter).second, "duplicate converter for {}",
                    target);
}

}  // namespace tensmith::aten
