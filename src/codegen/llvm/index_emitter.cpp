#include <llvm/IR/InlineAsm.h>

#include "codegen/llvm/emitters.h"
#include "support/containers.h"

namespace tensmith::codegen {
namespace {

// Loop strength reduction rematerializes divisions by a variable inside the loop. This empty inline
// asm hides the division from it.
llvm::Value* emit_optimization_barrier(llvm::IRBuilder<>& builder, llvm::Value* value) {
  auto* type = llvm::FunctionType::get(value->getType(), {value->getType()}, false);
  llvm::CallInst* call = builder.CreateCall(llvm::InlineAsm::get(type, "", "=r,0", false), value);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

}  // namespace

void IndexEmitter::bind_variable(const ir::SymInt& variable, llvm::Value* value) {
  if (!variable.is_constant()) variables_[variable.as_atom()->id] = value;
}

void IndexEmitter::match_lanes(llvm::Value*& a, llvm::Value*& b) {
  for (auto [operand, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>((*other)->getType());
    if (vector != nullptr && !(*operand)->getType()->isVectorTy()) {
      *operand = builder_.CreateVectorSplat(vector->getNumElements(), *operand);
    }
  }
}

llvm::Value* IndexEmitter::emit_binary_op(llvm::Instruction::BinaryOps op, llvm::Value* a,
                                          llvm::Value* b) {
  match_lanes(a, b);
  if (overflowed_ == nullptr) return builder_.CreateBinOp(op, a, b);
  llvm::Value* result = builder_.CreateBinaryIntrinsic(op == llvm::Instruction::Add
                                                           ? llvm::Intrinsic::sadd_with_overflow
                                                           : llvm::Intrinsic::smul_with_overflow,
                                                       a, b);
  overflowed_ = builder_.CreateOr(overflowed_, builder_.CreateExtractValue(result, 1));
  return builder_.CreateExtractValue(result, 0);
}

llvm::Value* IndexEmitter::floor_div(const ir::Atom& atom, llvm::Value* dividend,
                                     llvm::Value* divisor) {
  if (!atom.rhs.is_constant()) {
    divisor = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, divisor,
                                             llvm::ConstantInt::get(divisor->getType(), 1));
  }
  if (is_provably_nonnegative(atom.lhs)) return builder_.CreateUDiv(dividend, divisor);
  // For a negative a, floor(a / b) is ~(~a / b).
  llvm::Value* sign = builder_.CreateAShr(dividend, 63);
  return builder_.CreateXor(builder_.CreateUDiv(builder_.CreateXor(dividend, sign), divisor), sign);
}

llvm::Value* IndexEmitter::emit_atom(const ir::Atom& atom) {
  using enum ir::Atom::Kind;
  if (atom.kind == kVariable) {
    llvm::Value* bound = variables_.at(atom.id);
    return llvm::isa<llvm::AllocaInst>(bound) ? builder_.CreateLoad(builder_.getInt64Ty(), bound)
                                              : bound;
  }
  llvm::Value* lhs = emit_value(atom.lhs);
  llvm::Value* rhs = emit_value(atom.rhs);
  match_lanes(lhs, rhs);
  if (atom.kind == kFloorDiv) {
    llvm::Value* quotient = floor_div(atom, lhs, rhs);
    const bool is_costly = !atom.rhs.is_constant() && !quotient->getType()->isVectorTy();
    return is_costly ? emit_optimization_barrier(builder_, quotient) : quotient;
  }
  if (atom.kind == kBroadcast) {
    llvm::Value* is_one = builder_.CreateICmpEQ(lhs, llvm::ConstantInt::get(lhs->getType(), 1));
    return builder_.CreateSelect(is_one, rhs, lhs);
  }
  return builder_.CreateBinaryIntrinsic(
      atom.kind == kMin ? llvm::Intrinsic::smin : llvm::Intrinsic::smax, lhs, rhs);
}

std::vector<llvm::Value*> IndexEmitter::emit_terms(const ir::SymInt& index) {
  return map(loop::sort_terms_by_loop_depth(index), [&](const ir::Term& term) {
    llvm::Value* product = term.coefficient == 1 ? nullptr : builder_.getInt64(term.coefficient);
    for (const ir::AtomPtr& factor : term.factors) {
      llvm::Value* next = emit_atom(*factor);
      product = product == nullptr ? next : emit_binary_op(llvm::Instruction::Mul, next, product);
    }
    return product;
  });
}

llvm::Value* IndexEmitter::emit_value(const ir::SymInt& index) {
  std::vector<llvm::Value*> parts = emit_terms(index);
  if (parts.empty() || index.constant_part() != 0)
    parts.push_back(builder_.getInt64(index.constant_part()));
  std::ranges::stable_partition(parts,
                                [](llvm::Value* part) { return !part->getType()->isVectorTy(); });
  return std::accumulate(parts.begin() + 1, parts.end(), parts[0],
                         [&](llvm::Value* sum, llvm::Value* next) {
                           return emit_binary_op(llvm::Instruction::Add, sum, next);
                         });
}

llvm::Value* IndexEmitter::emit_address(llvm::Type* element, llvm::Value* base,
                                        const ir::SymInt& offset) {
  llvm::Value* per_lane = nullptr;
  for (llvm::Value* part : emit_terms(offset)) {
    if (!part->getType()->isVectorTy()) {
      base = builder_.CreateGEP(element, base, part);
    } else {
      per_lane = per_lane == nullptr ? part : builder_.CreateAdd(per_lane, part);
    }
  }
  // Added last, the constant becomes a displacement, so unrolled accesses share a base register.
  if (offset.constant_part() != 0)
    base = builder_.CreateConstGEP1_64(element, base, offset.constant_part());
  return per_lane == nullptr ? base : builder_.CreateGEP(element, base, per_lane);
}

}  // namespace tensmith::codegen
