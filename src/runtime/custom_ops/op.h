// A custom op as its library declares it, and the matching of arguments to its parameters.
#pragma once

#include <tensmith/op_abi.h>
#include <tensmith/op_registry.h>

#include <span>
#include <string_view>

namespace tensmith::runtime {

// Null denotes an omitted input.
using OpInputs = std::vector<const DLTensor*>;

// Whether the text is "namespace::name".
bool is_op_name(std::string_view text);
std::string_view get_kind_name(int64_t kind);
OpAttribute read_attribute(int64_t kind, const TensmithOpValue& value);

class __attribute__((visibility("default"))) Op {
 public:
  // Throws OSError if the table violates the op ABI.
  Op(const TensmithOp& table, std::string library);

  const TensmithOp& table() const { return table_; }
  std::string name() const { return table_.name; }
  const std::string& library() const { return library_; }
  std::span<const TensmithOpParameter> inputs() const { return parameters().first(input_count_); }
  std::span<const TensmithOpParameter> attributes() const {
    return parameters().subspan(input_count_);
  }
  std::span<const char* const> output_names() const {
    return {table_.output_names, static_cast<size_t>(table_.output_count)};
  }
  std::span<const TensmithOpKernel> kernels() const {
    return {table_.kernels, static_cast<size_t>(table_.kernel_count)};
  }
  // The interface that a compiled model depends on: "(Tensor x, float eps) -> (y), version 1".
  std::string format_signature() const;

  // Throws NotImplementedError if the op has no kernel for `device`.
  const TensmithOpKernel& get_kernel(std::string_view device) const;
  // Returns exactly one entry per non-list parameter, followed by the list's items.
  OpInputs bind_inputs(OpInputs args) const;
  // One value for each attribute, converted to its declared kind, with the defaults filled in.
  std::vector<OpAttribute> bind_attributes(const OpAttributes& args) const;

  [[noreturn]] void throw_error(std::string_view kind, const std::string& message) const;

 private:
  std::span<const TensmithOpParameter> parameters() const {
    return {table_.parameters, static_cast<size_t>(table_.parameter_count)};
  }
  void check_table();

  const TensmithOp& table_;
  std::string library_;
  size_t input_count_ = 0;
};

// Bound attributes, in their C ABI representation. Moving keeps the pointers valid.
class __attribute__((visibility("default"))) AttributeValues {
 public:
  explicit AttributeValues(std::vector<OpAttribute> bound);
  AttributeValues(AttributeValues&&) = default;

  const std::vector<OpAttribute>& bound() const { return bound_; }
  const TensmithOpValue* data() const { return values_.data(); }

 private:
  std::vector<OpAttribute> bound_;
  std::vector<std::vector<const char*>> string_pointers_;
  std::vector<TensmithOpValue> values_;
};

}  // namespace tensmith::runtime
