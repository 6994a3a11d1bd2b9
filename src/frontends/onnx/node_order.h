// Sorts the nodes of a body topologically. ONNX requires sorted files, but ONNX Runtime does not,
// so graph editors that append nodes often leave them unsorted.
#pragma once

#include <string_view>
#include <unordered_map>

#include "frontends/onnx/model.h"

namespace tensmith::onnx {

struct NodeOrder {
  struct Entry {
    const Node* node;
    // The node's inputs, and the names that its subgraphs capture.
    std::vector<std::string_view> used_names;
  };

  // Whether the entry at `index`, a later entry or an output of the body uses `name`.
  bool is_live(std::string_view name, size_t index) const {
    const auto it = last_use_index.find(name);
    return it != last_use_index.end() && it->second >= index;
  }

  std::vector<Entry> entries;  // In file order if that is topological.
  // The body's outputs are used at entries.size().
  std::unordered_map<std::string_view, size_t> last_use_index;
  std::vector<std::string_view> captured_names;  // Used in the body, but not defined in it.
};

class NodeOrderCache {
 public:
  // Sorts `body` on first use, in linear time. Throws InvalidInput for a cycle.
  const NodeOrder& get_order(const Body& body);

 private:
  std::unordered_map<const Body*, NodeOrder> orders_;
};

}  // namespace tensmith::onnx
