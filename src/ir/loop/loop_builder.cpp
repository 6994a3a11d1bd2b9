#include "ir/loop/loop_builder.h"

#include <algorithm>
#include <utility>

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::loop {

template <typename Operation>
Value Builder::emit(Operation operation, Type type) {
  const Value result{kernel_.value_count++, type};
  scope_of_value_.push_back(scope_);
  block_->push_back({std::move(operation), result});
  return result;
}

template <typename Operation>
void Builder::emit(Operation operation) {
  block_->push_back({std::move(operation), {}});
}

StatementBlock Builder::build_nested_block(const Body& body) {
  StatementBlock block;
  if (!body) return block;
  StatementBlock* const outer_block = std::exchange(block_, &block);
  const int outer_scope = std::exchange(scope_, static_cast<int>(scope_is_open_.size()));
  scope_is_open_.push_back(true);
  body();
  scope_is_open_[std::exchange(scope_, outer_scope)] = false;
  block_ = outer_block;
  return block;
}

bool Builder::is_visible(Value value) const { return scope_is_open_[scope_of_value_[value.id]]; }

SymInt Builder::declare_variable(const SymInt& extent, const char* name, int lanes) {
  SymInt variable = SymInt::create_index(extent, name);
  if (!variable.is_constant()) lanes_of_variable_[variable.as_atom()->id] = lanes;
  return variable;
}

// Free variables of `index` become size arguments of the kernel.
void Builder::register_size_arguments(const SymInt& index) {
  ir::for_each_variable(index, [&](const ir::AtomPtr& variable) {
    if (lanes_of_variable_.emplace(variable->id, 1).second) kernel_.sizes.emplace_back(variable);
  });
}

BufferId Builder::add_argument(DType dtype) {
  kernel_.buffers.push_back({.dtype = dtype});
  return static_cast<BufferId>(kernel_.buffers.size() - 1);
}

BufferId Builder::add_scratch(DType dtype, const SymInt& elements) {
  const SymInt max_elements = substitute(elements, defined_, upper_bounds_);
  register_size_arguments(max_elements);
  const BufferId buffer = add_argument(dtype);
  kernel_.buffers[buffer].scratch_elements = max_elements;
  return buffer;
}

void Builder::emit_parallel_for(const SymInt& task_count, const LoopBody& body) {
  if (block_ != nullptr) {
    emit_for(task_count, body);
    return;
  }
  kernel_.task_count = task_count;
  kernel_.task = declare_variable(task_count, "task", 1);
  const StatementBlock rest = build_nested_block([&] { body(kernel_.task); });
  kernel_.body = concatenate(std::move(prologue_), rest);
}

void Builder::emit_grid(const SymInt& blocks, int threads,
                        const std::function<void(const SymInt&, const SymInt&)>& body) {
  kernel_.thread_count = threads;
  kernel_.thread = declare_variable(threads, "thread", 1);
  emit_parallel_for(blocks, [&](const SymInt& block) { body(block, kernel_.thread); });
}

BufferId Builder::add_shared(DType dtype, int64_t elements) {
  const BufferId buffer = add_argument(dtype);
  kernel_.buffers[buffer].shared_elements = elements;
  return buffer;
}

void Builder::barrier() { emit(Collective{Collective::Kind::kBarrier}); }

Value Builder::reduce_threads(ScalarOp op, Value value, int width) {
  return width == 1 ? value
                    : emit(Collective{Collective::Kind::kReduce, {value}, op, width}, value.type);
}

Value Builder::mma(Value accumulators, Value lhs_top, Value lhs_bottom, Value rhs) {
  return emit(Collective{Collective::Kind::kMma, {accumulators, lhs_top, lhs_bottom, rhs}},
              accumulators.type);
}

Kernel Builder::finish_kernel(std::string name) && {
  kernel_.name = std::move(name);
  return std::move(kernel_);
}

Value Builder::literal(const Scalar& scalar) { return emit(Literal{scalar}, {scalar.dtype}); }

Value Builder::emit_index_value(const SymInt& index) {
  register_size_arguments(index);
  return emit(IndexValue{index}, {ir::kInt64, get_lane_count(index)});
}

Value Builder::compute(ScalarOp op, std::vector<Value> operands, DType requested) {
  int lanes = 1;
  for (const Value& operand : operands) lanes = std::max(lanes, operand.type.lanes);
  for (Value& operand : operands) operand = splat(operand, lanes);
  const DType dtype = infer_result_dtype(
      op, map(operands, [](const Value& operand) { return operand.type.dtype; }), requested);
  return emit(Compute{op, std::move(operands)}, {dtype, lanes});
}

Value Builder::fast_inner_product_step(Value accumulator, std::vector<Value> x,
                                       std::vector<Value> w) {
  return emit(FastInnerProductStep{accumulator, std::move(x), std::move(w)}, accumulator.type);
}

Value Builder::dot(Value accumulator, Value x, Value packed_rhs) {
  return emit(
      Dot{accumulator, splat(x, 32 / x.type.dtype.bits), splat(packed_rhs, accumulator.type.lanes)},
      accumulator.type);
}

Value Builder::cast(Value value, DType dtype) {
  return value.type.dtype == dtype ? value : compute(ScalarOp::kCast, {value}, dtype);
}

Value Builder::splat(Value value, int lanes) {
  return value.type.lanes == lanes ? value : emit(Splat{value}, {value.type.dtype, lanes});
}

Value Builder::reduce_lanes(ScalarOp op, Value value) {
  return value.type.lanes == 1 ? value : emit(ReduceLanes{op, value}, {value.type.dtype});
}

Value Builder::shuffle(Value first, Value second, std::vector<int> lanes) {
  const Type type{first.type.dtype, static_cast<int>(lanes.size())};
  return emit(Shuffle{first, second, std::move(lanes)}, type);
}

SymInt Builder::get_lane_index(int lanes) {
  if (lanes == 1) return 0;
  const auto [entry, is_new] = lane_variables_.try_emplace(lanes);
  if (is_new) {
    entry->second = declare_variable(lanes, "lane", lanes);
    StatementBlock* const current = std::exchange(block_, &prologue_);
    emit(Bind{entry->second, emit(LaneIota{}, {ir::kInt64, lanes})});
    block_ = current;
  }
  return entry->second;
}

SymInt Builder::bind_value(Value value, const SymInt& extent) {
  SymInt variable = declare_variable(extent, "j", value.type.lanes);
  if (!variable.is_constant()) emit(Bind{variable, value});
  return variable;
}

SymInt Builder::bind_index(const SymInt& index, const SymInt& extent) {
  const ir::Atom* atom = index.as_atom();
  const bool is_trivial = index.is_constant() || (atom != nullptr && atom->extent == extent);
  return is_trivial ? index : bind_value(emit_index_value(index), extent);
}

void Builder::define_size(const SymInt& variable, const SymInt& value, const SymInt& upper_bound) {
  if (variable.is_constant()) return;
  emit(Bind{variable, emit_index_value(value)});
  lanes_of_variable_[variable.as_atom()->id] = 1;
  defined_.push_back(variable);
  upper_bounds_.push_back(upper_bound);
}

int Builder::get_lane_count(const SymInt& index) const {
  int lanes = 1;
  ir::for_each_variable(index, [&](const ir::AtomPtr& variable) {
    const auto entry = lanes_of_variable_.find(variable->id);
    if (entry != lanes_of_variable_.end()) lanes = std::max(lanes, entry->second);
  });
  return lanes;
}

std::optional<int64_t> Builder::get_lane_stride(const SymInt& index) {
  const SymInt lane_index = get_lane_index(get_lane_count(index));
  const auto step = get_stride_along(index, lane_index);
  if (!step || !step->is_constant() || get_lane_count(index - *step * lane_index) > 1)
    return std::nullopt;
  return step->value();
}

Value Builder::emit_prefix_mask(const SymInt& count, int lanes) {
  if (ir::is_provably_nonnegative(count - lanes)) return {};
  // int32 lane indices fit one register; int64 indices would need two.
  const Value limit = cast(emit_index_value(ir::min(count, lanes)), ir::kInt32);
  return compute(ScalarOp::kLess, {emit(LaneIota{}, {ir::kInt32, lanes}), limit});
}

Value Builder::emit_bounds_mask(const SymInt& index, const SymInt& extent) {
  if (ir::is_provably_nonnegative(index) && ir::is_provably_less(index, extent)) return {};
  if (const int lanes = get_lane_count(index);
      lanes > 1 && get_lane_count(extent) == 1 && !is_gpu_kernel()) {
    // With a constant lane stride, compare int32 offsets against two scalar bounds.
    constexpr int64_t kMaxLaneOffset = 1 << 20;
    const auto step = get_lane_stride(index);
    if (step && std::abs(*step) * lanes < kMaxLaneOffset) {
      const SymInt first = index - *step * get_lane_index(lanes);
      auto emit_clamped_int32 = [&](const SymInt& bound) {
        return cast(emit_index_value(ir::clamp(bound, -kMaxLaneOffset, kMaxLaneOffset)),
                    ir::kInt32);
      };
      const Value offsets = compute(
          ScalarOp::kMul, {emit(LaneIota{}, {ir::kInt32, lanes}), emit_clamped_int32(*step)});
      return combine_masks(compute(ScalarOp::kLessEqual, {emit_clamped_int32(-first), offsets}),
                           compute(ScalarOp::kLess, {offsets, emit_clamped_int32(extent - first)}));
    }
  }
  // An unsigned comparison rejects negative indices too.
  return compute(ScalarOp::kLess, {cast(emit_index_value(index), ir::kUInt64),
                                   cast(emit_index_value(extent), ir::kUInt64)});
}

Value Builder::combine_masks(Value mask, Value other) {
  if (!mask || !other) return mask ? mask : other;
  return compute(ScalarOp::kAnd, {mask, other});
}

Address Builder::create_address(BufferId buffer, const SymInt& offset, Value mask, int lanes) {
  register_size_arguments(offset);
  if (mask) mask = lanes == 1 ? reduce_lanes(ScalarOp::kMax, mask) : splat(mask, lanes);
  const SymInt first = offset - get_lane_index(lanes);
  const bool is_contiguous = get_lane_count(first) == 1;
  return {buffer, is_contiguous ? first : offset, is_contiguous, mask};
}

Value Builder::load(BufferId buffer, const SymInt& offset, Value mask) {
  const int lanes = get_lane_count(offset);
  return emit(Load{create_address(buffer, offset, mask, lanes)},
              {kernel_.buffers[buffer].dtype, lanes});
}

void Builder::store(BufferId buffer, const SymInt& offset, Value value, Value mask) {
  const int lanes = std::max(get_lane_count(offset), value.type.lanes);
  kernel_.buffers[buffer].is_written = true;
  // Along an axis of extent 1 the offset is lane-invariant, and the mask enables only lane 0.
  const SymInt vector_offset =
      get_lane_count(offset) == 1 ? offset + get_lane_index(lanes) : offset;
  emit(Store{create_address(buffer, vector_offset, mask, lanes), splat(value, lanes)});
}

void Builder::prefetch(BufferId buffer, const SymInt& byte_offset) {
  register_size_arguments(byte_offset);
  emit(Prefetch{buffer, byte_offset});
}

Local Builder::create_local(Value initial) {
  const Local local{static_cast<int>(kernel_.locals.size()), initial.type};
  kernel_.locals.push_back(local);
  write_local(local, initial);
  return local;
}

Value Builder::read_local(Local local) { return emit(ReadLocal{local}, local.type); }

void Builder::write_local(Local local, Value value) {
  emit(WriteLocal{local, splat(value, local.type.lanes)});
}

void Builder::emit_for(const SymInt& begin, const SymInt& end, const SymInt& extent,
                       const LoopBody& body) {
  const SymInt trip_count = end - begin;
  if (trip_count.is_constant() && trip_count.value() <= 1) {
    if (trip_count == 1) body(begin);
    return;
  }
  if (extent == 1) {
    emit_if_less(begin, end, [&] { body(0); });
    return;
  }
  register_size_arguments(begin);
  register_size_arguments(end);
  const SymInt variable = declare_variable(extent, "i", 1);
  emit(For{variable, begin, end, build_nested_block([&] { body(variable); })});
}

void Builder::emit_if(Value condition, const Body& then_body, const Body& else_body) {
  if (!condition) {
    then_body();
    return;
  }
  emit(If{condition, build_nested_block(then_body), build_nested_block(else_body)});
}

void Builder::emit_if_less(const SymInt& a, const SymInt& b, const Body& then_body,
                           const Body& else_body) {
  if (ir::is_provably_less(a, b)) {
    then_body();
  } else if (!ir::is_provably_nonnegative(a - b)) {
    emit_if(compute(ScalarOp::kLess, {emit_index_value(a), emit_index_value(b)}), then_body,
            else_body);
  } else if (else_body) {
    else_body();
  }
}

void Builder::emit_interleaved(int count, const std::function<void(int)>& body) {
  constexpr int kMaxInterleaved = 4;
  const int batch_count = (count + kMaxInterleaved - 1) / kMaxInterleaved;
  for (int batch = 0; batch < batch_count; ++batch) {
    auto blocks =
        map(iota_vector(batch * count / batch_count, (batch + 1) * count / batch_count),
            [&](int body_index) { return build_nested_block([&] { body(body_index); }); });
    const size_t max_length = std::ranges::max(map(blocks, std::ranges::size));
    for (size_t index = 0; index < max_length; ++index) {
      for (StatementBlock& block : blocks) {
        if (index < block.size()) block_->push_back(std::move(block[index]));
      }
    }
  }
}

SymInt Kernel::get_scratch_offset(BufferId buffer) const {
  constexpr int64_t kCacheLine = 64;
  SymInt offset = 0;
  for (const Buffer& earlier : subrange(buffers, 0, buffer)) {
    if (!earlier.scratch_elements) continue;
    offset += ir::ceil_div(*earlier.scratch_elements * earlier.dtype.get_byte_size(), kCacheLine) *
              kCacheLine;
  }
  return offset;
}

std::vector<ir::Term> sort_terms_by_loop_depth(const SymInt& index) {
  std::vector<ir::Term> terms(index.terms().begin(), index.terms().end());
  // Variables are created from the outermost loop inward, so the innermost has the highest ID.
  std::ranges::stable_sort(terms, {}, [](const ir::Term& term) {
    uint64_t max_id = 0;
    for_each_variable(SymInt(0, {term}),
                      [&](const ir::AtomPtr& v) { max_id = std::max(max_id, v->id); });
    return max_id;
  });
  return terms;
}

}  // namespace tensmith::loop
