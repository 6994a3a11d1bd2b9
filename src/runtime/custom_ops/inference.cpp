#include "runtime/custom_ops/inference.h"

#include <algorithm>

#include "runtime/custom_ops/invocation.h"

namespace tensmith::runtime {
namespace {

class ShapeInference final : public Invocation {
 public:
  ShapeInference(const Op& op, const OpInputs& bound_inputs, const AttributeValues& values,
                 int64_t symbol_count)
      : Invocation(op, bound_inputs, values), symbol_count_(symbol_count) {
    inferred_.outputs.resize(op.output_names().size());
  }

  InferenceResult run_inference() && {
    run(op_.table().infer, op_.table().infer_context);
    for (size_t i = 0; i < inferred_.outputs.size(); ++i) {
      if (inferred_.outputs[i].dtype.bits == 0)
        throw_abi_violation(std::string("infers no type for the output ") + op_.output_names()[i]);
    }
    return std::move(inferred_);
  }

 private:
  TensmithSize combine_sizes(int32_t operation, TensmithSize a, TensmithSize b) override {
    if (operation < 0 || operation > kTensmithSizeMax)
      throw_abi_violation("uses the unknown size operation " + std::to_string(operation));
    if (operation == kTensmithSizeFloorDivide)
      require_relation(kTensmithSizeAtMost, 1, b, "a size's divisor must be positive");
    if (are_constant(a, b)) return fold_constants(operation, a, b);
    inferred_.steps.push_back({static_cast<TensmithSizeOperation>(operation), a, b});
    return encode_symbol(symbol_count_++);
  }

  TensmithSize fold_constants(int32_t operation, int64_t a, int64_t b) const {
    int64_t result = 0;
    bool overflows = false;
    switch (operation) {
      case kTensmithSizeAdd: overflows = __builtin_add_overflow(a, b, &result); break;
      case kTensmithSizeSubtract: overflows = __builtin_sub_overflow(a, b, &result); break;
      case kTensmithSizeMultiply: overflows = __builtin_mul_overflow(a, b, &result); break;
      case kTensmithSizeFloorDivide: return a / b - (a % b < 0 ? 1 : 0);
      case kTensmithSizeMin: return std::min(a, b);
      default: return std::max(a, b);
    }
    if (overflows || is_symbol(result))
      op_.throw_error("ValueError", "size arithmetic overflows for operands " + std::to_string(a) +
                                        " and " + std::to_string(b));
    return result;
  }

  void require_relation(int32_t relation, TensmithSize a, TensmithSize b,
                        const char* message) override {
    if (relation < 0 || relation > kTensmithSizeAtMost)
      throw_abi_violation("uses the unknown size relation " + std::to_string(relation));
    const bool is_equality = relation == kTensmithSizeEqual;
    if (!are_constant(a, b)) {
      inferred_.conditions.push_back({static_cast<TensmithSizeRelation>(relation), a, b, message});
    } else if (is_equality ? a != b : a > b) {
      op_.throw_error("ValueError", std::string(message) + " (" + std::to_string(a) +
                                        (is_equality ? " != " : " > ") + std::to_string(b) + ")");
    }
  }

  void set_output(int64_t output, DLDataType dtype, std::span<const TensmithSize> shape) override {
    if (output < 0 || output >= std::ssize(inferred_.outputs))
      throw_abi_violation("infers the out-of-range output index " + std::to_string(output));
    if (dtype.bits == 0 || dtype.bits % 8 != 0 || dtype.lanes != 1)
      throw_abi_violation("infers a dtype that is not a scalar with a multiple of 8 bits");
    for (const TensmithSize extent : shape)
      require_relation(kTensmithSizeAtMost, 0, extent, "an output's extent cannot be negative");
    inferred_.outputs[output] = {dtype, {shape.begin(), shape.end()}};
  }

  bool are_constant(TensmithSize a, TensmithSize b) const {
    for (const TensmithSize size : {a, b}) {
      const int64_t number = is_symbol(size) ? decode_symbol(size) : 0;
      if (is_symbol(size) &&
          (number < 0 || number >= symbol_count_ || encode_symbol(number) != size))
        throw_abi_violation("treats a symbolic size as a number");
    }
    return !is_symbol(a) && !is_symbol(b);
  }

  int64_t symbol_count_;
  InferenceResult inferred_;
};

}  // namespace

InferenceResult infer_outputs(const Op& op, const OpInputs& inputs,
                              const AttributeValues& attributes, int64_t symbol_count) {
  return ShapeInference(op, inputs, attributes, symbol_count).run_inference();
}

}  // namespace tensmith::runtime
