// The loop IR: one kernel as structured loops over vector values in SSA form. Addresses and loop
// bounds are SymInts, so that strides are available to code generation.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/sym/sym_int.h"
#include "ir/types/dtype.h"
#include "ir/types/scalar_op.h"

namespace tensmith::loop {

using ir::DType;
using ir::Scalar;
using ir::ScalarOp;
using ir::SymInt;

struct Type {
  DType dtype;
  int lanes = 1;
  bool operator==(const Type&) const = default;
};

// The result of an instruction, in scope until the end of the enclosing block.
struct Value {
  int id = -1;
  Type type;
  explicit operator bool() const { return id >= 0; }
};

// A mutable register.
struct Local {
  int id = -1;
  Type type;
};

// An index into Kernel::buffers.
using BufferId = int;

struct Buffer {
  DType dtype;
  bool is_written = false;
  // Set for a thread's private scratch memory; the others are the kernel's arguments.
  std::optional<SymInt> scratch_elements;
  int64_t shared_elements = 0;  // Nonzero for a GPU shared-memory buffer.
  bool is_aligned = true;       // 16-byte alignment. False only in GPU kernels.
  // Set for GPU weights, which no earlier kernel writes: the number of bytes to prefetch.
  std::optional<int64_t> weight_bytes;
};

// The address of a load or store. Offsets are in elements.
struct Address {
  BufferId buffer;
  SymInt offset;
  // If true, `offset` is the scalar start of consecutive lanes; otherwise it is per lane.
  bool is_contiguous = true;
  Value mask;  // Masked-off lanes access no memory, and load as zero.
};

struct Instruction;
using StatementBlock = std::vector<Instruction>;

struct Literal {
  Scalar scalar;
};
// 0, 1, 2, ... across the lanes.
struct LaneIota {};
struct IndexValue {
  SymInt index;
};
struct Compute {
  ScalarOp op;
  std::vector<Value> operands;
};
// One step of Winograd's inner-product algorithm: accumulator + (x[0] + w[1]) * (x[1] + w[0]) +
// x[2] * w[2]. It computes three products with two multiplications, plus two correction terms that
// each depend on one operand only. It is not reordered with other instructions.
struct FastInnerProductStep {
  Value accumulator;
  std::vector<Value> x;
  std::vector<Value> w;
};
// VNNI-style dot product: adds to each lane of `accumulator` the dot product of `x` (32 bits in
// total) and that lane of `packed_rhs`. Either 2 x bfloat16, or 4 x 8-bit by 4 x int8.
struct Dot {
  Value accumulator;
  Value x;
  Value packed_rhs;
};
struct Splat {
  Value scalar;
};
struct ReduceLanes {
  ScalarOp op;
  Value vector;
};
// `lanes` indexes the concatenation of `first` and `second`.
struct Shuffle {
  Value first;
  Value second;
  std::vector<int> lanes;
};
struct Load {
  Address address;
};
struct Store {
  Address address;
  Value value;
};
// Prefetches a cache line. The address need not be valid.
struct Prefetch {
  BufferId buffer;
  SymInt byte_offset;
};
struct ReadLocal {
  Local local;
};
struct WriteLocal {
  Local local;
  Value value;
};
// Binds a scalar or vector int64 value to `variable`, for use in addresses.
struct Bind {
  SymInt variable;
  Value value;
};
struct For {
  SymInt variable;
  SymInt begin;
  SymInt end;
  StatementBlock body;
};
struct If {
  Value condition;
  StatementBlock then_block;
  StatementBlock else_block;
};

// A collective operation of a GPU thread block. All threads must execute it.
struct Collective {
  enum class Kind {
    // Block-wide barrier with a memory fence.
    kBarrier,
    // Reduces a scalar with `op` over each group of `width` threads, a power of two up to 32.
    kReduce,
    // Warp-level MMA. Operands: float32x4 accumulators and three 16-byte fragments (lhs top, lhs
    // bottom, rhs). Each group of four threads holds one row of each fragment. Thread 4g + t
    // accumulates the dot products of top row g, then bottom row g, with rhs rows 2t and 2t + 1.
    kMma,
  };
  Kind kind;
  std::vector<Value> operands;
  ScalarOp op = ScalarOp::kCopy;
  int width = 0;
};

struct Instruction {
  std::variant<Literal, LaneIota, IndexValue, Compute, FastInnerProductStep, Dot, Splat,
               ReduceLanes, Shuffle, Load, Store, Prefetch, ReadLocal, WriteLocal, Bind, For, If,
               Collective>
      operation;
  Value result;
};

// `body` runs once for each `task` in [0, task_count), in any order and on any thread.
struct Kernel {
  std::string name;
  std::vector<Buffer> buffers;
  std::vector<SymInt> sizes;  // The size variables that the kernel takes as arguments.
  std::vector<Local> locals;
  SymInt task;
  SymInt task_count;
  // On a GPU a task is a thread block; all its threads run `body` and share its scratch memory.
  SymInt thread;
  int thread_count = 0;
  StatementBlock body;
  int value_count = 0;

  // Byte offset of `buffer` in per-thread scratch memory; the total size for buffers.size().
  SymInt get_scratch_offset(BufferId buffer) const;
};

// Outermost loop first, so that loop-invariant partial sums can be hoisted.
std::vector<ir::Term> sort_terms_by_loop_depth(const SymInt& index);

// The output is canonical: equivalent kernels differ only in their name.
std::string to_string(const Kernel& kernel);
// Throws InternalError if `kernel` violates an IR invariant.
void verify(const Kernel& kernel);

}  // namespace tensmith::loop
