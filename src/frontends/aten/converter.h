// The converters' view of one ATen node, and the converter table.
#pragma once

#include <functional>

#include "frontends/aten/importer.h"
#include "frontends/common/converter.h"
#include "ops/core/casts.h"
#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::aten {

using namespace ops;  // NOLINT(google-build-using-namespace): converters call these.
using Integers = std::vector<int64_t>;
using Lookup = std::function<Value(const Reference&)>;

// Arguments have the names in the operator's schema, except that "input" is always "self". A
// converter may return any dtype: the importer casts to the one that PyTorch recorded.
class NodeContext {
 public:
  using Name = std::string_view;

  NodeContext(Graph& graph, const Node& node, Lookup lookup, Index execution_path = {})
      : graph_(graph),
        node_(node),
        lookup_(std::move(lookup)),
        execution_path_(std::move(execution_path)) {}

  Graph& graph() const { return graph_; }
  // Identifies one execution of the node within a call: the node indices and iteration numbers of
  // the branches and loops around it, and then its own index.
  const Index& execution_path() const { return execution_path_; }
  size_t get_result_count() const { return node_.results.size(); }
  bool is_result_used(size_t result) const {
    return result < get_result_count() && node_.results[result];
  }
  // The type that PyTorch recorded. Requires is_result_used(result).
  const Type& get_result_type(size_t result) const { return *node_.results[result]; }
  // The type that PyTorch's promotion rules chose for the operands.
  DType get_promoted_dtype() const;
  // The same, but 16-bit floats compute as float32, as they do in PyTorch.
  DType get_compute_dtype() const;

  // Whether the argument exists and is not None.
  bool has_argument(Name name) const;
  // A tensor or a number, with its own element type.
  Value get_tensor(Name name = "self") const { return as_value(get_argument(name)); }
  Value get_tensor(Name name, DType dtype) const;
  // A tensor or a number, cast directly to the compute dtype. Empty for None.
  Value get_operand(Name name = "self") const;
  // The same, but rounded to the promoted type first, as the operands of PyTorch's elementwise
  // kernels are. Bools, which have no arithmetic, become int32.
  Value get_promoted_operand(Name name = "self") const;
  // Entries that are None are empty.
  Values get_tensors(Name name) const;

  // Integers that may be symbolic.
  SymInt get_size(Name name) const { return as_integer(get_argument(name)); }
  std::vector<SymInt> get_sizes(Name name) const;
  // The same, checked not to be negative.
  Shape get_shape(Name name) const;

  // Arguments that must be compile-time constants.
  int64_t get_int(Name name) const;
  Integers get_ints(Name name) const;
  // One value for each of `count` axes; a single value is repeated.
  Integers get_ints(Name name, int count) const;
  double get_float(Name name) const { return as_float(get_argument(name)); }
  std::vector<double> get_floats(Name name) const;
  bool get_bool(Name name) const { return has_argument(name) && get_int(name) != 0; }
  const std::string& get_string(Name name) const { return get_argument_as<std::string>(name); }
  const Function& get_function(Name name) const {
    return *get_argument_as<std::shared_ptr<const Function>>(name);
  }
  // Checked against "self". As in PyTorch, a scalar has an axis 0.
  int get_axis(Name name = "dim") const;

 private:
  template <typename T>
  const T& get_argument_as(Name name) const {
    const T* value = get_argument(name).as<T>();
    if (value == nullptr)
      throw_invalid_input("the argument {} does not have the type in the operator's schema", name);
    return *value;
  }
  const Argument& get_argument(Name name) const;
  std::vector<Argument> get_list_items(Name name) const;
  Value as_value(const Argument& argument) const;
  SymInt as_integer(const Argument& argument) const;
  double as_float(const Argument& argument) const;

  Graph& graph_;
  const Node& node_;
  Lookup lookup_;
  Index execution_path_;
};

using Context = const NodeContext&;

// Reshapes a scalar to [1], for operators that accept a scalar in PyTorch.
Value atleast_1d(Value x);
Value ravel(Value x);
// Tensor.to(dtype), including its results for values that are out of range.
Value convert_dtype(Value x, DType dtype);

using Converter = ConverterMap<NodeContext>::mapped_type;

// `names` are separated by spaces. "relu" is short for "aten.relu.default", "add.Tensor" for
// "aten.add.Tensor", and a name with two dots is not expanded.
std::vector<std::string> expand_operator_names(std::string_view names);

class ConverterTable {
 public:
  void add_converter(std::string_view names, const Converter& converter);
  const ConverterMap<NodeContext>& entries() const { return entries_; }

 private:
  ConverterMap<NodeContext> entries_;
};

void add_bitcast_converters(ConverterTable& table);
void add_control_converters(ConverterTable& table);
void add_detection_converters(ConverterTable& table);
void add_elementwise_converters(ConverterTable& table);
void add_fourier_converters(ConverterTable& table);
void add_image_converters(ConverterTable& table);
void add_indexing_converters(ConverterTable& table);
void add_nn_converters(ConverterTable& table);
void add_shape_converters(ConverterTable& table);
void add_scalar_converters(ConverterTable& table);
void add_random_converters(ConverterTable& table);
void add_reduction_converters(ConverterTable& table);
void add_constant_converters(ConverterTable& table);
void add_transformer_converters(ConverterTable& table);
void add_upsample_converters(ConverterTable& table);

}  // namespace tensmith::aten
