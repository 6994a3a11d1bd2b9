// The kernel language as packed functions, which Python calls while tracing a user's function.
#include "exports/error_translation.h"
#include "exports/handles.h"
#include "frontends/aten/symbols.h"
#include "frontends/kernel_dsl/functions.h"
#include "frontends/kernel_dsl/schedule.h"
#include "ops/custom/registry.h"
#include "support/containers.h"

namespace tensmith::kernel {
namespace {

using Name = const std::string&;
using SchedulePtr = std::shared_ptr<Schedule>;
using Tensors = std::vector<TensorPtr>;
using aten::parse_dtype;

// Returns the dtype, the text of an index expression, and the value if it is constant.
ffi::Array describe_expression(const Expr& x) {
  const auto* index = x->as<IndexExpr>();
  ffi::Any value = get_constant_bool(x);
  if (index != nullptr && index->value.is_constant()) value = index->value.value();
  return {to_string(x->dtype), index != nullptr ? to_string(index->value) : "", value};
}

ffi::Array describe_tensor(const TensorPtr& tensor) {
  return {tensor->name, to_string(tensor->type.dtype), map(tensor->type.shape, make_index_expr)};
}

Expr cast_expression(const Expr& x, Name dtype) { return make_cast(x, parse_dtype(dtype)); }
Expr trace_size(Name name) { return make_index_expr(SymInt::create_size(name)); }

std::pair<Axis, Expr> trace_axis(Name name, const Expr& extent) {
  const Axis axis = make_axis(name, extent);
  return {axis, make_cast(make_index_expr(axis.variable), ir::kInt64)};
}

Expr trace_reduction(Name name, const AxisList& axes, const Expr& terms) {
  using enum ir::ScalarOp;
  const std::map<std::string, ir::ScalarOp> ops = {
      {"sum", kAdd}, {"prod", kMul}, {"min", kMin}, {"max", kMax}};
  if (!ops.contains(name))
    throw_invalid_input("the reduction must be sum, prod, min or max, got {:?}", name);
  return make_reduce(ops.at(name), axes, terms);
}

TensorPtr trace_argument(Name name, Name dtype, const Exprs& shape) {
  return make_placeholder(name, {parse_dtype(dtype), map(shape, to_size)});
}

TensorPtr trace_constant(Name name, Name dtype, const Exprs& shape,
                         std::span<const std::byte> bytes) {
  const TensorPtr tensor = trace_argument(name, dtype, shape);
  if (get_element_count(tensor->type.shape) * tensor->type.dtype.get_byte_size() !=
      std::ssize(bytes))
    throw_invalid_input("constant {} has {} bytes, which does not match its type {}", name,
                        bytes.size(), to_string(tensor->type));
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  tensor->definition = ir::Constant{{copy, copy->data()}, copy->size()};
  return tensor;
}

TensorPtr trace_compute_stage(Name name, const AxisList& axes, const Expr& element,
                              const std::optional<std::string>& dtype) {
  return make_stage(name, {axes, element},
                    dtype ? std::optional(parse_dtype(*dtype)) : std::nullopt);
}

TensorPtr trace_scan_stage(Name name, const AxisList& axes, const Expr& step, int axis,
                           const TensorPtr& previous, const Expr& initial) {
  if (axis < 0 || axis >= std::ssize(axes))
    throw_invalid_input("{}: the scan axis must be in [0, {}), got {}", name, axes.size(), axis);
  return make_stage(name, {axes, step, Recurrence{axis, previous, initial}}, previous->type.dtype);
}

SchedulePtr get_stage_schedule(const TensorPtr& tensor, Name device) {
  if (device != "cpu" && device != "gpu")
    throw_invalid_input("device must be \"cpu\" or \"gpu\", got {:?}", device);
  return get_or_create_schedule(
      *tensor, device == "cpu" ? Schedule::DeviceKind::kCpu : Schedule::DeviceKind::kGpu);
}

std::pair<std::string, std::string> split_loop(const SchedulePtr& s, Name loop, int64_t factor) {
  return s->split(loop, factor);
}
void reorder_loops(const SchedulePtr& s, const std::vector<std::string>& loops) {
  s->order.reorder(loops);
}
void vectorize_loop(const SchedulePtr& s, Name loop) {
  s->order.set_kind(loop, ir::NestLoop::Kind::kVector);
}
void unroll_loop(const SchedulePtr& s, Name loop) {
  s->order.set_kind(loop, ir::NestLoop::Kind::kUnrolled);
}
void parallelize_loop(const SchedulePtr& s, Name loop) { s->parallel(loop); }
void bind_loop(const SchedulePtr& s, Name loop, Name binding) { s->bind(loop, binding); }
void cache_tensor(const SchedulePtr& s, const TensorPtr& tensor,
                  const std::optional<std::string>& loop) {
  s->cache(tensor, loop);
}
std::pair<std::vector<std::string>, std::string> describe_schedule(const SchedulePtr& s) {
  return {map(s->order.loops(), std::mem_fn(&ir::NestLoop::name)), to_string(s->order)};
}

DefinitionPtr create_definition(const Tensors& arguments, const Tensors& results,
                                const std::vector<std::pair<Expr, std::string>>& conditions) {
  if (results.empty()) throw_invalid_input("a kernel must return at least one tensor");
  return std::make_shared<const KernelDefinition>(
      KernelDefinition{arguments, results, map(conditions, [](const auto& condition) {
                         return make_shape_assert(condition.first, condition.second);
                       })});
}

// `trace` maps the node's source location, input types and attributes to a definition.
void add_operator(Name name, Name origin, const ffi::Function& trace) {
  auto build_node = [trace](const user_ops::OperatorCall& node) {
    const auto types = map(node.inputs, [](ir::Value input) {
      return input ? ffi::Any(
                         ffi::Array{to_string(input.dtype()), map(input.shape(), make_index_expr)})
                   : ffi::Any();
    });
    std::map<std::string, ffi::Any> attributes;
    for (const auto& [key, value] : node.attributes)
      attributes[key] =
          std::visit([](const auto& alternative) { return ffi::Any(alternative); }, value);
    ir::Values present_inputs = node.inputs;
    std::erase_if(present_inputs, [](ir::Value input) { return !input; });
    const auto definition = trace(node.graph.source_node(), types, attributes).as<DefinitionPtr>();
    return lower_kernel(node.graph, *definition, present_inputs);
  };
  user_ops::register_operator(name, {origin, build_node});
}

template <typename Result, typename... Parameters>
ffi::Function to_packed_function(Result (*function)(Parameters...)) {
  return ffi::Function([function](Parameters... arguments) -> Result {
    return driver::call_with_error_translation(
        [&] { return function(std::forward<Parameters>(arguments)...); });
  });
}

ffi::Map get_language_functions() {
  return {{"describe", to_packed_function(describe_expression)},
          {"describe_tensor", to_packed_function(describe_tensor)},
          {"describe_schedule", to_packed_function(describe_schedule)},
          {"call", to_packed_function(make_call)},
          {"cast", to_packed_function(cast_expression)},
          {"where", to_packed_function(make_select)},
          {"read", to_packed_function(make_read)},
          {"read_or", to_packed_function(make_padded_read)},
          {"reduce", to_packed_function(trace_reduction)},
          {"size", to_packed_function(trace_size)},
          {"axis", to_packed_function(trace_axis)},
          {"argument", to_packed_function(trace_argument)},
          {"constant", to_packed_function(trace_constant)},
          {"compute", to_packed_function(trace_compute_stage)},
          {"scan", to_packed_function(trace_scan_stage)},
          {"schedule", to_packed_function(get_stage_schedule)},
          {"split", to_packed_function(split_loop)},
          {"reorder", to_packed_function(reorder_loops)},
          {"vectorize", to_packed_function(vectorize_loop)},
          {"unroll", to_packed_function(unroll_loop)},
          {"parallel", to_packed_function(parallelize_loop)},
          {"bind", to_packed_function(bind_loop)},
          {"cache", to_packed_function(cache_tensor)},
          {"define", to_packed_function(create_definition)},
          {"add_operator", to_packed_function(add_operator)},
          {"remove_operator", to_packed_function(user_ops::unregister_operator)}};
}

}  // namespace
}  // namespace tensmith::kernel

TENSMITH_EXPORT(kernel_language, tensmith::kernel::get_language_functions);
