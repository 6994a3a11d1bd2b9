// A pointwise kernel whose input and output are contiguous along different axes. It computes a
// square block vectorized along the input's axis, transposes it in registers, and stores it along
// the output's.
#include "schedule/common/loop_utils.h"
#include "schedule/cpu/kernels.h"
#include "schedule/cpu/shuffles.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {

KernelCost emit_transpose(ElementEmitter& emitter, const MergedAxes& axes, size_t read_axis,
                          int lanes) {
  loop::Builder& builder = emitter.builder();
  const ir::FusionGroup& group = emitter.group();
  const SymInt& read_extent = axes.extents()[read_axis];
  const SymInt& write_extent = axes.extents().back();
  Shape steps = axes.get_trip_counts(lanes);
  steps[read_axis] = ceil_div(read_extent, lanes);
  const loop::BufferId block =
      builder.add_scratch(emitter.graph()[group.root].type.dtype, lanes * lanes);
  const int64_t cost = compute_arithmetic_cost(emitter.graph(), group);
  const int64_t cycles = lanes * (6 + cost / 2);

  emit_parallel_nest(builder, steps, cycles, [&](const Index& block_index) {
    auto get_index = [&](const SymInt& along_read, const SymInt& along_write) {
      Index point = block_index;
      point[read_axis] = along_read;
      point.back() = along_write;
      return axes.expand_index(point, Index(group.variables.size()));
    };
    auto for_each_row = [&](const SymInt& start, const SymInt& extent,
                            const loop::Builder::LoopBody& body) {
      builder.emit_for(0, floor_mod(extent, lanes) == 0 ? lanes : min(extent - start, lanes), lanes,
                       body);
    };
    auto get_row_offset = [&](const SymInt& i) {
      return i * lanes + builder.get_lane_index(lanes);
    };
    const SymInt read_start = block_index[read_axis] * lanes;
    const SymInt write_start = block_index.back() * lanes;

    emit_vector_step(
        builder, block_index[read_axis], read_extent, lanes,
        [&](const SymInt& at, const Masks& masks) {
          for_each_row(write_start, write_extent, [&](const SymInt& i) {
            builder.store(block, get_row_offset(i),
                          emitter.emit_element(group.root, get_index(at, write_start + i), masks));
          });
        });
    auto rows =
        map(iota_vector(0, lanes), [&](int i) { return builder.load(block, get_row_offset(i)); });
    transpose_vectors(builder, rows);
    for (int i = 0; i < lanes; ++i) builder.store(block, get_row_offset(i), rows[i]);
    emit_vector_step(builder, block_index.back(), write_extent, lanes,
                     [&](const SymInt& at, const Masks& masks) {
                       for_each_row(read_start, read_extent, [&](const SymInt& i) {
                         emitter.store_root(get_index(read_start + i, at),
                                            builder.load(block, get_row_offset(i)), masks);
                       });
                     });
  });
  return {get_element_count(group.extents) * cost, get_element_count(steps) * cycles};
}

}  // namespace tensmith::schedule::cpu
