// Translates one loop IR kernel to LLVM IR, instruction by instruction.
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/emitters.h"
#include "support/containers.h"

namespace tensmith::codegen {
namespace {

using llvm::BasicBlock;

// Inputs may be mapped from files at any offset, and unaligned vector moves cost nothing extra.
const llvm::Align kUnaligned(1);

void set_kernel_attributes(llvm::Function& function, const LlvmTarget& target) {
  function.setDoesNotThrow();
  function.addFnAttr("tune-cpu", target.cpu);
  function.addFnAttr("prefer-vector-width", "512");
  function.addFnAttr("min-legal-vector-width", "512");
}

class KernelEmitter {
 public:
  KernelEmitter(llvm::Module& module, const loop::Kernel& kernel, const LlvmTarget& target)
      : module_(module),
        kernel_(kernel),
        target_(target),
        b_(module.getContext()),
        indices_(b_, IndexEmitter::Overflow::kImpossible),
        values_(kernel.value_count) {}

  void emit() { emit_wrapper(emit_body()); }

 private:
  // The body is a separate function so that its pointer parameters can be noalias.
  llvm::Function* emit_body() {
    const size_t integers = 2 + kernel_.sizes.size();
    const auto parameters =
        concatenate(std::vector<llvm::Type*>(integers, b_.getInt64Ty()),
                    std::vector<llvm::Type*>(kernel_.buffers.size(), b_.getPtrTy()));
    function_ = llvm::Function::Create(llvm::FunctionType::get(b_.getVoidTy(), parameters, false),
                                       llvm::Function::InternalLinkage, kernel_.name, module_);
    set_kernel_attributes(*function_, target_);
    b_.SetInsertPoint(create_basic_block());
    for (size_t i = 0; i < kernel_.sizes.size(); ++i)
      indices_.bind_variable(kernel_.sizes[i], function_->getArg(2 + i));
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      function_->addParamAttr(integers + i, llvm::Attribute::NoAlias);
      buffers_.push_back(function_->getArg(integers + i));
    }
    for (const loop::Local& local : kernel_.locals)
      locals_.push_back(b_.CreateAlloca(get_llvm_type(local.type)));
    if (kernel_.task.is_constant()) {
      emit(kernel_.body);
    } else {
      emit_loop(kernel_.task, function_->getArg(0), function_->getArg(1), kernel_.body);
    }
    b_.CreateRetVoid();
    return function_;
  }

  void emit_wrapper(llvm::Function* body) {
    function_ = declare_kernel(module_, kernel_);
    set_kernel_attributes(*function_, target_);
    b_.SetInsertPoint(create_basic_block());
    std::vector<llvm::Value*> arguments = {function_->getArg(1), function_->getArg(2)};
    int slot = 0;
    auto load_next_argument = [&](llvm::Type* type) {
      return b_.CreateLoad(type,
                           b_.CreateConstGEP1_64(b_.getInt64Ty(), function_->getArg(0), slot++));
    };
    for (const ir::SymInt& size : kernel_.sizes) {
      indices_.bind_variable(size, arguments.emplace_back(load_next_argument(b_.getInt64Ty())));
    }
    for (loop::BufferId id = 0; id < std::ssize(kernel_.buffers); ++id) {
      arguments.push_back(kernel_.buffers[id].scratch_elements
                              ? indices_.emit_address(b_.getInt8Ty(), function_->getArg(3),
                                                      kernel_.get_scratch_offset(id))
                              : load_next_argument(b_.getPtrTy()));
    }
    b_.CreateCall(body, arguments);
    b_.CreateRetVoid();
  }

  BasicBlock* create_basic_block() { return BasicBlock::Create(b_.getContext(), "", function_); }
  llvm::Type* get_llvm_type(loop::Type type) { return get_register_type(b_.getContext(), type); }
  llvm::Type* get_memory_type(loop::Type type) {
    return get_llvm_type({type.dtype.is_bool() ? ir::kUInt8 : type.dtype, type.lanes});
  }
  llvm::Value* operator[](const loop::Value& value) const { return values_[value.id]; }

  void emit(const loop::StatementBlock& block) {
    for (const loop::Instruction& instruction : block) {
      std::visit(
          [&](const auto& operation) {
            if constexpr (requires { emit_statement(operation); }) {
              emit_statement(operation);
            } else {
              values_[instruction.result.id] = emit_value(operation, instruction.result.type);
            }
          },
          instruction.operation);
    }
  }

  void emit_loop(const ir::SymInt& variable, llvm::Value* begin, llvm::Value* end,
                 const loop::StatementBlock& body) {
    BasicBlock* before = b_.GetInsertBlock();
    BasicBlock* top = create_basic_block();
    BasicBlock* after = create_basic_block();
    b_.CreateCondBr(b_.CreateICmpSLT(begin, end), top, after);
    b_.SetInsertPoint(top);
    llvm::PHINode* counter = b_.CreatePHI(b_.getInt64Ty(), 2);
    counter->addIncoming(begin, before);
    indices_.bind_variable(variable, counter);
    emit(body);
    llvm::Value* next = b_.CreateNSWAdd(counter, b_.getInt64(1));
    counter->addIncoming(next, b_.GetInsertBlock());
    b_.CreateCondBr(b_.CreateICmpNE(next, end), top, after);
    b_.SetInsertPoint(after);
  }

  // Returns a phi if the branches return values.
  llvm::Value* emit_branch(llvm::Value* condition, llvm::function_ref<llvm::Value*()> emit_then,
                           llvm::function_ref<llvm::Value*()> emit_else) {
    BasicBlock* starts[] = {create_basic_block(), create_basic_block()};
    BasicBlock* after = create_basic_block();
    b_.CreateCondBr(condition, starts[0], starts[1]);
    llvm::PHINode* phi = nullptr;
    for (int side = 0; side < 2; ++side) {
      b_.SetInsertPoint(starts[side]);
      llvm::Value* result = side == 0 ? emit_then() : emit_else();
      if (result != nullptr && !result->getType()->isVoidTy()) {
        if (phi == nullptr) phi = llvm::PHINode::Create(result->getType(), 2, "", after);
        phi->addIncoming(result, b_.GetInsertBlock());
      }
      b_.CreateBr(after);
    }
    b_.SetInsertPoint(after);
    return phi;
  }

  llvm::Value* emit_pointer(const loop::Address& address) {
    return indices_.emit_address(get_memory_type({kernel_.buffers[address.buffer].dtype}),
                                 buffers_[address.buffer], address.offset);
  }

  // Masked accesses are free only on AVX-512. Other targets branch on the common all-true mask.
  llvm::Value* emit_masked_access(llvm::Value* mask,
                                  llvm::function_ref<llvm::Value*()> emit_unmasked,
                                  llvm::function_ref<llvm::Value*()> emit_masked) {
    if (target_.has_feature("avx512f") || llvm::isa<llvm::Constant>(mask)) return emit_masked();
    return emit_branch(b_.CreateAndReduce(mask), emit_unmasked, emit_masked);
  }

  llvm::Value* emit_value(const loop::Load& load, loop::Type result) {
    llvm::Type* type = get_memory_type(result);
    llvm::Value* zero = llvm::Constant::getNullValue(type);
    llvm::Value* from = emit_pointer(load.address);
    llvm::Value* mask = load.address.mask ? (*this)[load.address.mask] : nullptr;
    auto emit_unmasked = [&]() -> llvm::Value* {
      return b_.CreateAlignedLoad(type, from, kUnaligned);
    };
    llvm::Value* loaded = nullptr;
    if (!load.address.is_contiguous) {
      loaded = b_.CreateMaskedGather(type, from, kUnaligned, mask, zero);
    } else if (mask == nullptr) {
      loaded = emit_unmasked();
    } else if (result.lanes == 1) {
      loaded = emit_branch(mask, emit_unmasked, [&] { return zero; });
    } else {
      loaded = emit_masked_access(mask, emit_unmasked, [&] {
        return b_.CreateMaskedLoad(type, from, kUnaligned, mask, zero);
      });
    }
    return result.dtype.is_bool() ? b_.CreateICmpNE(loaded, zero) : loaded;
  }

  void emit_statement(const loop::Store& store) {
    llvm::Value* value = (*this)[store.value];
    if (store.value.type.dtype.is_bool())
      value = b_.CreateZExt(value, get_memory_type(store.value.type));
    llvm::Value* to = emit_pointer(store.address);
    llvm::Value* mask = store.address.mask ? (*this)[store.address.mask] : nullptr;
    auto emit_unmasked = [&]() -> llvm::Value* {
      return b_.CreateAlignedStore(value, to, kUnaligned);
    };
    if (!store.address.is_contiguous) {
      b_.CreateMaskedScatter(value, to, kUnaligned, mask);
    } else if (mask == nullptr) {
      emit_unmasked();
    } else if (store.value.type.lanes == 1) {
      emit_branch(mask, emit_unmasked, [] { return nullptr; });
    } else {
      emit_masked_access(mask, emit_unmasked,
                         [&] { return b_.CreateMaskedStore(value, to, kUnaligned, mask); });
    }
  }

  llvm::Value* emit_value(const loop::Literal& literal, loop::Type type) {
    llvm::Value* bits = b_.getIntN(get_llvm_type(type)->getScalarSizeInBits(), literal.scalar.bits);
    return b_.CreateBitCast(bits, get_llvm_type(type));
  }
  llvm::Value* emit_value(const loop::LaneIota& /*iota*/, loop::Type type) {
    return type.lanes == 1 ? llvm::Constant::getNullValue(get_llvm_type(type))
                           : b_.CreateStepVector(get_llvm_type(type));
  }
  llvm::Value* emit_value(const loop::IndexValue& value, loop::Type /*type*/) {
    return indices_.emit_value(value.index);
  }
  llvm::Value* emit_value(const loop::Compute& compute, loop::Type type) {
    return emit_scalar_op(b_, target_, compute.op,
                          map(compute.operands, [&](const loop::Value& x) { return (*this)[x]; }),
                          compute.operands[0].type.dtype, type.dtype);
  }
  // Inline asm, because LLVM's scheduler reorders these four instructions and spills.
  llvm::Value* emit_value(const loop::FastInnerProductStep& step, loop::Type type) {
    const auto operands = map(concatenate(std::vector{step.accumulator}, step.x, step.w),
                              [&](const loop::Value& v) { return (*this)[v]; });
    llvm::Type* vector = get_llvm_type(type);
    auto* signature = llvm::FunctionType::get(llvm::StructType::get(vector, vector, vector),
                                              std::vector(operands.size(), vector), false);
    auto* code = llvm::InlineAsm::get(signature,
                                      "vaddps $4, $8, $1\n\tvaddps $5, $7, $2\n\t"
                                      "vfmadd231ps $6, $9, $0\n\tvfmadd231ps $1, $2, $0",
                                      "=v,=&v,=&v,0,v,v,v,v,v,v", true);
    return b_.CreateExtractValue(b_.CreateCall(code, operands), 0);
  }
  llvm::Value* emit_value(const loop::Dot& dot, loop::Type /*type*/) {
    return emit_dot(b_, target_, (*this)[dot.accumulator], (*this)[dot.x], dot.x.type.dtype,
                    (*this)[dot.packed_rhs]);
  }
  llvm::Value* emit_value(const loop::Splat& splat, loop::Type type) {
    return b_.CreateVectorSplat(type.lanes, (*this)[splat.scalar]);
  }
  llvm::Value* emit_value(const loop::Shuffle& shuffle, loop::Type /*type*/) {
    return b_.CreateShuffleVector((*this)[shuffle.first], (*this)[shuffle.second], shuffle.lanes);
  }
  llvm::Value* emit_value(const loop::ReadLocal& read, loop::Type type) {
    return b_.CreateLoad(get_llvm_type(type), locals_[read.local.id]);
  }

  // A tree reduction in a fixed order is deterministic.
  llvm::Value* emit_value(const loop::ReduceLanes& reduce, loop::Type type) {
    llvm::Value* vector = (*this)[reduce.vector];
    if (type.dtype.is_bool()) {
      return reduce.op == ir::ScalarOp::kMax ? b_.CreateOrReduce(vector)
                                             : b_.CreateAndReduce(vector);
    }
    for (int half = reduce.vector.type.lanes / 2; half >= 1; half /= 2) {
      llvm::Value* low = b_.CreateShuffleVector(vector, iota_vector(0, half));
      llvm::Value* high = b_.CreateShuffleVector(vector, iota_vector(half, 2 * half));
      vector = emit_scalar_op(b_, target_, reduce.op, {low, high}, type.dtype, type.dtype);
    }
    return b_.CreateExtractElement(vector, uint64_t{0});
  }

  void emit_statement(const loop::Prefetch& prefetch) {
    constexpr int kRead = 0;
    constexpr int kIntoL2 = 2;
    constexpr int kData = 1;
    llvm::Value* line =
        indices_.emit_address(b_.getInt8Ty(), buffers_[prefetch.buffer], prefetch.byte_offset);
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {line, b_.getInt32(kRead), b_.getInt32(kIntoL2), b_.getInt32(kData)});
  }
  void emit_statement(const loop::WriteLocal& write) {
    b_.CreateStore((*this)[write.value], locals_[write.local.id]);
  }
  // The verifier allows collectives only in GPU kernels.
  static void emit_statement(const loop::Collective& /*collective*/) {}
  void emit_statement(const loop::Bind& bind) {
    indices_.bind_variable(bind.variable, (*this)[bind.value]);
  }
  void emit_statement(const loop::For& loop) {
    llvm::Value* begin = indices_.emit_value(loop.begin);
    emit_loop(loop.variable, begin, indices_.emit_value(loop.end), loop.body);
  }
  void emit_statement(const loop::If& branch) {
    auto create_block_emitter = [&](const loop::StatementBlock& block) {
      return [&]() -> llvm::Value* {
        emit(block);
        return nullptr;
      };
    };
    emit_branch((*this)[branch.condition], create_block_emitter(branch.then_block),
                create_block_emitter(branch.else_block));
  }

  llvm::Module& module_;
  const loop::Kernel& kernel_;
  const LlvmTarget& target_;
  llvm::IRBuilder<> b_;
  IndexEmitter indices_;
  llvm::Function* function_ = nullptr;
  std::vector<llvm::Value*> values_;
  std::vector<llvm::Value*> buffers_;
  std::vector<llvm::Value*> locals_;
};

}  // namespace

llvm::Function* declare_kernel(llvm::Module& module, const loop::Kernel& kernel) {
  llvm::IRBuilder<> b(module.getContext());
  auto* function = llvm::cast<llvm::Function>(
      module
          .getOrInsertFunction("launch_" + kernel.name, b.getVoidTy(), b.getPtrTy(), b.getInt64Ty(),
                               b.getInt64Ty(), b.getPtrTy())
          .getCallee());
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return function;
}

void emit_kernel(llvm::Module& module, const loop::Kernel& kernel, const LlvmTarget& target) {
  KernelEmitter(module, kernel, target).emit();
}

}  // namespace tensmith::codegen
