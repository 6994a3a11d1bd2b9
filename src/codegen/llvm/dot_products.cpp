// Lowers loop::Dot to the target's dot-product instruction, or else to multiplies and adds.
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <bit>

#include "codegen/llvm/emitters.h"

namespace tensmith::codegen {
namespace {

using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

class DotEmitter {
 public:
  DotEmitter(llvm::IRBuilder<>& builder, const LlvmTarget& target, Value* accumulator, Value* lhs,
             Value* packed_rhs)
      : b_(builder),
        target_(target),
        type_(llvm::cast<llvm::FixedVectorType>(packed_rhs->getType())),
        lanes_(type_->getNumElements()),
        accumulator_(accumulator),
        x_(b_.CreateVectorSplat(lanes_, b_.CreateBitCast(lhs, b_.getInt32Ty()))),
        w_(packed_rhs) {}

  Value* emit_bfloat16_dot() const {
    if (target_.has_feature("avx512bf16")) {
      llvm::Type* halves = get_subelement_type(b_.getBFloatTy());
      return call_intrinsic_by_width(
          {Intrinsic::x86_avx512bf16_dpbf16ps_128, Intrinsic::x86_avx512bf16_dpbf16ps_256,
           Intrinsic::x86_avx512bf16_dpbf16ps_512},
          {accumulator_, b_.CreateBitCast(w_, halves), b_.CreateBitCast(x_, halves)});
    }
    Value* accumulator = accumulator_;
    for (const bool is_upper : {true, false}) {
      auto extract_half = [&](Value* word) {
        return b_.CreateBitCast(is_upper ? b_.CreateAnd(word, 0xFFFF0000) : b_.CreateShl(word, 16),
                                accumulator->getType());
      };
      accumulator = b_.CreateIntrinsic(Intrinsic::fmuladd, {accumulator->getType()},
                                       {extract_half(x_), extract_half(w_), accumulator});
    }
    return accumulator;
  }

  Value* emit_int8_dot(bool is_lhs_signed) const {
    if (is_lhs_signed && target_.has_feature("dotprod")) {
      llvm::Type* bytes = get_subelement_type(b_.getInt8Ty());
      return b_.CreateIntrinsic(
          Intrinsic::aarch64_neon_sdot, {type_, bytes},
          {accumulator_, b_.CreateBitCast(x_, bytes), b_.CreateBitCast(w_, bytes)});
    }
    if (!is_lhs_signed &&
        (target_.has_feature("avx512vnni") || (target_.has_feature("avxvnni") && lanes_ <= 8))) {
      return call_intrinsic_by_width(
          {Intrinsic::x86_avx512_vpdpbusd_128, Intrinsic::x86_avx512_vpdpbusd_256,
           Intrinsic::x86_avx512_vpdpbusd_512},
          {accumulator_, x_, w_});
    }
    const bool use_pmaddwd = target_.architecture == Architecture::kX86_64 &&
                             (lanes_ == 4 || target_.has_feature("avx2"));
    return use_pmaddwd ? emit_int8_via_pmaddwd(is_lhs_signed) : emit_int8_fallback(is_lhs_signed);
  }

  Value* emit_int16_dot() const {
    llvm::Type* halves = get_subelement_type(b_.getInt16Ty());
    return emit_pmaddwd(accumulator_, b_.CreateBitCast(x_, halves), b_.CreateBitCast(w_, halves));
  }

 private:
  Value* emit_pmaddwd(Value* accumulator, Value* x, Value* w) const {
    return b_.CreateAdd(accumulator, call_intrinsic_by_width({Intrinsic::x86_sse2_pmadd_wd,
                                                              Intrinsic::x86_avx2_pmadd_wd,
                                                              Intrinsic::x86_avx512_pmaddw_d_512},
                                                             {x, w}));
  }

  llvm::Type* get_subelement_type(llvm::Type* element) const {
    return llvm::FixedVectorType::get(element, lanes_ * 32 / element->getScalarSizeInBits());
  }

  // `intrinsics` are for 4, 8 and 16 lanes.
  Value* call_intrinsic_by_width(llvm::ArrayRef<Intrinsic::ID> intrinsics,
                                 llvm::ArrayRef<Value*> operands) const {
    return b_.CreateIntrinsic(intrinsics[std::countr_zero(lanes_ / 4)], {}, operands);
  }

  // Byte `position` of each element, extended to the element's width.
  Value* extract_byte(Value* vector, unsigned position, bool is_signed) const {
    const unsigned shift = vector->getType()->getScalarSizeInBits() - 8;
    Value* top = b_.CreateShl(vector, shift - 8 * position);
    return is_signed ? b_.CreateAShr(top, shift) : b_.CreateLShr(top, shift);
  }

  // pmaddubsw would avoid widening the bytes, but it saturates.
  Value* emit_int8_via_pmaddwd(bool is_lhs_signed) const {
    llvm::Type* halves = get_subelement_type(b_.getInt16Ty());
    Value* accumulator = accumulator_;
    for (const unsigned position : {0, 1}) {
      accumulator = emit_pmaddwd(
          accumulator, extract_byte(b_.CreateBitCast(x_, halves), position, is_lhs_signed),
          extract_byte(b_.CreateBitCast(w_, halves), position, true));
    }
    return accumulator;
  }

  Value* emit_int8_fallback(bool is_lhs_signed) const {
    Value* accumulator = accumulator_;
    for (unsigned position = 0; position < 4; ++position) {
      accumulator =
          b_.CreateAdd(accumulator, b_.CreateMul(extract_byte(x_, position, is_lhs_signed),
                                                 extract_byte(w_, position, true)));
    }
    return accumulator;
  }

  llvm::IRBuilder<>& b_;
  const LlvmTarget& target_;
  llvm::FixedVectorType* type_;
  unsigned lanes_;
  Value* accumulator_;
  Value* x_;
  Value* w_;
};

}  // namespace

Value* emit_dot(llvm::IRBuilder<>& builder, const LlvmTarget& target, Value* accumulator,
                Value* lhs, ir::DType lhs_dtype, Value* packed_rhs) {
  const DotEmitter emitter(builder, target, accumulator, lhs, packed_rhs);
  if (lhs_dtype == ir::kInt16) return emitter.emit_int16_dot();
  return lhs_dtype.is_float() ? emitter.emit_bfloat16_dot()
                              : emitter.emit_int8_dot(lhs_dtype.is_signed_int());
}

}  // namespace tensmith::codegen
