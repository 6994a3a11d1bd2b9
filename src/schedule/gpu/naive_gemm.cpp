// Each thread accumulates one vector of columns for several adjacent rows. In a convolution their
// windows overlap, so they share most loads.
#include "schedule/common/gpu_thread_mapping.h"
#include "schedule/gpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::gpu {

SymInt emit_naive_gemm(ElementEmitter& emitter, const GpuTargetInfo& device) {
  constexpr int kMaxRowsPerThread = 4;
  constexpr int64_t kMaxUnrollCount = 9;
  loop::Builder& builder = emitter.builder();
  const ir::Node& node = emitter.graph()[emitter.group().epilogue[0].node];
  const ir::Contraction& attrs = *node.as<ir::Contraction>();
  const ir::ContractionShape extents = get_contraction_shape(emitter.graph(), node);

  Shape steps = node.shape();
  const int lanes = find_dividing_lane_count(extents.columns, kLanes);
  steps.back() = floor_div(steps.back(), lanes);
  int rows_per_thread =
      extents.rows.empty() ? 1 : find_dividing_lane_count(extents.rows.back(), kMaxRowsPerThread);
  while (rows_per_thread > 1 && get_size_hint(get_element_count(steps)) <
                                    rows_per_thread * device.get_full_occupancy_thread_count())
    rows_per_thread /= 2;
  const size_t row_axis = steps.size() - 2;
  if (rows_per_thread > 1) steps[row_axis] = floor_div(steps[row_axis], rows_per_thread);

  size_t loop_rank = extents.reduction.size();
  while (loop_rank > 0 &&
         is_provably_less(get_element_count(subrange(extents.reduction, loop_rank - 1)),
                          kMaxUnrollCount + 1) &&
         extents.reduction[loop_rank - 1].is_constant()) {
    --loop_rank;
  }
  const Shape unrolled = subrange(extents.reduction, loop_rank);

  emit_thread_per_point(builder, steps, device, [&](const Index& point) {
    const auto indices = map(iota_vector(0, rows_per_thread), [&](int row) {
      Index index = point;
      index.back() = index.back() * lanes + builder.get_lane_index(lanes);
      if (rows_per_thread > 1) index[row_axis] = index[row_axis] * rows_per_thread + row;
      return index;
    });
    const auto accumulators = map(indices, [&](const Index&) {
      return builder.create_local(builder.splat(builder.literal(node.type.dtype, 0), lanes));
    });
    emit_loop_nest(builder, subrange(extents.reduction, 0, loop_rank), [&](const Index& outer) {
      for (int64_t tap = 0; tap < get_element_count(unrolled).value(); ++tap) {
        const Index k_index = concatenate(outer, unravel_index(tap, unrolled));
        const Value rhs =
            emitter.emit_element(node.operands[1], get_rhs_index(attrs, indices[0], k_index), {});
        for (int row = 0; row < rows_per_thread; ++row) {
          const Index& index = indices[row];
          const Value lhs =
              emitter.emit_element(node.operands[0],
                                   concatenate(subrange(index, 0, index.size() - 1), k_index,
                                               Index(attrs.is_depthwise ? 1 : 0, index.back())),
                                   {});
          builder.write_local(accumulators[row],
                              builder.compute(ir::ScalarOp::kMulAdd,
                                              {lhs, rhs, builder.read_local(accumulators[row])}));
        }
      }
    });
    for (int row = 0; row < rows_per_thread; ++row) {
      emitter.emit_epilogue(indices[row], builder.read_local(accumulators[row]), {});
    }
  });
  return get_element_count(node.shape()) * get_element_count(extents.reduction) * 2;
}

}  // namespace tensmith::schedule::gpu
