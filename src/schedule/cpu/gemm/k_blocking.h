#pragma once

#include "schedule/common/element_emitter.h"

namespace tensmith::schedule::cpu {

// Splits K into blocks of a panel that stay in cache across all row tiles. A block is a range of
// one reduction axis, with all the axes after it.
class KBlocking {
 public:
  // Receives the K index and the step's offset within the block.
  using StepBody = std::function<void(const Index&, const SymInt&)>;

  KBlocking(Shape k_shape, int64_t max_steps);

  SymInt get_block_count() const { return get_element_count(grid_); }
  SymInt get_steps_per_block() const;
  // The block's first index, up to and including the split axis.
  Index get_block_start(const SymInt& block) const;
  void for_each_step(loop::Builder& builder, const SymInt& block, bool may_unroll,
                     const StepBody& body) const;

 private:
  Shape k_shape_;
  size_t axis_ = 0;
  SymInt block_extent_;
  Shape grid_ = {1};  // The axes before `axis_`, then the blocks along it.
};

}  // namespace tensmith::schedule::cpu
