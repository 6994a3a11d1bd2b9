#include "runtime/custom_ops/op_step.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <iomanip>
#include <sstream>

#include "runtime/custom_ops/execution.h"
#include "runtime/custom_ops/inference.h"
#include "runtime/custom_ops/registry.h"

namespace tensmith::runtime {
namespace {

// The config is space-separated tokens. Strings are quoted, and lists are length-prefixed.
template <typename T>
void write_value(std::ostream& output_stream, const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    output_stream << std::quoted(value, '\'') << ' ';
  } else if constexpr (std::is_arithmetic_v<T>) {
    char digits[32];
    output_stream << std::string_view(digits, std::to_chars(digits, std::end(digits), value).ptr)
                  << ' ';
  } else {
    write_value(output_stream, value.size());
    for (const auto& item : value) write_value(output_stream, item);
  }
}

template <typename T>
T read_value(std::istream& input_stream) {
  T value{};
  if constexpr (std::is_same_v<T, std::string>) {
    input_stream >> std::quoted(value, '\'');
  } else if constexpr (std::is_arithmetic_v<T>) {
    const auto token = read_value<std::string>(input_stream);
    std::from_chars(token.data(), token.data() + token.size(), value);
  } else {
    for (auto remaining = read_value<size_t>(input_stream); remaining > 0 && input_stream;
         --remaining)
      value.push_back(read_value<typename T::value_type>(input_stream));
  }
  return value;
}

OpAttribute parse_attribute(std::istream& input_stream, int64_t kind) {
  switch (kind) {
    case kTensmithOpFloat: return read_value<double>(input_stream);
    case kTensmithOpString: return read_value<std::string>(input_stream);
    case kTensmithOpInts: return read_value<std::vector<int64_t>>(input_stream);
    case kTensmithOpFloats: return read_value<std::vector<double>>(input_stream);
    case kTensmithOpStrings: return read_value<std::vector<std::string>>(input_stream);
    default: return read_value<int64_t>(input_stream);
  }
}

}  // namespace

std::string serialize_op_config(const Op& op, const OpInputs& inputs,
                                const std::vector<OpAttribute>& attributes) {
  std::string presence;
  for (const DLTensor* input : inputs) presence += input != nullptr ? 'x' : '-';
  std::ostringstream config;
  write_value(config, std::filesystem::path(op.library()).filename().string());
  write_value(config, op.format_signature());
  write_value(config, presence);
  for (const OpAttribute& attribute : attributes)
    std::visit([&](const auto& value) { write_value(config, value); }, attribute);
  return std::move(config).str();
}

OpStep::OpStep(const TensmithOffload& offload, const TensmithModel& model) {
  std::istringstream tokens(offload.recipe);
  op_ = &require_op(offload.backend, read_value<std::string>(tokens));
  if (const auto signature = read_value<std::string>(tokens);
      signature != op_->format_signature()) {
    op_->throw_error("OSError", "the model was compiled for " + signature + ", but " +
                                    op_->library() + " has " + op_->format_signature() +
                                    "; compile the model again");
  }
  try {
    kernel_ = &op_->get_kernel(model.device != nullptr ? model.device->kind : "cpu");
  } catch (const ffi::Error& error) {
    throw ffi::Error("OSError", error.message(), {});
  }
  presence_ = read_value<std::string>(tokens);
  std::vector<OpAttribute> bound;
  for (const TensmithOpParameter& parameter : op_->attributes())
    bound.push_back(parse_attribute(tokens, parameter.kind));
  attributes_.emplace(std::move(bound));
}

void OpStep::run(std::span<const DLTensor> tensors, StepResources& resources) const {
  OpInputs inputs;
  inputs.reserve(presence_.size());
  size_t input_count = 0;
  for (const char flag : presence_)
    inputs.push_back(flag == 'x' ? &tensors[input_count++] : nullptr);
  const std::span<const DLTensor> outputs = tensors.subspan(input_count);

  // A library that has changed under the same signature must not write past an output.
  auto types_match = [](const InferenceResult::Output& inferred, const DLTensor& planned) {
    return ffi::same_dtype(inferred.dtype, planned.dtype) &&
           std::ranges::equal(inferred.shape, std::span(planned.shape, planned.ndim));
  };
  if (!std::ranges::equal(infer_outputs(*op_, inputs, *attributes_).outputs, outputs,
                          types_match)) {
    op_->throw_error("OSError", op_->library() +
                                    " infers output types that differ from the compiled ones; "
                                    "compile the model again, or check the op");
  }
  run_kernel(*op_, *kernel_, inputs, *attributes_, outputs, resources);
}

}  // namespace tensmith::runtime
