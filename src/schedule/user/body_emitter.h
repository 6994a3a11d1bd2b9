// Emits elements of a loop nest's body: operand loads, caches, and the reductions that the nest's
// loops do not cover.
#pragma once

#include "ir/graph/loop_nest.h"
#include "schedule/common/element_emitter.h"
#include "target/target_info.h"

namespace tensmith::schedule {

class BodyEmitter {
 public:
  // On a GPU, `threads` is the block size and `thread` the thread index.
  BodyEmitter(ElementEmitter& outer, const ir::Node& nest, const TargetInfo& target, int threads,
              const SymInt& thread);

  Value emit_element(NodeId id, const Index& index, const Masks& masks) {
    return emitter_.emit_element(id, index, masks);
  }
  void set_carried_value(Value value) { emitter_.bind_value(nest_.get_carried_node(), value); }
  // Every call to emit_element must be inside this scope.
  void emit_vector_scope(int lanes, const Masks& masks, const loop::Builder::Body& body);
  // Fills a cache from `origin`, and redirects the tensor's loads in `body` to it. On a GPU, every
  // thread must reach this code.
  void emit_cache_scope(size_t cache, const Index& origin, const loop::Builder::Body& body);

 private:
  Value read_input(int position, const Index& index, const Masks& masks);
  Value emit_reduction(NodeId id, const Index& index, const Masks& masks);
  void fill_cache_on_cpu(size_t cache, const Index& origin);
  void fill_cache_on_gpu(size_t cache, const Index& origin);
  void redirect_reads_to_caches();

  ElementEmitter& outer_;
  loop::Builder& builder_;
  const ir::Node& node_;
  const ir::LoopNest& nest_;
  ElementEmitter emitter_;
  int max_lanes_ = 1;
  const int threads_;
  const SymInt thread_;
  std::vector<loop::BufferId> buffers_;
  std::vector<std::optional<Index>> cache_origins_;  // Set for filled caches.
  int lanes_ = 1;
};

}  // namespace tensmith::schedule
