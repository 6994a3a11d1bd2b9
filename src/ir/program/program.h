// A compiled model before code generation: kernels, launch order and memory plan.
#pragma once

#include <string>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/loop/loop_ir.h"

namespace tensmith::ir {

// An address in one of the memory spaces of a call.
struct Pointer {
  // kStatus is two int64 words: the 1-based index of a failed check, and the invalid value.
  enum class Space { kInput, kOutput, kWeights, kWorkspace, kResult, kStatus };

  Space space;
  int io_index = 0;  // Index of the routine's input, output, workspace or result.
  SymInt byte_offset;
};

// A call to an external backend that replaces a step's kernel, which is then empty. The step's
// sizes are the extents of all its tensors.
struct ExternalCall {
  External op;
  std::vector<TensorType> tensors;  // The operands, and then the result.
};

// One launch of a kernel.
struct Step {
  int kernel;
  std::vector<Pointer> pointers;  // One for each buffer of the kernel that is not scratch.
  std::vector<SymInt> sizes;
  SymInt task_count;
  SymInt scratch_bytes;                   // For each thread.
  SymInt operation_count;                 // Arithmetic operations on single elements.
  SymInt cost;                            // Estimated cycles on one core.
  std::vector<std::string> checks;        // The error message of each check in the kernel.
  std::vector<std::string> source_nodes;  // The source model's nodes that the step computes.
  std::string argument_shapes;
  // Minimum memory traffic, with each byte counted once.
  SymInt weight_bytes;
  SymInt data_bytes;
  double peak_speedup = 1;  // See TensmithStepDetails.
  std::optional<ExternalCall> external;
  // The step copies an input to an output, and is skipped if the caller aliases the two.
  bool is_passthrough_copy = false;
};

struct NamedType {
  std::string name;
  TensorType type;
};

struct Weight {
  int64_t offset;
  Constant constant;
};

// Binds a subexpression to a variable, which bounds the size of dependent offset expressions.
struct SizeDefinition {
  SymInt variable;
  SymInt value;
};

struct Launch {
  int step;
};

struct ReadSize {
  SymInt variable;
  Pointer from;
};

// Allocates the next workspace. Like results, it is live until the routine returns.
struct AllocateWorkspace {
  SymInt bytes;
};

struct AllocateOutput {
  int io_index;
};

struct Routine;

// Runs a branch or a loop, and appends its results to those of the routine.
struct RunControl {
  ControlFlow control;
  std::string source_node;
  std::vector<Pointer> operands;
  std::vector<TensorType> operand_types;
  std::vector<Routine> bodies;
};

using Action = std::variant<Launch, SizeDefinition, ReadSize, ShapeAssert, AllocateWorkspace,
                            AllocateOutput, RunControl>;

// The host-side action sequence of one graph.
struct Routine {
  std::vector<NamedType> inputs;
  std::vector<NamedType> outputs;
  std::vector<Action> actions;
};

// An output that is fed back as an input of the next call. Append-only state grows on axis 0.
struct StateBinding {
  int input;
  int output;
  bool is_append_only;
};

struct Program {
  Routine main;
  std::vector<SymInt> sizes;    // The variables in the inputs' shapes.
  std::vector<Weight> weights;  // Sorted by offset.
  std::vector<loop::Kernel> kernels;
  std::vector<Step> steps;  // Of all routines.
  std::vector<StateBinding> states;

  int64_t get_weight_bytes() const {
    return weights.empty()
               ? 0
               : weights.back().offset + static_cast<int64_t>(weights.back().constant.bytes);
  }
};

std::string to_string(const Program& program);

}  // namespace tensmith::ir
