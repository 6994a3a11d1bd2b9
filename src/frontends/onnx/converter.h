// The converter interface: the context of one ONNX node, and the converter registry.
#pragma once

#include "frontends/common/converter.h"
#include "frontends/onnx/importer.h"
#include "ops/core/casts.h"
#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::onnx {

using namespace ops;  // NOLINT(google-build-using-namespace): converters call these.
using Integers = std::vector<int64_t>;

class NodeContext {
 public:
  NodeContext(ir::Graph& graph, const Node& node, Values inputs, int64_t opset,
              const ConstantEvaluator& evaluate, ir::Index loop_indices)
      : graph_(graph),
        node_(node),
        inputs_(std::move(inputs)),
        opset_(opset),
        evaluate_(evaluate),
        loop_indices_(std::move(loop_indices)) {}

  ir::Graph& graph() const { return graph_; }
  int64_t opset() const { return opset_; }
  size_t output_count() const { return node_.outputs.size(); }
  bool is_output_used(size_t index) const;
  // A uint64 scalar that is unique to this node and to the current iteration of its loops.
  Value compute_random_key() const;

  Value get_input(size_t index) const;
  // Returns an empty Value if the input is omitted.
  Value get_optional_input(size_t index) const;
  // Throws InvalidInput if there is no input, or if one is omitted.
  Values get_inputs() const;
  size_t input_count() const { return inputs_.size(); }
  // Returns a copy of this context with different input tensors.
  NodeContext replace_inputs(Values inputs) const {
    NodeContext other = *this;
    other.inputs_ = std::move(inputs);
    return other;
  }

  // The elements of an integer input. Data-dependent elements are read at run time.
  std::vector<SymInt> get_sizes(size_t index) const;
  // Like get_sizes, for an input with one element, which may be floating-point.
  SymInt get_size(size_t index) const;
  std::vector<SymInt> read_sizes(Value integers) const;
  // These require the input to be a compile-time constant.
  Integers get_ints(size_t index) const;
  double get_float(size_t index) const;
  // Returns nullopt unless the input is a compile-time constant.
  std::optional<std::vector<double>> try_get_floats(size_t index) const;

  const auto& attributes() const { return node_.attributes; }
  bool has_attribute(std::string_view attribute) const {
    return node_.attributes.contains(attribute);
  }

  template <typename T>
  const T& get_attribute(std::string_view name) const {
    const auto it = node_.attributes.find(name);
    if (it == node_.attributes.end()) throw_invalid_input("the attribute {} is missing", name);
    const T* value = std::get_if<T>(&it->second);
    if (value == nullptr) throw_invalid_input("the attribute {} has the wrong type", name);
    return *value;
  }

  int64_t get_int(std::string_view name, int64_t default_value) const {
    return get_attribute_or_default(name, default_value);
  }
  bool get_bool(std::string_view name, bool default_value) const {
    return get_int(name, default_value) != 0;
  }
  double get_float(std::string_view name, float default_value) const {
    return get_attribute_or_default(name, default_value);
  }
  std::string get_string(std::string_view name, std::string default_value) const {
    return get_attribute_or_default(name, std::move(default_value));
  }
  Integers get_ints(std::string_view name, Integers default_value) const {
    return get_attribute_or_default(name, std::move(default_value));
  }
  // The `axis` attribute, normalized and validated against the rank of input 0.
  int get_axis(int64_t default_value) const;

  // Reads a list that is the attribute `name` in early opsets and input `index` in later ones.
  std::optional<std::vector<SymInt>> find_size_list(std::string_view name, size_t index) const;
  std::optional<Integers> find_int_list(std::string_view name, size_t index) const;

 private:
  template <typename T>
  T get_attribute_or_default(std::string_view name, T default_value) const {
    return has_attribute(name) ? T(get_attribute<T>(name)) : std::move(default_value);
  }
  ir::Node evaluate_input(size_t index) const;

  ir::Graph& graph_;
  const Node& node_;
  Values inputs_;
  int64_t opset_;
  const ConstantEvaluator& evaluate_;
  ir::Index loop_indices_;  // Of the enclosing loops.
};

using Context = const NodeContext&;

Value create_constant(ir::Graph& graph, const Tensor& tensor);

// Outside the default domain, an operator's name is "domain.name".
using ConverterTable = ConverterMap<NodeContext>;
using Converter = ConverterTable::mapped_type;

// All built-in tensor converters, which converter_table.cpp registers with the functions below.
const ConverterTable& get_converters();

void add_cast_converters(ConverterTable& table);
void add_quantization_converters(ConverterTable& table);
void add_elementwise_converters(ConverterTable& table);
void add_recurrent_converters(ConverterTable& table);
void add_shape_converters(ConverterTable& table);
void add_constant_converters(ConverterTable& table);
void add_reduction_converters(ConverterTable& table);
void add_image_converters(ConverterTable& table);
void add_signal_converters(ConverterTable& table);
void add_random_converters(ConverterTable& table);
void add_nn_converters(ConverterTable& table);
void add_attention_converters(ConverterTable& table);
void add_indexing_converters(ConverterTable& table);
void add_loss_converters(ConverterTable& table);
void add_sequence_model_converters(ConverterTable& table);
void add_experimental_converters(ConverterTable& table);
void add_microsoft_attention_converters(ConverterTable& table);
void add_microsoft_fused_converters(ConverterTable& table);
void add_microsoft_quantization_converters(ConverterTable& table);
void add_microsoft_block_quantization_converters(ConverterTable& table);

}  // namespace tensmith::onnx
