// Converts the nodes of one ONNX graph, subgraph or function body, and resolves its names.
#pragma once

#include <unordered_map>

#include "frontends/onnx/case_split.h"
#include "frontends/onnx/converter.h"
#include "frontends/onnx/node_order.h"
#include "frontends/onnx/values.h"

namespace tensmith::onnx {

// State shared by all scopes of one import.
struct ImportContext {
  const Model& model;
  const ConstantEvaluator& evaluate;
  int64_t converted_node_count = 0;
  NodeOrderCache node_orders;
  bool has_case_splits = false;
  // The rank of each converted node output, or -1 if the output has one element.
  std::vector<int> result_ranks;
};

// The context of a function body and its subgraphs. The main graph has a frame too.
struct CallFrame {
  int64_t opset;
  Attributes attributes;
  std::string source_node;
};

class Scope {
 public:
  Scope(ImportContext& import_context, const CallFrame& frame, const Body& body, ir::Graph& graph)
      : import_context_(import_context),
        frame_(frame),
        body_(body),
        order_(import_context.node_orders.get_order(body)),
        graph_(graph) {}

  // Converts the body, and returns its outputs.
  OnnxValues convert_body(const OnnxValues& arguments);

  // Emits the subgraph into `region`, capturing values from this scope, or inlines it if `region`
  // is null. `loop_indices` identify the loop iteration. `enclosing_region` is an optional region
  // between this scope and `region`.
  OnnxValues convert_subgraph(const Body& body, const OnnxValues& arguments,
                              ops::BodyBuilder* region, const ir::Index& loop_indices = {},
                              ops::BodyBuilder* enclosing_region = nullptr);
  // The value of a condition that is constant or assumed in this scope.
  std::optional<bool> find_assumed_value(const SymInt& condition) const;
  // Like find_assumed_value, but throws `split` if the condition has no assumed value.
  bool select_case(const CaseSplit& split);
  // Rebinds `name` to an equivalent value, in this scope and its nested scopes.
  void redefine_value(const std::string& name, OnnxValue onnx_value) {
    values_[name] = std::move(onnx_value);
  }

  // For CaseSplitter. A case scope has the same body, and sees the names defined in this one.
  Scope create_case_scope(ops::BodyBuilder* region,
                          const std::vector<Assumption>& assumptions) const;
  void add_assumptions(const std::vector<Assumption>& assumptions);
  // Indices refer to get_order(). Only convert_node throws CaseSplit.
  void convert_node(size_t index);
  void convert_nodes(const std::vector<size_t>& indices);
  void set_source_node(size_t index);
  void define_value(const std::string& name, OnnxValue onnx_value);
  OnnxValue lookup_value(const std::string& name) const;
  ir::Graph& get_graph() const { return graph_; }
  const NodeOrder& get_order() const { return order_; }

 private:
  Scope create_nested_scope(const CallFrame& frame, const Body& body,
                            ops::BodyBuilder* region) const;
  OnnxValues find_inputs(const Node& node);
  OnnxValue select_rank(const std::string& name, OnnxValue onnx_value);
  Value select_shape(const std::string& name, Value x);
  OnnxValues convert_with_static_lengths(const Node& node);
  OnnxValues dispatch_node(const Node& node, OnnxValues inputs);
  OnnxValues call_function(const Function& function, const Node& node, const OnnxValues& arguments);
  Value fold_size_tensor(Value result) const;

  ImportContext& import_context_;
  const CallFrame& frame_;
  const Body& body_;
  const NodeOrder& order_;
  ir::Graph& graph_;
  const Scope* outer_ = nullptr;
  ops::BodyBuilder* region_ = nullptr;
  std::vector<const ops::BodyBuilder*> regions_;  // The enclosing regions, outermost first.
  ir::Index loop_indices_;
  int depth_ = 0;
  std::vector<Assumption> assumptions_;
  std::unordered_map<std::string, OnnxValue> values_;
};

// The context of an operator that has subgraphs, or sequence or optional inputs or outputs.
class StructuredNodeContext : public NodeContext {
 public:
  StructuredNodeContext(const NodeContext& tensors, const Node& node, OnnxValues onnx_values,
                        Scope& scope)
      : NodeContext(tensors), node_(node), values_(std::move(onnx_values)), scope_(scope) {}

  Scope& scope() const { return scope_; }
  const std::string& get_input_name(size_t index) const { return node_.inputs.at(index); }
  // Omitted inputs are none.
  const OnnxValues& get_values() const { return values_; }
  OnnxValue get_value(size_t index) const {
    return index < values_.size() ? values_[index] : OnnxValue();
  }
  const Body& get_subgraph(std::string_view name) const { return *get_attribute<Subgraph>(name); }

 private:
  const Node& node_;
  OnnxValues values_;
  Scope& scope_;
};

using StructuredContext = const StructuredNodeContext&;
using StructuredConverterTable =
    std::map<std::string, std::function<OnnxValues(const StructuredNodeContext&)>, std::less<>>;

const StructuredConverterTable& get_structured_converters();
void add_if_converter(StructuredConverterTable& table);
void add_flex_attention_converter(StructuredConverterTable& table);
void add_loop_converters(StructuredConverterTable& table);
void add_sequence_converters(StructuredConverterTable& table);
void add_squeeze_converter(StructuredConverterTable& table);

}  // namespace tensmith::onnx
