#include "schedule/cpu/gemm/microkernel.h"

namespace tensmith::schedule::cpu {

GemmOperands get_gemm_operands(const ir::Graph& graph, const ir::Node& contraction) {
  const ir::Contraction& attrs = *contraction.as<ir::Contraction>();
  return {.lhs = graph[contraction.operands[0]].type.dtype,
          .rhs = attrs.get_packed_dtype().value_or(graph[contraction.operands[1]].type.dtype),
          .accumulator = contraction.type.dtype,
          .encoding = attrs.encoding,
          .row_count = get_element_count(get_contraction_shape(graph, contraction).rows)};
}

GemmContext::GemmContext(ElementEmitter& element_emitter, const Tiling& selected_tiling,
                         const MicrokernelInfo& info)
    : emitter(element_emitter),
      builder(emitter.builder()),
      node(emitter.graph()[emitter.group().epilogue[0].node]),
      shape(get_contraction_shape(emitter.graph(), node)),
      tiling(selected_tiling),
      step_bytes(tiling.get_panel_width() * node.type.dtype.get_byte_size() *
                 info.panel_rows_per_step),
      k_blocking(subrange(shape.reduction, 0,
                          shape.reduction.size() - (info.panel_rows_per_step > 1 ? 1 : 0)),
                 info.k_block_bytes / (step_bytes * info.widening_factor)) {}

void GemmContext::emit_fma_step(const RegisterTile& tile, const Index& k_index,
                                const std::function<Value(int)>& get_rhs) {
  emit_outer_product(
      tile, [&](const Index& row) { return broadcast_lhs(row, k_index); },
      [&](int vector) { return get_rhs ? get_rhs(vector) : load_rhs(k_index, vector); },
      [&](Value accumulator, Value lhs, Value rhs) {
        return builder.compute(ir::ScalarOp::kMulAdd, {lhs, rhs, accumulator});
      });
}

Value GemmContext::broadcast_lhs(const Index& row, const Index& k_index) {
  return builder.splat(emitter.emit_element(node.operands[0], concatenate(row, k_index), {}),
                       tiling.lanes);
}

Value GemmContext::load_rhs(const Index& k_index, int vector) {
  return builder.load(emitter.get_buffer(node.operands[1]),
                      get_panel_offset(panel, k_index) + get_lane_columns(vector));
}

Value GemmContext::create_zero_vector() {
  return builder.splat(builder.literal(node.type.dtype, 0), tiling.lanes);
}

std::vector<loop::Local> GemmContext::create_accumulators(int rows) {
  return map(iota_vector(0, rows * tiling.vectors),
             [&](int) { return builder.create_local(create_zero_vector()); });
}

SymInt GemmContext::get_panel_offset(const SymInt& panel_index, const Index& k_index) const {
  return emitter.get_storage(node.operands[1])
      .compute_offset(concatenate(batch, Index{panel_index}, k_index, Index{0}));
}

}  // namespace tensmith::schedule::cpu
