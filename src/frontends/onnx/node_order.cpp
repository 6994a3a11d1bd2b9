#include "frontends/onnx/node_order.h"

#include <unordered_set>

#include "frontends/onnx/unsupported_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

using Entries = std::vector<NodeOrder::Entry>;
using ProducerIndices = std::unordered_map<std::string_view, size_t>;

struct SearchFrame {
  size_t entry_index;
  size_t visited_name_count = 0;
};

bool is_constant_node(const Node& node) {
  return node.domain.empty() && node.op_type == "Constant" && node.outputs.size() == 1;
}

// Of several definitions of one name, this is the last.
ProducerIndices index_producers(const Entries& entries) {
  ProducerIndices producers;
  for (size_t index = 0; index < entries.size(); ++index) {
    for (const std::string& name : entries[index].node->outputs) {
      if (!name.empty()) producers[name] = index;
    }
  }
  return producers;
}

// ONNX Runtime converts Constant nodes to initializers, and keeps the last definition of a name.
bool is_redefined_constant(const Entries& entries, const ProducerIndices& producers, size_t index) {
  if (!is_constant_node(*entries[index].node)) return false;
  const auto it = producers.find(entries[index].node->outputs[0]);
  return it != producers.end() && it->second != index &&
         is_constant_node(*entries[it->second].node);
}

[[noreturn]] void throw_cycle(const Entries& entries, const std::vector<SearchFrame>& stack,
                              size_t repeated_index) {
  constexpr ptrdiff_t kMaxListedNodes = 8;
  const auto begin = std::ranges::find(stack, repeated_index, &SearchFrame::entry_index);
  const auto end = begin + std::min(stack.end() - begin, kMaxListedNodes);
  auto describe_node = [&](const SearchFrame& frame) {
    const Node& node = *entries[frame.entry_index].node;
    return get_operator_name(node) + " " + format_node_name(node);
  };
  throw_invalid_input("the graph has a cycle, in which each node depends on the next: {}, {}{}",
                      join(std::ranges::subrange(begin, end), ", ", describe_node),
                      end == stack.end() ? "" : "..., ", describe_node(*begin));
}

// A depth-first search with an explicit stack, since a chain may have millions of nodes.
Entries sort_topologically(const Entries& entries, const ProducerIndices& producers) {
  enum class State : uint8_t { kUnvisited, kOnStack, kSorted };
  std::vector<State> states(entries.size(), State::kUnvisited);
  std::vector<SearchFrame> stack;
  auto visit_entry = [&](size_t index) {
    if (states[index] == State::kOnStack) throw_cycle(entries, stack, index);
    if (states[index] == State::kSorted) return;
    states[index] = State::kOnStack;
    stack.push_back({index});
  };
  Entries sorted;
  for (size_t root = 0; root < entries.size(); ++root) {
    if (!is_redefined_constant(entries, producers, root)) visit_entry(root);
    while (!stack.empty()) {
      SearchFrame& frame = stack.back();
      const NodeOrder::Entry& entry = entries[frame.entry_index];
      if (frame.visited_name_count == entry.used_names.size()) {
        states[frame.entry_index] = State::kSorted;
        sorted.push_back(entry);
        stack.pop_back();
      } else if (const auto it = producers.find(entry.used_names[frame.visited_name_count++]);
                 it != producers.end()) {
        visit_entry(it->second);
      }
    }
  }
  return sorted;
}

}  // namespace

const NodeOrder& NodeOrderCache::get_order(const Body& body) {
  if (const auto it = orders_.find(&body); it != orders_.end()) return it->second;
  const Entries entries = map(body.nodes, [&](const Node& node) {
    NodeOrder::Entry entry{&node, {node.inputs.begin(), node.inputs.end()}};
    std::erase(entry.used_names, "");
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) {
        entry.used_names =
            concatenate(std::move(entry.used_names), get_order(**subgraph).captured_names);
      }
    }
    return entry;
  });
  const ProducerIndices producers = index_producers(entries);
  NodeOrder order{.entries = sort_topologically(entries, producers)};

  std::unordered_set<std::string_view> parameters;
  for (const InputDeclaration& input : body.inputs) parameters.insert(input.name);
  for (const auto& initializer : body.initializers) parameters.insert(initializer.first);
  auto record_use = [&](std::string_view name, size_t index) {
    const bool is_first_use = order.last_use_index.insert_or_assign(name, index).second;
    if (is_first_use && !producers.contains(name) && !parameters.contains(name)) {
      order.captured_names.push_back(name);
    }
  };
  for (size_t index = 0; index < order.entries.size(); ++index) {
    for (const std::string_view name : order.entries[index].used_names) record_use(name, index);
  }
  for (const std::string& name : body.outputs) record_use(name, order.entries.size());
  return orders_[&body] = std::move(order);
}

}  // namespace tensmith::onnx
