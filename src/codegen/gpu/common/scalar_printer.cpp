#include "codegen/gpu/common/scalar_printer.h"

#include <cmath>

#include "ir/loop/expand_cast.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::codegen::gpu {
namespace {

using enum ir::ScalarOp;
using Operands = std::vector<std::string>;

// In a pattern, {0} to {2} are the operands, {T} is their type, {U} the unsigned type that they
// wrap in and {bits} their width.
const char* get_common_pattern(ir::ScalarOp op) {
  switch (op) {
    case kSelect: return "{0} ? {1} : {2}";
    case kEqual: return "{0} == {1}";
    case kLess: return "{0} < {1}";
    case kLessEqual: return "{0} <= {1}";
    default: return nullptr;
  }
}

const char* get_float_pattern(ir::ScalarOp op) {
  switch (op) {
    case kAdd: return "{0} + {1}";
    case kSub: return "{0} - {1}";
    case kMul: return "{0} * {1}";
    case kDiv: return "{0} / {1}";
    case kMin: return "{0} != {0} || {0} < {1} ? {0} : {1}";
    case kMax: return "{0} != {0} || {0} > {1} ? {0} : {1}";
    case kMulAdd: return "multiply_add({0}, {1}, {2})";
    case kNeg: return "-{0}";
    default: return nullptr;
  }
}

const char* get_integer_pattern(ir::ScalarOp op, ir::DType dtype) {
  const bool is_signed = dtype.is_signed_int();
  switch (op) {
    case kAdd: return "({T})(({U}){0} + ({U}){1})";
    case kSub: return "({T})(({U}){0} - ({U}){1})";
    case kMul: return "({T})(({U}){0} * ({U}){1})";
    case kMulAdd: return "({T})(({U}){0} * ({U}){1} + ({U}){2})";
    case kDiv:
      return is_signed ? "{1} == 0 ? 0 : {1} == -1 ? ({T})(0 - ({U}){0}) : {0} / {1}"
                       : "{1} == 0 ? 0 : {0} / {1}";
    case kRem:
      return is_signed ? "{1} == 0 || {1} == -1 ? 0 : {0} % {1}" : "{1} == 0 ? 0 : {0} % {1}";
    case kMin: return "{0} < {1} ? {0} : {1}";
    case kMax: return "{0} > {1} ? {0} : {1}";
    case kNeg: return "({T})(0 - ({U}){0})";
    case kAbs: return is_signed ? "{0} < 0 ? ({T})(0 - ({U}){0}) : {0}" : "{0}";
    case kAnd: return "{0} & {1}";
    case kOr: return "{0} | {1}";
    case kXor: return "{0} ^ {1}";
    case kNot: return dtype.is_bool() ? "!{0}" : "({T})~{0}";
    case kShiftLeft: return "({U}){1} < {bits} ? ({T})(({U}){0} << {1}) : 0";
    default:
      return is_signed ? "{0} >> (({U}){1} < {bits} ? {1} : {bits} - 1)"
                       : "({U}){1} < {bits} ? {0} >> {1} : 0";
  }
}

std::string format_library_call(const Dialect& dialect, ir::ScalarOp op, Operands x,
                                ir::DType dtype) {
  std::string_view name = get_op_info(op).name;
  if (op == kRem) name = "fmod";
  if (op == kAbs) name = "fabs";
  if (op == kRound) name = "rint";
  if (op == kScaleByPowerOfTwo) {
    name = "ldexp";
    x[1] = fmt::format("{0} == {0} ? (i32){0} : 0", x[1]);
  }
  return fmt::format("{}{}({})", name, dtype == ir::kFloat32 ? dialect.float32_suffix : "",
                     join(x, ", "));
}

std::string format_native_cast(const std::string& x, ir::DType from, ir::DType to) {
  if (from == ir::kFloat16) return fmt::format("half_to_float({})", x);
  if (to == ir::kFloat16) return fmt::format("float_to_half({})", x);
  if (to.is_bool()) return x + " != 0";
  // Small integer types wrap through a wider one.
  const char* intermediate_cast = !from.is_float() || to.is_float() || to.bits == 64 ? ""
                                  : to == ir::kUInt32                                ? "(i64)"
                                                                                     : "(i32)";
  return fmt::format("({}){}{}", get_c_type(to), intermediate_cast, x);
}

std::string print_cast(SourceWriter& out, const Dialect& dialect, const std::string& x,
                       ir::DType from, ir::DType to) {
  if (from == to) return x;
  // GEMM loops widen many bfloat16 weights, and the expansion would take four statements for each.
  if (from == ir::kBFloat16 && to == ir::kFloat32)
    return out.define_value("float", fmt::format("bits_to_float((u32){} << 16)", x));
  constexpr ir::DType kNativeDtypes[] = {ir::kFloat16};
  const loop::StatementBlock expansion = loop::expand_cast(from, to, kNativeDtypes);
  if (expansion.empty()) return out.define_value(get_c_type(to), format_native_cast(x, from, to));
  Operands values = {x};
  for (const auto& [operation, result] : expansion) {
    if (const auto* literal = std::get_if<loop::Literal>(&operation)) {
      values.push_back(format_literal(literal->scalar));
    } else {
      const auto& [op, operands] = std::get<loop::Compute>(operation);
      values.push_back(print_scalar_op(out, dialect, op,
                                       map(operands, [&](loop::Value v) { return values[v.id]; }),
                                       operands[0].type.dtype, result.type.dtype));
    }
  }
  return values.back();
}

}  // namespace

std::string get_c_type(ir::DType dtype) {
  if (dtype.is_bool()) return "bool";
  if (dtype == ir::kFloat32) return "float";
  if (dtype == ir::kFloat64) return "double";
  return fmt::format("{}{}", dtype.is_signed_int() && !dtype.is_storage_only() ? 'i' : 'u',
                     dtype.get_byte_size() * 8);
}

std::string get_memory_type(ir::DType dtype) { return dtype.is_bool() ? "u8" : get_c_type(dtype); }

std::string format_literal(const ir::Scalar& scalar) {
  const ir::DType dtype = scalar.dtype;
  if (dtype.is_bool()) return scalar.bits != 0 ? "true" : "false";
  const std::string bits = fmt::format("{:#x}u{}", scalar.bits, dtype.bits == 64 ? "l" : "");
  if (!dtype.is_float() || dtype.is_storage_only() || !std::isfinite(scalar.to_double()))
    return "(" + from_bits(bits, dtype) + ")";
  return fmt::format("({:a}{})", scalar.to_double(), dtype == ir::kFloat32 ? "f" : "");
}

std::string to_bits(const std::string& value, ir::DType dtype) {
  if (dtype == ir::kFloat32 || dtype == ir::kFloat64)
    return fmt::format("{}_to_bits({})", get_c_type(dtype), value);
  return fmt::format("(u{}){}", dtype.get_byte_size() * 8, value);
}

std::string from_bits(const std::string& bits, ir::DType dtype) {
  if (dtype == ir::kFloat32 || dtype == ir::kFloat64)
    return fmt::format("bits_to_{}({})", get_c_type(dtype), bits);
  return fmt::format("({})({}){}", get_memory_type(dtype), bits, dtype.is_bool() ? " != 0" : "");
}

std::string print_scalar_op(SourceWriter& out, const Dialect& dialect, ir::ScalarOp op,
                            const Operands& operands, ir::DType from, ir::DType to) {
  if (op == kCopy) return operands[0];
  if (op == kCast) return print_cast(out, dialect, operands[0], from, to);
  if (op == kBitcast)
    return out.define_value(get_c_type(to), from_bits(to_bits(operands[0], from), to));
  const char* pattern = get_common_pattern(op);
  if (pattern == nullptr)
    pattern = from.is_float() ? get_float_pattern(op) : get_integer_pattern(op, from);
  if (pattern == nullptr)
    return out.define_value(get_c_type(to), format_library_call(dialect, op, operands, from));
  const Operands x = concatenate(operands, Operands(2));
  return out.define_value(
      get_c_type(to),
      fmt::format(fmt::runtime(pattern), x[0], x[1], x[2], fmt::arg("T", get_c_type(from)),
                  fmt::arg("U", from.bits == 64 ? "u64" : "u32"),
                  fmt::arg("bits", int{from.bits})));
}

}  // namespace tensmith::codegen::gpu
