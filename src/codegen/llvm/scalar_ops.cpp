// ScalarOps in LLVM, defined for every input: LLVM's own division, shifts and conversions are not.
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/emitters.h"
#include "ir/loop/expand_cast.h"
#include "ir/types/float_format.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::codegen {
namespace {

using ir::float32::kMantissaBits;
using llvm::Value;
using enum ir::ScalarOp;
namespace Intrinsic = llvm::Intrinsic;

int get_lane_count(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector == nullptr ? 1 : static_cast<int>(vector->getNumElements());
}

class OpEmitter {
 public:
  OpEmitter(llvm::IRBuilder<>& builder, const LlvmTarget& target, llvm::ArrayRef<Value*> operands,
            ir::DType dtype)
      : b_(builder), target_(target), x_(operands), dtype_(dtype), type_(operands[0]->getType()) {}

  Value* emit_native_cast(ir::DType to) const {
    llvm::Type* type = get_register_type(b_.getContext(), {to, get_lane_count(x_[0])});
    llvm::Type* half = type_->getWithNewType(b_.getHalfTy());
    if (dtype_ == ir::kFloat16) return b_.CreateFPExt(b_.CreateBitCast(x_[0], half), type);
    if (to == ir::kFloat16) return b_.CreateBitCast(b_.CreateFPTrunc(x_[0], half), type);
    Value* zero = llvm::Constant::getNullValue(type_);
    if (to.is_bool())
      return dtype_.is_float() ? b_.CreateFCmpUNE(x_[0], zero) : b_.CreateICmpNE(x_[0], zero);
    if (!dtype_.is_float()) {
      if (!to.is_float()) return b_.CreateIntCast(x_[0], type, dtype_.is_signed_int());
      return dtype_.is_signed_int() ? b_.CreateSIToFP(x_[0], type) : b_.CreateUIToFP(x_[0], type);
    }
    if (to.is_float()) return b_.CreateFPCast(x_[0], type);
    if (to == ir::kUInt64) return b_.CreateFreeze(b_.CreateFPToUI(x_[0], type));
    // Small integer types wrap through a wider one, as in C compilers and NumPy.
    llvm::Type* wide = type->getWithNewBitWidth(to.bits == 64 || to == ir::kUInt32 ? 64 : 32);
    return b_.CreateTrunc(b_.CreateFreeze(b_.CreateFPToSI(x_[0], wide)), type);
  }

  Value* emit_float_op(ir::ScalarOp op) const {
    switch (op) {
      case kAdd: return b_.CreateFAdd(x_[0], x_[1]);
      case kSub: return b_.CreateFSub(x_[0], x_[1]);
      case kMul: return b_.CreateFMul(x_[0], x_[1]);
      case kDiv: return b_.CreateFDiv(x_[0], x_[1]);
      case kRem: return call_library("fmod");
      case kMin:
      case kMax: return emit_min_max(op == kMax);
      case kMulAdd: return call_intrinsic(Intrinsic::fmuladd);
      case kNeg: return b_.CreateFNeg(x_[0]);
      // LLVM 19 drops the fabs when it combines |x| > 0 with another comparison of x. The fence
      // hides the pattern and generates no instruction.
      case kAbs: return b_.CreateArithmeticFence(call_intrinsic(Intrinsic::fabs), type_);
      case kEqual: return b_.CreateFCmpOEQ(x_[0], x_[1]);
      case kLess: return b_.CreateFCmpOLT(x_[0], x_[1]);
      case kLessEqual: return b_.CreateFCmpOLE(x_[0], x_[1]);
      case kFloor: return call_intrinsic(Intrinsic::floor);
      case kCeil: return call_intrinsic(Intrinsic::ceil);
      case kRound: return call_intrinsic(Intrinsic::rint);
      case kSqrt: return call_intrinsic(Intrinsic::sqrt);
      case kScaleByPowerOfTwo: return scale_by_power_of_two();
      default: return call_library(get_op_info(op).name);
    }
  }

  Value* emit_integer_op(ir::ScalarOp op) const {
    const bool is_signed = dtype_.is_signed_int();
    switch (op) {
      case kAdd: return b_.CreateAdd(x_[0], x_[1]);
      case kSub: return b_.CreateSub(x_[0], x_[1]);
      case kMul: return b_.CreateMul(x_[0], x_[1]);
      case kDiv:
      case kRem: return emit_division(op == kDiv);
      case kMin: return call_intrinsic(is_signed ? Intrinsic::smin : Intrinsic::umin);
      case kMax: return call_intrinsic(is_signed ? Intrinsic::smax : Intrinsic::umax);
      case kMulAdd: return b_.CreateAdd(b_.CreateMul(x_[0], x_[1]), x_[2]);
      case kNeg: return b_.CreateNeg(x_[0]);
      case kAbs:
        return is_signed ? b_.CreateBinaryIntrinsic(Intrinsic::abs, x_[0], b_.getFalse()) : x_[0];
      case kEqual: return b_.CreateICmpEQ(x_[0], x_[1]);
      case kLess:
        return is_signed ? b_.CreateICmpSLT(x_[0], x_[1]) : b_.CreateICmpULT(x_[0], x_[1]);
      case kLessEqual:
        return is_signed ? b_.CreateICmpSLE(x_[0], x_[1]) : b_.CreateICmpULE(x_[0], x_[1]);
      case kAnd: return b_.CreateAnd(x_[0], x_[1]);
      case kOr: return b_.CreateOr(x_[0], x_[1]);
      case kXor: return b_.CreateXor(x_[0], x_[1]);
      case kNot: return b_.CreateNot(x_[0]);
      default: return emit_shift(op == kShiftLeft);
    }
  }

 private:
  Value* create_integer(int64_t value) const { return llvm::ConstantInt::getSigned(type_, value); }
  Value* call_intrinsic(Intrinsic::ID id) const { return b_.CreateIntrinsic(id, {type_}, x_); }

  Value* emit_min_max(bool is_max) const {
    if (target_.architecture == Architecture::kAArch64)
      return call_intrinsic(is_max ? Intrinsic::maximum : Intrinsic::minimum);
    // This select matches x86's minps and maxps, which return `second` if either operand is NaN. A
    // constant goes first, where the NaN check is folded.
    const bool swap_operands = llvm::isa<llvm::Constant>(x_[1]);
    Value* first = x_[swap_operands ? 1 : 0];
    Value* second = x_[swap_operands ? 0 : 1];
    Value* select_first =
        is_max ? b_.CreateFCmpOGT(first, second) : b_.CreateFCmpOLT(first, second);
    Value* ordered_result = b_.CreateSelect(select_first, first, second);
    // Without a fence, LLVM combines the two comparisons and no longer selects that instruction.
    if (!llvm::isa<llvm::Constant>(first))
      ordered_result = b_.CreateArithmeticFence(ordered_result, type_);
    // An all-ones NaN needs only an OR, while preserving the payload would need a blend.
    return b_.CreateSelect(b_.CreateFCmpUNO(first, first), llvm::Constant::getAllOnesValue(type_),
                           ordered_result);
  }

  Value* scale_by_power_of_two() const {
    constexpr int kAvx512LaneCount = 16;
    if (target_.has_feature("avx512f") && get_lane_count(x_[0]) == kAvx512LaneCount) {
      constexpr int kCurrentRounding = 4;
      return b_.CreateIntrinsic(
          Intrinsic::x86_avx512_mask_scalef_ps_512, {},
          {x_[0], x_[1], x_[0], b_.getInt16(0xFFFF), b_.getInt32(kCurrentRounding)});
    }
    // Uses two factors, each a normal float. Adding kRoundingMagic leaves the sum of their biased
    // exponents in the low bits.
    constexpr double kRoundingMagic = 0x1.8p23 + 2 * ir::float32::kBias;
    Value* exponent_sum =
        b_.CreateBitCast(b_.CreateFAdd(x_[1], llvm::ConstantFP::get(type_, kRoundingMagic)),
                         type_->getWithNewType(b_.getInt32Ty()));
    Value* half = b_.CreateShl(b_.CreateLShr(exponent_sum, 1), kMantissaBits);
    Value* rest = b_.CreateSub(b_.CreateShl(exponent_sum, kMantissaBits), half);
    return b_.CreateFMul(b_.CreateFMul(x_[0], b_.CreateBitCast(half, type_)),
                         b_.CreateBitCast(rest, type_));
  }

  Value* call_library(std::string_view name) const {
    llvm::Type* scalar = type_->getScalarType();
    auto function = b_.GetInsertBlock()->getModule()->getOrInsertFunction(
        std::string(name) + (dtype_ == ir::kFloat32 ? "f" : ""),
        llvm::FunctionType::get(scalar, std::vector(x_.size(), scalar), false));
    llvm::cast<llvm::Function>(function.getCallee())->setDoesNotAccessMemory();
    if (!type_->isVectorTy()) return b_.CreateCall(function, x_);
    Value* result = llvm::PoisonValue::get(type_);
    for (int lane = 0; lane < get_lane_count(x_[0]); ++lane) {
      const auto arguments = map(x_, [&](Value* x) { return b_.CreateExtractElement(x, lane); });
      result = b_.CreateInsertElement(result, b_.CreateCall(function, arguments), lane);
    }
    return result;
  }

  Value* emit_division(bool is_quotient) const {
    Value* by_zero = b_.CreateICmpEQ(x_[1], create_integer(0));
    if (!dtype_.is_signed_int()) {
      Value* divisor = b_.CreateSelect(by_zero, create_integer(1), x_[1]);
      if (!is_quotient) return b_.CreateURem(x_[0], divisor);
      return b_.CreateSelect(by_zero, create_integer(0), b_.CreateUDiv(x_[0], divisor));
    }
    // The minimum integer divided by -1 also traps.
    Value* is_special = b_.CreateOr(by_zero, b_.CreateICmpEQ(x_[1], create_integer(-1)));
    Value* divisor = b_.CreateSelect(is_special, create_integer(1), x_[1]);
    if (!is_quotient) return b_.CreateSRem(x_[0], divisor);
    return b_.CreateSelect(is_special, b_.CreateMul(x_[0], x_[1]), b_.CreateSDiv(x_[0], divisor));
  }

  Value* emit_shift(bool left) const {
    Value* amount =
        b_.CreateBinaryIntrinsic(Intrinsic::umin, x_[1], create_integer(dtype_.bits - 1));
    if (!left && dtype_.is_signed_int()) return b_.CreateAShr(x_[0], amount);
    Value* shifted = left ? b_.CreateShl(x_[0], amount) : b_.CreateLShr(x_[0], amount);
    return b_.CreateSelect(b_.CreateICmpEQ(amount, x_[1]), shifted, create_integer(0));
  }

  llvm::IRBuilder<>& b_;
  const LlvmTarget& target_;
  llvm::ArrayRef<Value*> x_;
  ir::DType dtype_;
  llvm::Type* type_;
};

Value* emit_cast(llvm::IRBuilder<>& builder, const LlvmTarget& target, Value* x, ir::DType from,
                 ir::DType to) {
  std::vector<ir::DType> native_dtypes;
  if (target.architecture == Architecture::kAArch64 || target.has_feature("f16c"))
    native_dtypes.push_back(ir::kFloat16);
  const loop::StatementBlock expansion = loop::expand_cast(from, to, native_dtypes);
  if (expansion.empty()) return OpEmitter(builder, target, x, from).emit_native_cast(to);
  std::vector<Value*> values = {x};
  for (const auto& [operation, result] : expansion) {
    if (const auto* literal = std::get_if<loop::Literal>(&operation)) {
      llvm::Type* type =
          get_register_type(builder.getContext(), {result.type.dtype, get_lane_count(x)});
      llvm::Type* bits = type->getWithNewType(builder.getIntNTy(type->getScalarSizeInBits()));
      values.push_back(
          builder.CreateBitCast(llvm::ConstantInt::get(bits, literal->scalar.bits), type));
    } else {
      const auto& [op, operands] = std::get<loop::Compute>(operation);
      values.push_back(emit_scalar_op(builder, target, op,
                                      map(operands, [&](loop::Value v) { return values[v.id]; }),
                                      operands[0].type.dtype, result.type.dtype));
    }
  }
  return values.back();
}

}  // namespace

llvm::Type* get_register_type(llvm::LLVMContext& context, loop::Type type) {
  const ir::DType dtype = type.dtype;
  llvm::Type* scalar =
      dtype == ir::kFloat32 ? llvm::Type::getFloatTy(context)
      : dtype == ir::kFloat64
          ? llvm::Type::getDoubleTy(context)
          : llvm::Type::getIntNTy(context, dtype.is_bool() ? 1 : dtype.get_byte_size() * 8);
  return type.lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, type.lanes);
}

Value* emit_scalar_op(llvm::IRBuilder<>& builder, const LlvmTarget& target, ir::ScalarOp op,
                      llvm::ArrayRef<Value*> operands, ir::DType from, ir::DType to) {
  const OpEmitter emitter(builder, target, operands, from);
  switch (op) {
    case kCopy: return operands[0];
    case kCast: return emit_cast(builder, target, operands[0], from, to);
    case kBitcast:
      return builder.CreateBitCast(
          operands[0], get_register_type(builder.getContext(), {to, get_lane_count(operands[0])}));
    case kSelect: return builder.CreateSelect(operands[0], operands[1], operands[2]);
    default: return from.is_float() ? emitter.emit_float_op(op) : emitter.emit_integer_op(op);
  }
}

}  // namespace tensmith::codegen
