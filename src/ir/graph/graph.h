// The graph IR: typed primitives in topological order.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph/traits.h"

namespace tensmith::ir {

using NodeId = int;

inline constexpr int kMaxRank = 32;

std::string to_string(const TensorType& type);

struct Node {
  Primitive primitive;
  std::vector<NodeId> operands;
  TensorType type;
  std::string source_node;  // Name of the source model's node that this was lowered from.

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&primitive);
  }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(primitive);
  }
  bool is(ScalarOp op) const { return is<Elementwise>() && as<Elementwise>()->op == op; }
  bool is_padding() const { return is<View>() && operands.size() == 2; }
  bool is_unpadded_view() const { return is<View>() && operands.size() == 1; }
  bool is_contraction_or_conv() const { return is<Contraction>() || is<Convolution>(); }
  const PrimitiveTraits& traits() const { return get_traits(primitive); }
  bool is_host_op() const { return traits().role == KernelRole::kHostOp; }
  // The symbolic size variables that this node binds.
  std::vector<SymInt> get_bound_variables() const;
  // The operands whose storage aliases part of the result's.
  std::vector<NodeId> get_aliased_operands() const;
  const Shape& shape() const { return type.shape; }
  int rank() const { return static_cast<int>(type.shape.size()); }
};

// A runtime assertion that `residual == 0`, checked once all its variables are bound.
struct ShapeAssert {
  SymInt residual;
  std::string message;
};

// A graph input or output.
struct NamedNode {
  std::string name;
  NodeId node;
};

// A handle to a node and its graph, which allows operator overloading.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  const Node& node() const;
  Value get_operand(int index) const { return {*graph_, node().operands[index]}; }
  const TensorType& type() const { return node().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return node().rank(); }
  // Negative axes count from the end.
  const SymInt& extent(int axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = 0;
};

using Values = std::vector<Value>;

class Graph {
 public:
  // Adds a node with hash-consing. Views of views are composed, shape arithmetic is folded and
  // empty tensors become constants, so the result may be a different primitive.
  Value add(Primitive primitive, const Values& operands, TensorType type);
  // Adds a copy that is never deduplicated, so that it gets separate storage.
  Value add_copy(Value value);
  Value add_input(std::string name, TensorType type);
  void add_output(std::string name, Value value);
  void replace_output(size_t index, Value value) { outputs_[index].node = value.id(); }
  Value add_constant(TensorType type, std::shared_ptr<const std::byte> data);
  Value add_constant(DType dtype, Shape shape, const std::vector<Scalar>& elements);
  // Returns a size variable that is bound to the int64 `scalar` at run time.
  SymInt bind_symbolic_size(Value scalar, bool may_be_negative);
  // Throws InvalidInput immediately if `residual` is a nonzero constant.
  void add_shape_assert(const SymInt& residual, const std::string& message);
  // Sets the source node of subsequently added nodes and shape assertions.
  void set_source_node(std::string node_name) { source_node_ = std::move(node_name); }
  const std::string& source_node() const { return source_node_; }

  // The body of a TiledRegion is single-threaded; its inputs and output may have any layout.
  void mark_as_tile_body() { is_tile_body_ = true; }
  bool is_tile_body() const { return is_tile_body_; }

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  int size() const { return static_cast<int>(nodes_.size()); }
  const std::vector<NamedNode>& inputs() const { return inputs_; }
  const std::vector<NamedNode>& outputs() const { return outputs_; }
  const std::vector<ShapeAssert>& shape_asserts() const { return shape_asserts_; }

  // A node is live if it binds a size, or if an output or a size binding depends on it.
  std::vector<bool> compute_live_nodes() const;
  // For each node, its distinct live users.
  std::vector<std::vector<NodeId>> compute_users() const;
  bool is_output(NodeId id) const;

  // Rebuilds the graph from its live nodes, with the same inputs, outputs and shape assertions. The
  // rule receives each old node id and its new operands, and returns the replacement, or an empty
  // Value to keep the node.
  using RewriteRule = std::function<Value(Graph& into, NodeId old, const Values& operands)>;
  [[nodiscard]] Graph rewrite(const RewriteRule& rule = {}) const;

 private:
  Value intern_node(Node node);
  Value merge_views(const View& outer, Value inner, const TensorType& type);

  std::deque<Node> nodes_;  // A deque keeps references valid while nodes are added.
  std::unordered_multimap<size_t, NodeId> nodes_by_hash_;
  std::vector<NamedNode> inputs_;
  std::vector<NamedNode> outputs_;
  std::vector<ShapeAssert> shape_asserts_;
  std::unordered_map<NodeId, SymInt> bound_sizes_[2];  // Indexed by may_be_negative.
  std::string source_node_;
  bool is_tile_body_ = false;
};

inline const Node& Value::node() const { return (*graph_)[id_]; }

// The subgraphs of a ControlFlow or TiledRegion node; empty for other nodes.
std::vector<std::shared_ptr<const Graph>> get_bodies(const Node& node);
// Replaces each subgraph by `transform(owner, body)`.
Graph transform_bodies(const Graph& graph,
                       const std::function<Graph(NodeId owner, const Graph& body)>& transform);

// Applies `pass` to all subgraphs, innermost first, and then to `graph`.
Graph apply_recursively(const Graph& graph, const std::function<Graph(const Graph&)>& pass);

// The element of a single-element constant, or of a broadcast of one.
std::optional<Scalar> get_splat_value(const Graph& graph, NodeId id);

// Whether the node is a BindSymbolicSize that aliases a symbolic size and reads no memory.
bool is_symbolic_size_alias(const Graph& graph, const Node& node);

// The axes of a pad's operand that it may index out of range.
Axes get_padded_axes(const Graph& graph, const Node& pad);

// Whether a contraction's rhs dtype differs from its result dtype.
bool has_low_precision_rhs(const Graph& graph, const Node& contraction);
// The source dtype of a cast from a storage-only dtype to float32. GPU kernels fuse such a cast
// into their loads, and a GEMM whose operands are upcast from one 16-bit dtype uses tensor cores.
std::optional<DType> match_upcast(const Graph& graph, const Node& node);

// The operands of a Contraction that are packed into panels: the rhs and its scales.
std::vector<NodeId> get_packed_operands(const Node& node);

// The iteration space of a Contraction. With VNNI packing, `reduction` counts 32-bit words.
struct ContractionShape {
  Shape batch;
  Shape rows;
  Shape reduction;
  SymInt columns;
};
ContractionShape get_contraction_shape(const Graph& graph, const Node& contraction);
// The rhs index that result element `index` reads at `reduction_index`.
Index get_rhs_index(const Contraction& attrs, const Index& index, const Index& reduction_index);

std::string_view get_primitive_name(const Node& node);
std::string to_string(const Graph& graph);
// Throws InternalError for the first node that violates an IR invariant.
void verify(const Graph& graph);

}  // namespace tensmith::ir
