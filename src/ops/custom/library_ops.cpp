#include "ops/custom/library_ops.h"

#include <list>

#include "ops/core/builder_utils.h"
#include "runtime/custom_ops/inference.h"
#include "runtime/custom_ops/op_step.h"
#include "runtime/custom_ops/registry.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::user_ops {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

DType to_supported_dtype(DLDataType dtype) {
  constexpr DType kSupportedDTypes[] = {
      kBool,    kInt8,         kInt16,      kInt32,          kInt64,      kUInt8,
      kUInt16,  kUInt32,       kUInt64,     kFloat16,        kBFloat16,   kFloat32,
      kFloat64, kFloat8E4M3FN, kFloat8E5M2, kFloat8E4M3FNUZ, kFloat8E8M0, kFloat8E5M2FNUZ};
  const DType converted{static_cast<DType::Kind>(dtype.code), dtype.bits};
  if (!contains(kSupportedDTypes, converted))
    throw_unsupported("the dtype {} is not supported for the inputs and outputs of a custom op",
                      ffi::dtype_name(dtype));
  return converted;
}

// Converts between SymInt and the TensmithSize values of an op's shape inference.
class SizeTable {
 public:
  const DLTensor* describe_tensor(Value value) {
    if (!value) return nullptr;
    auto& [tensor, shape] = descriptors_.emplace_back();
    for (const SymInt& extent : value.shape()) {
      if (!extent.is_constant()) symbols_.push_back(extent);
      shape.push_back(extent.is_constant() ? extent.value()
                                           : runtime::encode_symbol(get_symbol_count() - 1));
    }
    tensor = {.device = ffi::kCpu,
              .ndim = value.rank(),
              .dtype = {static_cast<uint8_t>(value.dtype().kind), value.dtype().bits, 1},
              .shape = shape.data()};
    to_supported_dtype(tensor.dtype);
    return &tensor;
  }

  int64_t get_symbol_count() const { return std::ssize(symbols_); }
  SymInt operator()(TensmithSize size) const {
    return runtime::is_symbol(size) ? symbols_[runtime::decode_symbol(size)] : size;
  }
  void replay_step(const runtime::InferenceResult::Step& step) {
    symbols_.push_back(apply_size_operation(step.operation, (*this)(step.a), (*this)(step.b)));
  }

 private:
  static SymInt apply_size_operation(TensmithSizeOperation operation, const SymInt& a,
                                     const SymInt& b) {
    switch (operation) {
      case kTensmithSizeAdd: return a + b;
      case kTensmithSizeSubtract: return a - b;
      case kTensmithSizeMultiply: return a * b;
      // A run-time condition rejects divisors below 1.
      case kTensmithSizeFloorDivide: return floor_div(a, max(b, 1));
      case kTensmithSizeMin: return min(a, b);
      default: return max(a, b);
    }
  }

  std::list<std::pair<DLTensor, std::vector<TensmithSize>>> descriptors_;
  std::vector<SymInt> symbols_;
};

void require_condition(Graph& graph, const runtime::InferenceResult::Condition& condition,
                       const SizeTable& sizes) {
  const SymInt a = sizes(condition.a);
  const SymInt b = sizes(condition.b);
  const bool is_equality = condition.relation == kTensmithSizeEqual;
  graph.add_shape_assert(is_equality ? a - b : min(b - a, 0),
                         fmt::format("{} ({} is {} {})", condition.message, to_string(a),
                                     is_equality ? "not" : "greater than", to_string(b)));
}

Values add_external_node(const runtime::Op& op, const OperatorCall& call) {
  SizeTable sizes;
  const auto inputs =
      op.bind_inputs(map(call.inputs, [&](Value x) { return sizes.describe_tensor(x); }));
  const runtime::AttributeValues attributes(op.bind_attributes(call.attributes));
  const runtime::InferenceResult inferred =
      infer_outputs(op, inputs, attributes, sizes.get_symbol_count());
  for (const auto& step : inferred.steps) sizes.replay_step(step);
  for (const auto& condition : inferred.conditions) require_condition(call.graph, condition, sizes);

  Values operands = call.inputs;
  std::erase_if(operands, [](Value x) { return !x; });
  Values outputs;
  for (const auto& [dtype, shape] : inferred.outputs) {
    TensorType type{to_supported_dtype(dtype), map(shape, std::cref(sizes))};
    outputs.push_back(outputs.empty()
                          ? call.graph.add(External{.backend = op.name(),
                                                    .serialized_config = serialize_op_config(
                                                        op, inputs, attributes.bound()),
                                                    .is_custom_op = true},
                                           operands, std::move(type))
                          : call.graph.add(Result{static_cast<int>(outputs.size())}, {outputs[0]},
                                           std::move(type)));
  }
  // Every other operator expects a tensor that is known to be empty to be a constant.
  return map(outputs, [&](Value y) {
    return is_static(y.shape()) && get_element_count(y.shape()) == 0
               ? call.graph.add_constant(y.type(), nullptr)
               : y;
  });
}

}  // namespace

std::optional<Operator> find_library_operator(const std::string& name, bool search_libraries) {
  const runtime::Op* op = search_libraries ? runtime::find_op(name) : runtime::find_loaded_op(name);
  if (op == nullptr) return std::nullopt;
  return Operator{op->library(), [op](const OperatorCall& call) {
                    try {
                      return add_external_node(*op, call);
                    } catch (const ffi::Error& error) {
                      // Strips the op name prefix, since the importer adds the node's name.
                      throw InvalidInput(error.message().substr(op->name().size() + 2));
                    }
                  }};
}

}  // namespace tensmith::user_ops
