// Builder for loop IR kernels. Scalar operands are splatted to vectors implicitly.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/loop/loop_ir.h"

namespace tensmith::loop {

class Builder {
 public:
  using Body = std::function<void()>;
  using LoopBody = std::function<void(const SymInt&)>;

  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  BufferId add_argument(DType dtype);
  BufferId add_scratch(DType dtype, const SymInt& elements);
  // Emits the kernel's outermost parallel loop, which contains all other instructions. A nested
  // call emits a serial loop.
  void emit_parallel_for(const SymInt& task_count, const LoopBody& body);
  Kernel finish_kernel(std::string name) &&;

  // GPU only: the parallel loop over thread blocks, and block-level shared memory and collectives.
  void emit_grid(const SymInt& blocks, int threads,
                 const std::function<void(const SymInt& block, const SymInt& thread)>& body);
  bool is_gpu_kernel() const { return kernel_.thread_count > 0; }
  BufferId add_shared(DType dtype, int64_t elements);
  void mark_unaligned(BufferId buffer) { kernel_.buffers[buffer].is_aligned = false; }
  void mark_weights(BufferId buffer, int64_t bytes) {
    kernel_.buffers[buffer].weight_bytes = bytes;
  }
  const std::vector<Buffer>& buffers() const { return kernel_.buffers; }
  void barrier();
  Value reduce_threads(ScalarOp op, Value value, int width);
  Value mma(Value accumulators, Value lhs_top, Value lhs_bottom, Value rhs);

  Value literal(const Scalar& scalar);
  Value literal(DType dtype, double value) { return literal(Scalar::from_double(dtype, value)); }
  Value emit_index_value(const SymInt& index);
  Value compute(ScalarOp op, std::vector<Value> operands, DType requested = {});
  Value fast_inner_product_step(Value accumulator, std::vector<Value> x, std::vector<Value> w);
  Value dot(Value accumulator, Value x, Value packed_rhs);
  Value cast(Value value, DType dtype);
  Value splat(Value value, int lanes);
  Value reduce_lanes(ScalarOp op, Value value);
  Value shuffle(Value first, Value second, std::vector<int> lanes);

  // A variable with the values 0, 1, 2, ... across `lanes` lanes. Dependent indices are vectors.
  SymInt get_lane_index(int lanes);
  // Binds an int64 `value` to an index variable. The caller guarantees 0 <= value < extent.
  SymInt bind_value(Value value, const SymInt& extent);
  // Binds an index expression to a variable, unless it is already a variable or a constant.
  SymInt bind_index(const SymInt& index, const SymInt& extent);
  // Defines a size variable inside the kernel. Scratch buffers are sized for `upper_bound`.
  void define_size(const SymInt& variable, const SymInt& value, const SymInt& upper_bound);
  int get_lane_count(const SymInt& index) const;
  // The stride between consecutive lanes of a vector index, if it is constant.
  std::optional<int64_t> get_lane_stride(const SymInt& index);

  // Masks may be empty, which means "all lanes".
  Value emit_prefix_mask(const SymInt& count, int lanes);
  Value emit_bounds_mask(const SymInt& index, const SymInt& extent);
  Value combine_masks(Value mask, Value other);

  Value load(BufferId buffer, const SymInt& offset, Value mask = {});
  void store(BufferId buffer, const SymInt& offset, Value value, Value mask = {});
  void prefetch(BufferId buffer, const SymInt& byte_offset);

  Local create_local(Value initial);
  Value read_local(Local local);
  void write_local(Local local, Value value);

  void emit_for(const SymInt& extent, const LoopBody& body) { emit_for(0, extent, extent, body); }
  // Iterates over [begin, end), a subrange of [0, extent).
  void emit_for(const SymInt& begin, const SymInt& end, const SymInt& extent, const LoopBody& body);
  void emit_if(Value condition, const Body& then_body, const Body& else_body = {});
  // Emits only one branch if `a < b` is statically known.
  void emit_if_less(const SymInt& a, const SymInt& b, const Body& then_body,
                    const Body& else_body = {});

  // Emits `count` independent bodies with their instructions interleaved, since long dependency
  // chains exceed the CPU's out-of-order window.
  void emit_interleaved(int count, const std::function<void(int)>& body);

  // Whether `value` is in scope at the insertion point.
  bool is_visible(Value value) const;

 private:
  template <typename Operation>
  Value emit(Operation operation, Type type);
  template <typename Operation>
  void emit(Operation operation);
  StatementBlock build_nested_block(const Body& body);
  SymInt declare_variable(const SymInt& extent, const char* name, int lanes);
  void register_size_arguments(const SymInt& index);
  Address create_address(BufferId buffer, const SymInt& offset, Value mask, int lanes);

  Kernel kernel_;
  StatementBlock* block_ = nullptr;
  int scope_ = 0;
  std::vector<bool> scope_is_open_;
  std::vector<int> scope_of_value_;
  std::unordered_map<uint64_t, int> lanes_of_variable_;
  std::unordered_map<int, SymInt> lane_variables_;
  std::vector<SymInt> defined_;
  std::vector<SymInt> upper_bounds_;
  StatementBlock prologue_;  // Lane indices, which are in scope in every block.
};

}  // namespace tensmith::loop
