// The internal interfaces of LLVM code generation.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>
#include <utility>

#include "codegen/link/object_files.h"

namespace tensmith::codegen {

// A bool is one bit in registers; loads and stores widen it.
llvm::Type* get_register_type(llvm::LLVMContext& context, loop::Type type);

// The operands and the result have the same lane count.
llvm::Value* emit_scalar_op(llvm::IRBuilder<>& builder, const LlvmTarget& target, ir::ScalarOp op,
                            llvm::ArrayRef<llvm::Value*> operands, ir::DType from, ir::DType to);

// See loop::Dot.
llvm::Value* emit_dot(llvm::IRBuilder<>& builder, const LlvmTarget& target,
                      llvm::Value* accumulator, llvm::Value* lhs, ir::DType lhs_dtype,
                      llvm::Value* packed_rhs);

// Computes SymInts. The result is a vector if any variable in it is bound to one.
class IndexEmitter {
 public:
  enum class Overflow { kImpossible, kRecorded };

  IndexEmitter(llvm::IRBuilder<>& builder, Overflow overflow)
      : builder_(builder),
        overflowed_(overflow == Overflow::kRecorded ? builder.getFalse() : nullptr) {}

  // If `value` is a stack slot, each use of the variable loads from it.
  void bind_variable(const ir::SymInt& variable, llvm::Value* value);
  llvm::Value* emit_value(const ir::SymInt& index);
  // `base` advanced by `offset` elements: one pointer, or one for each lane.
  llvm::Value* emit_address(llvm::Type* element, llvm::Value* base, const ir::SymInt& offset);
  // Whether any computation since the previous call overflowed int64.
  llvm::Value* consume_overflow_flag() { return std::exchange(overflowed_, builder_.getFalse()); }

 private:
  std::vector<llvm::Value*> emit_terms(const ir::SymInt& index);
  llvm::Value* emit_atom(const ir::Atom& atom);
  llvm::Value* floor_div(const ir::Atom& atom, llvm::Value* dividend, llvm::Value* divisor);
  llvm::Value* emit_binary_op(llvm::Instruction::BinaryOps op, llvm::Value* a, llvm::Value* b);
  void match_lanes(llvm::Value*& a, llvm::Value*& b);

  llvm::IRBuilder<>& builder_;
  llvm::Value* overflowed_;
  std::unordered_map<uint64_t, llvm::Value*> variables_;
};

// A TensmithKernel, whose arguments are the kernel's sizes and then its pointers.
llvm::Function* declare_kernel(llvm::Module& module, const loop::Kernel& kernel);
void emit_kernel(llvm::Module& module, const loop::Kernel& kernel, const LlvmTarget& target);

// TensmithVariant::run, which checks the sizes, allocates memory and launches each step.
llvm::Function* emit_entry(llvm::Module& module, const ir::Program& program, bool is_for_device);
// Whether the entry point calls TensmithHost::draw_random_seed.
bool uses_random_seed(const ir::Program& program);
// The library's exported symbols: its TensmithModel, with the entry points, and its C functions.
void emit_descriptor(llvm::Module& module, const std::vector<Variant>& variants,
                     const LibraryOptions& options);

llvm::Constant* create_string_constant(llvm::Module& module, std::string_view text);

}  // namespace tensmith::codegen
