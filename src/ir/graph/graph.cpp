#include "ir/graph/graph.h"

#include <cstring>

#include "ir/graph/external_results.h"
#include "ir/graph/shape_arithmetic.h"
#include "support/cancellation.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

constexpr size_t kSmallConstantBytes = 512;

size_t hash_node(const Node& node) {
  size_t combined = hash_combine(node.primitive.index(), hash_values(node.shape()));
  for (const NodeId operand : node.operands) combined = hash_combine(combined, operand);
  if (const auto* constant = node.as<Constant>()) {
    const auto* bytes = reinterpret_cast<const char*>(constant->data.get());
    combined = hash_combine(combined, constant->bytes <= kSmallConstantBytes
                                          ? std::hash<std::string_view>()({bytes, constant->bytes})
                                          : std::hash<const void*>()(bytes));
  } else if (const auto* view = node.as<View>()) {
    combined = hash_combine(combined, hash_values(view->source(Index(node.rank()))));
  }
  return combined;
}

}  // namespace

bool Constant::operator==(const Constant& other) const {
  if (bytes != other.bytes) return false;
  return bytes == 0 || data == other.data ||
         (bytes <= kSmallConstantBytes && std::memcmp(data.get(), other.data.get(), bytes) == 0);
}

std::optional<DType> Contraction::get_packed_dtype() const {
  const auto* low_precision = std::get_if<LowPrecisionEncoding>(&encoding);
  return low_precision != nullptr ? low_precision->packed_dtype : std::nullopt;
}

int64_t Contraction::get_scale_group_size() const {
  const auto* low_precision = std::get_if<LowPrecisionEncoding>(&encoding);
  return low_precision != nullptr ? low_precision->scale_group_size : 0;
}

Shape TiledRegion::get_grid_shape(const Shape& result) const {
  Shape counts = select_indices(result, axes);
  counts.back() = ceil_div(counts.back(), tile_size);
  return counts;
}

std::vector<SymInt> Node::get_bound_variables() const {
  if (const auto* binding = as<BindSymbolicSize>()) return {binding->variable};
  const auto* control = as<ControlFlow>();
  if (control == nullptr) return {};
  return control->iteration ? concatenate(control->variables, Index{*control->iteration})
                            : control->variables;
}

std::vector<NodeId> Node::get_aliased_operands() const {
  return subrange(operands, 0, is<Concat>() ? operands.size() : is<Scatter>() ? 1 : 0);
}

Value Graph::add(Primitive primitive, const Values& operands, TensorType type) {
  if (std::ssize(type.shape) > kMaxRank) {
    throw_unsupported("tensor rank {} exceeds the maximum of {}", type.shape.size(), kMaxRank);
  }
  const bool is_external =
      std::holds_alternative<External>(primitive) ||
      (std::holds_alternative<Result>(primitive) && operands[0].node().is<External>());
  if (get_element_count(type.shape) == 0 && is_static(type.shape) && !is_external) {
    return add_constant(std::move(type), nullptr);
  }
  if (const auto* view = std::get_if<View>(&primitive)) {
    if (type == operands[0].type() && view->source.image == view->source.variables) {
      return operands[0];
    }
    if (operands.size() == 1 && operands[0].node().is_unpadded_view()) {
      return merge_views(*view, operands[0], type);
    }
  }
  Node node{std::move(primitive), map(operands, [](Value value) { return value.id(); }),
            std::move(type), source_node_};
  if (auto values = evaluate_shape_arithmetic(*this, node)) {
    if (is_static(*values)) {
      const DType dtype = node.type.dtype;
      return add_constant(dtype, node.shape(), map(*values, [&](const SymInt& value) {
                            return Scalar::from_integer(dtype, value.value());
                          }));
    }
    node.primitive = Sizes{std::move(*values)};
    node.operands.clear();
  }
  return intern_node(std::move(node));
}

Value Graph::merge_views(const View& outer, Value inner, const TensorType& type) {
  const View& first = *inner.node().as<View>();
  View merged{.source = {outer.source.variables, first.source(outer.source.image)}};
  if (outer.inverse && first.inverse) {
    merged.inverse = IndexMap{first.inverse->variables, (*outer.inverse)(first.inverse->image)};
  }
  return add(std::move(merged), {inner.get_operand(0)}, type);
}

Value Graph::intern_node(Node node) {
  throw_if_cancelled();  // Importing and every rewrite pass through here.
  const size_t hash = hash_node(node);
  for (auto [entry, end] = nodes_by_hash_.equal_range(hash); entry != end; ++entry) {
    const Node& existing = nodes_[entry->second];
    if (existing.operands == node.operands && existing.type == node.type &&
        existing.primitive == node.primitive) {
      return {*this, entry->second};
    }
  }
  nodes_by_hash_.emplace(hash, size());
  nodes_.push_back(std::move(node));
  return {*this, size() - 1};
}

Value Graph::add_copy(Value value) {
  nodes_.push_back(
      {Elementwise{ScalarOp::kCopy}, {value.id()}, value.type(), value.node().source_node});
  return {*this, size() - 1};
}

Value Graph::add_input(std::string name, TensorType type) {
  const Value input =
      intern_node({Input{static_cast<int>(inputs_.size())}, {}, std::move(type), name});
  inputs_.push_back({std::move(name), input.id()});
  return input;
}

void Graph::add_output(std::string name, Value value) {
  outputs_.push_back({std::move(name), value.id()});
}

Value Graph::add_constant(TensorType type, std::shared_ptr<const std::byte> data) {
  const size_t bytes = (get_element_count(type.shape) * type.dtype.get_byte_size()).value();
  return intern_node({Constant{std::move(data), bytes}, {}, std::move(type), source_node_});
}

Value Graph::add_constant(DType dtype, Shape shape, const std::vector<Scalar>& elements) {
  const auto bytes =
      std::make_shared<std::vector<std::byte>>(elements.size() * dtype.get_byte_size());
  for (size_t i = 0; i < elements.size(); ++i) {
    std::memcpy(bytes->data() + i * dtype.get_byte_size(), &elements[i].bits,
                dtype.get_byte_size());
  }
  return add_constant({dtype, std::move(shape)}, {bytes, bytes->data()});
}

SymInt Graph::bind_symbolic_size(Value scalar, bool may_be_negative) {
  const auto [entry, is_new] = bound_sizes_[may_be_negative ? 1 : 0].try_emplace(scalar.id());
  if (is_new) {
    std::string name = fmt::format("found{}", scalar.id());
    entry->second = may_be_negative ? SymInt::create_integer(std::move(name))
                                    : SymInt::create_size(std::move(name));
    add(BindSymbolicSize{entry->second}, {scalar}, scalar.type());
  }
  return entry->second;
}

void Graph::add_shape_assert(const SymInt& residual, const std::string& message) {
  if (residual == 0) return;
  if (residual.is_constant()) throw InvalidInput(message);
  for (const ShapeAssert& existing : shape_asserts_) {
    if (existing.residual == residual) return;
  }
  shape_asserts_.push_back(
      {residual, source_node_.empty() ? message : source_node_ + ": " + message});
}

std::vector<bool> Graph::compute_live_nodes() const {
  std::vector<bool> live(nodes_.size());
  for (const NamedNode& output : outputs_) live[output.node] = true;
  for (NodeId id = size() - 1; id >= 0; --id) {
    if (!live[id] && nodes_[id].get_bound_variables().empty()) continue;
    live[id] = true;
    for (const NodeId operand : nodes_[id].operands) live[operand] = true;
  }
  for (NodeId id = 0; id < size(); ++id) {
    const Node& node = nodes_[id];
    if (node.is<Result>() && is_external_result(*this, node)) live[id] = live[node.operands[0]];
  }
  return live;
}

std::vector<std::vector<NodeId>> Graph::compute_users() const {
  const std::vector<bool> live = compute_live_nodes();
  std::vector<std::vector<NodeId>> users(nodes_.size());
  for (NodeId id = 0; id < size(); ++id) {
    if (!live[id]) continue;
    for (const NodeId operand : nodes_[id].operands) {
      if (users[operand].empty() || users[operand].back() != id) users[operand].push_back(id);
    }
  }
  return users;
}

bool Graph::is_output(NodeId id) const {
  return std::ranges::any_of(outputs_, [&](const NamedNode& output) { return output.node == id; });
}

Graph Graph::rewrite(const RewriteRule& rule) const {
  Graph into;
  into.shape_asserts_ = shape_asserts_;
  into.is_tile_body_ = is_tile_body_;
  Values replacements(nodes_.size());
  for (const NamedNode& input : inputs_) {
    replacements[input.node] = into.add_input(input.name, nodes_[input.node].type);
  }
  const std::vector<bool> live = compute_live_nodes();
  for (NodeId id = 0; id < size(); ++id) {
    const Node& node = nodes_[id];
    if (!live[id] || node.is<Input>()) continue;
    const Values operands = select_indices(replacements, node.operands);
    into.set_source_node(node.source_node);
    if (rule) replacements[id] = rule(into, id, operands);
    if (!replacements[id]) replacements[id] = into.add(node.primitive, operands, node.type);
    internal_assert(replacements[id].type() == node.type,
                    "the rewrite preserves the type of node %{}", id);
  }
  for (const NamedNode& output : outputs_) into.add_output(output.name, replacements[output.node]);
  return into;
}

std::vector<std::shared_ptr<const Graph>> get_bodies(const Node& node) {
  if (const auto* region = node.as<TiledRegion>()) return {region->body};
  if (const auto* control = node.as<ControlFlow>()) return control->bodies;
  return {};
}

Graph transform_bodies(const Graph& graph,
                       const std::function<Graph(NodeId, const Graph&)>& transform) {
  auto has_bodies = [&](NodeId id) { return !get_bodies(graph[id]).empty(); };
  if (std::ranges::none_of(iota_vector(0, graph.size()), has_bodies)) return graph;
  return graph.rewrite([&](Graph& into, NodeId id, const Values& operands) {
    if (!has_bodies(id)) return Value();
    auto replace_body = [&](auto& body) {
      body = std::make_shared<const Graph>(transform(id, *body));
    };
    Primitive primitive = graph[id].primitive;
    if (auto* region = std::get_if<TiledRegion>(&primitive)) {
      replace_body(region->body);
    } else {
      std::ranges::for_each(std::get<ControlFlow>(primitive).bodies, replace_body);
    }
    return into.add(std::move(primitive), operands, graph[id].type);
  });
}

Graph apply_recursively(const Graph& graph, const std::function<Graph(const Graph&)>& pass) {
  return pass(transform_bodies(
      graph, [&](NodeId /*owner*/, const Graph& body) { return apply_recursively(body, pass); }));
}

std::optional<Scalar> get_splat_value(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.is_unpadded_view()) return get_splat_value(graph, node.operands[0]);
  if (!node.is<Constant>() || get_element_count(node.shape()) != 1) return std::nullopt;
  return Scalar::load(node.type.dtype, node.as<Constant>()->data.get());
}

bool is_symbolic_size_alias(const Graph& graph, const Node& node) {
  return node.is<BindSymbolicSize>() && graph[node.operands[0]].is<Sizes>();
}

Axes get_padded_axes(const Graph& graph, const Node& pad) {
  const Index& source = pad.as<View>()->source.image;
  const Shape& extents = graph[pad.operands[0]].shape();
  Axes axes = iota_vector(0, source.size());
  std::erase_if(axes, [&](int axis) {
    return is_provably_nonnegative(source[axis]) && is_provably_less(source[axis], extents[axis]);
  });
  return axes;
}

bool has_low_precision_rhs(const Graph& graph, const Node& contraction) {
  return graph[contraction.operands[1]].type.dtype != contraction.type.dtype;
}

std::optional<DType> match_upcast(const Graph& graph, const Node& node) {
  if (!node.is(ScalarOp::kCast) || node.type.dtype != kFloat32) return std::nullopt;
  const DType source = graph[node.operands[0]].type.dtype;
  return source.is_storage_only() ? std::optional(source) : std::nullopt;
}

std::vector<NodeId> get_packed_operands(const Node& node) {
  const auto* attrs = node.as<Contraction>();
  if (attrs == nullptr) return {};
  return subrange(node.operands, 1, attrs->get_scale_group_size() != 0 ? node.operands.size() : 2);
}

ContractionShape get_contraction_shape(const Graph& graph, const Node& contraction) {
  const Contraction& attrs = *contraction.as<Contraction>();
  const Shape& result = contraction.shape();
  const size_t reduction_begin = result.size() - 1;
  return {.batch = subrange(result, 0, attrs.batch_rank),
          .rows = subrange(result, attrs.batch_rank, reduction_begin),
          .reduction = subrange(graph[contraction.operands[0]].shape(), reduction_begin,
                                reduction_begin + attrs.reduction_rank),
          .columns = result.back()};
}

Index get_rhs_index(const Contraction& attrs, const Index& index, const Index& reduction_index) {
  const Index batch = subrange(index, 0, attrs.batch_rank);
  const SymInt& column = index.back();
  if (attrs.has_layout<RowMajorLayout>()) return concatenate(batch, reduction_index, Index{column});
  if (attrs.has_layout<KMajorLayout>())
    return concatenate(batch, Index{column}, reduction_index, Index{0});
  return concatenate(batch, Index{floor_div(column, attrs.get_panel_width())}, reduction_index,
                     Index{floor_mod(column, attrs.get_panel_width())});
}

}  // namespace tensmith::ir
