#include "schedule/cpu/gemm/k_blocking.h"

#include "schedule/common/loop_utils.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {

KBlocking::KBlocking(Shape k_shape, int64_t max_steps)
    : k_shape_(std::move(k_shape)), block_extent_(k_shape_[0]) {
  if (!is_static(k_shape_) || get_element_count(k_shape_).value() <= max_steps) return;
  auto count_inner_steps = [&] { return get_element_count(subrange(k_shape_, axis_ + 1)).value(); };
  while (count_inner_steps() > max_steps) ++axis_;
  block_extent_ =
      ceil_div(k_shape_[axis_], ceil_div(k_shape_[axis_], max_steps / count_inner_steps()));
  grid_ =
      concatenate(subrange(k_shape_, 0, axis_), Shape{ceil_div(k_shape_[axis_], block_extent_)});
}

SymInt KBlocking::get_steps_per_block() const {
  return block_extent_ * get_element_count(subrange(k_shape_, axis_ + 1));
}

Index KBlocking::get_block_start(const SymInt& block) const {
  Index index = unravel_index(block, grid_);
  index.back() *= block_extent_;
  return index;
}

void KBlocking::for_each_step(loop::Builder& builder, const SymInt& block, bool may_unroll,
                              const StepBody& body) const {
  constexpr int64_t kMaxUnrollCount = 4;
  Index outer = get_block_start(block);
  const SymInt begin = outer.back();
  outer.pop_back();
  const SymInt& extent = k_shape_[axis_];
  const Shape inner = subrange(k_shape_, axis_ + 1);
  const bool unroll = may_unroll && !inner.empty() && inner.back().is_constant() &&
                      inner.back().value() <= kMaxUnrollCount;
  const SymInt length =
      grid_.back() * block_extent_ == extent ? block_extent_ : min(block_extent_, extent - begin);
  builder.emit_for(0, length, block_extent_, [&](const SymInt& block_offset) {
    auto emit_step = [&](const Index& inner_index) {
      body(concatenate(outer, Index{begin + block_offset}, inner_index),
           block_offset * get_element_count(inner) + ravel_index(inner_index, inner));
    };
    emit_loop_nest(builder, subrange(inner, 0, inner.size() - (unroll ? 1 : 0)),
                   [&](const Index& inner_index) {
                     if (!unroll) emit_step(inner_index);
                     for (int i = 0; unroll && i < inner.back().value(); ++i)
                       emit_step(concatenate(inner_index, Index{i}));
                   });
  });
}

}  // namespace tensmith::schedule::cpu
