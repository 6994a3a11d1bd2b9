#include <unordered_map>

#include "ir/loop/loop_ir.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::loop {
namespace {

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), defined_(kernel.value_count) {}

  void run() {
    for (const SymInt& size : kernel_.sizes) declare_variable(size, 1);
    declare_variable(kernel_.task, 1);
    declare_variable(kernel_.thread, 1);
    check_op(kernel_.body);
  }

 private:
  void declare_variable(const SymInt& variable, int lanes) {
    if (!variable.is_constant()) lanes_[variable.as_atom()->id] = lanes;
  }

  int get_lane_count(const SymInt& index) const {
    int lanes = 1;
    for_each_variable(index, [&](const ir::AtomPtr& variable) {
      const auto entry = lanes_.find(variable->id);
      internal_assert(entry != lanes_.end(), "index variable {} is in scope", variable->name);
      internal_assert(lanes == 1 || entry->second == 1 || entry->second == lanes,
                      "the vector variables of an index have equal lane counts, got {} and {}",
                      lanes, entry->second);
      lanes = std::max(lanes, entry->second);
    });
    return lanes;
  }

  Type get_checked_type(const Value& value) const {
    internal_assert(
        value.id >= 0 && value.id < kernel_.value_count && defined_[value.id] == value.type,
        "value %{} is in scope and has its declared type", value.id);
    return value.type;
  }

  void check_op(const StatementBlock& block) {
    for (const Instruction& instruction : block) {
      const Value& result = instruction.result;
      std::visit([&](const auto& operation) { check_op(operation, result.type); },
                 instruction.operation);
      if (result) defined_.at(result.id) = result.type;
    }
    for (const Instruction& instruction : block) {
      if (instruction.result) defined_[instruction.result.id].reset();
      if (const auto* bind = std::get_if<Bind>(&instruction.operation)) {
        lanes_.erase(bind->variable.as_atom()->id);
      }
    }
  }

  void check_op(const Address& address, Type type) const {
    internal_assert(kernel_.buffers.at(address.buffer).dtype == type.dtype,
                    "the access has the dtype of buffer b{}", address.buffer);
    internal_assert(get_lane_count(address.offset) == (address.is_contiguous ? 1 : type.lanes),
                    "the offset has 1 lane if contiguous, else {}", type.lanes);
    internal_assert(!address.mask || get_checked_type(address.mask) == Type{ir::kBool, type.lanes},
                    "the mask is bool with {} lanes", type.lanes);
  }

  static void check_op(const Literal& op, Type result) {
    internal_assert(result == Type{op.scalar.dtype},
                    "the Literal result is a scalar of the literal's dtype");
  }
  static void check_op(const LaneIota& /*op*/, Type result) {
    internal_assert(result.dtype.is_integer(), "the LaneIota result has an integer dtype");
  }
  void check_op(const IndexValue& op, Type result) const {
    internal_assert(result == Type{ir::kInt64, get_lane_count(op.index)},
                    "the IndexValue result is int64 with the lane count of its index");
  }
  void check_op(const Compute& op, Type result) const {
    const auto dtypes = map(op.operands, [&](const Value& operand) {
      internal_assert(get_checked_type(operand).lanes == result.lanes, "operand %{} has {} lanes",
                      operand.id, result.lanes);
      return operand.type.dtype;
    });
    internal_assert(infer_result_dtype(op.op, dtypes, result.dtype) == result.dtype,
                    "the result dtype of {} equals the inferred dtype", get_op_info(op.op).name);
  }
  void check_op(const FastInnerProductStep& op, Type result) const {
    internal_assert(
        op.x.size() == 3 && op.w.size() == 3 &&
            std::ranges::all_of(concatenate(std::vector{op.accumulator}, op.x, op.w),
                                [&](const Value& v) { return get_checked_type(v) == result; }),
        "FastInnerProductStep has 7 operands of the result type");
  }
  void check_op(const Dot& op, Type result) const {
    const Type x = get_checked_type(op.x);
    internal_assert(
        get_checked_type(op.accumulator) == result &&
            get_checked_type(op.packed_rhs) == Type{ir::kUInt32, result.lanes} &&
            x.lanes * x.dtype.bits == 32,
        "Dot has an accumulator of the result type, a 32-bit lhs and a uint32 rhs with {} lanes",
        result.lanes);
  }
  void check_op(const Splat& op, Type result) const {
    internal_assert(get_checked_type(op.scalar) == Type{result.dtype},
                    "the Splat operand is a scalar of the result dtype");
  }
  void check_op(const ReduceLanes& op, Type result) const {
    internal_assert(result == Type{get_checked_type(op.vector).dtype},
                    "the ReduceLanes result is a scalar of the operand dtype");
  }
  void check_op(const Shuffle& op, Type result) const {
    const Type type = get_checked_type(op.first);
    internal_assert(
        type == get_checked_type(op.second) &&
            result == Type{type.dtype, static_cast<int>(op.lanes.size())} &&
            std::ranges::all_of(op.lanes, [&](int l) { return l >= 0 && l < 2 * type.lanes; }),
        "the Shuffle operands have equal types, and its lane indices are in [0, {})",
        2 * type.lanes);
  }
  void check_op(const Load& op, Type result) const { check_op(op.address, result); }
  void check_op(const Store& op, Type /*result*/) const {
    check_op(op.address, get_checked_type(op.value));
    internal_assert(kernel_.buffers[op.address.buffer].is_written,
                    "the Store target b{} is an output buffer", op.address.buffer);
  }
  void check_op(const Prefetch& op, Type /*result*/) const {
    internal_assert(get_lane_count(op.byte_offset) == 1, "the Prefetch offset is scalar");
  }
  void check_op(const ReadLocal& op, Type result) const {
    internal_assert(kernel_.locals.at(op.local.id).type == result,
                    "the access has the type of local r{}", op.local.id);
  }
  void check_op(const WriteLocal& op, Type /*result*/) const {
    check_op(ReadLocal{op.local}, get_checked_type(op.value));
  }
  void check_op(const Bind& op, Type /*result*/) {
    internal_assert(get_checked_type(op.value).dtype == ir::kInt64, "the Bind operand %{} is int64",
                    op.value.id);
    declare_variable(op.variable, op.value.type.lanes);
  }
  void check_op(const For& op, Type /*result*/) {
    internal_assert(get_lane_count(op.begin) == 1 && get_lane_count(op.end) == 1,
                    "loop bounds are scalar");
    declare_variable(op.variable, 1);
    check_op(op.body);
    lanes_.erase(op.variable.as_atom()->id);
  }
  void check_op(const Collective& op, Type result) const {
    const auto types =
        map(op.operands, [&](const Value& operand) { return get_checked_type(operand); });
    internal_assert(kernel_.thread_count > 0 && (types.empty() || types[0] == result),
                    "a Collective is in a GPU kernel and has the type of its first operand");
  }
  void check_op(const If& op, Type /*result*/) {
    internal_assert(get_checked_type(op.condition) == Type{ir::kBool},
                    "the If condition %{} is a bool scalar", op.condition.id);
    check_op(op.then_block);
    check_op(op.else_block);
  }

  const Kernel& kernel_;
  std::vector<std::optional<Type>> defined_;
  std::unordered_map<uint64_t, int> lanes_;
};

}  // namespace

void verify(const Kernel& kernel) {
  try {
    Verifier(kernel).run();
  } catch (const std::exception& error) {
    throw InternalError(fmt::format("kernel {}: {}", kernel.name, error.what()));
  }
}

}  // namespace tensmith::loop
