// The interface between the GEMM driver and its microkernels. To add a microkernel, write one file
// in microkernels/ and list its factory in microkernels/table.cpp.
#pragma once

#include <memory>

#include "schedule/cpu/gemm/k_blocking.h"
#include "schedule/cpu/gemm/tiling.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {

// What selects a microkernel. Cost models also describe operands that are not in a graph yet.
struct GemmOperands {
  ir::DType lhs;
  ir::DType rhs;  // Of the elements, not of their packed words.
  ir::DType accumulator;
  ir::OperandEncoding encoding;
  SymInt row_count;

  int get_k_pack_factor() const { return rhs == accumulator ? 1 : 32 / rhs.bits; }
};
GemmOperands get_gemm_operands(const ir::Graph& graph, const ir::Node& contraction);

// What the driver and the cost models need to know. The defaults describe the FMA microkernel.
struct MicrokernelInfo {
  // About the size of L1. Larger blocks measured slower, and smaller ones no faster.
  int64_t k_block_bytes = int64_t{52} * 1024;
  int panel_rows_per_step = 1;      // If more than 1, one K step covers the last K axis.
  int widening_factor = 1;          // The vectors that one rhs vector is unpacked to.
  int instructions_per_update = 1;  // Per accumulator and rhs vector.
  int registers_per_vector = 1;     // For the rhs and for unpacking it.
  int temporary_register_count = 1;
  double peak_speedup = 1;                 // Over the FMA throughput.
  bool requires_interleaved_rows = false;  // The tile height must match the lhs packing.
  // Otherwise a single row streams its weights, which the hardware prefetcher handles better.
  bool prefetches_single_row = false;
};

struct RegisterTile {
  SymInt index;
  std::vector<Index> rows;
  std::vector<loop::Local> accumulators;  // Row-major.
};

// The driver's indices at the insertion point, and the operations that it offers a microkernel.
struct GemmContext {
  GemmContext(ElementEmitter& element_emitter, const Tiling& selected_tiling,
              const MicrokernelInfo& info);
  virtual ~GemmContext() = default;

  // Emits all the task's tiles for the current panel and K block, with their epilogues.
  virtual void emit_tiles() = 0;
  // Likewise, if the GEMM has only `rows` rows.
  virtual void emit_single_tile(int rows) = 0;
  // Loops over the current K block, with prefetching.
  virtual void for_each_k_step(const RegisterTile& tile, const KBlocking::StepBody& body) = 0;

  // Sets each accumulator to update(accumulator, get_lhs(row), get_rhs(vector)).
  void emit_outer_product(const RegisterTile& tile, auto get_lhs, auto get_rhs, auto update) {
    const auto rhs = map(iota_vector(0, tiling.vectors), get_rhs);
    for (size_t row = 0; row < tile.rows.size(); ++row) {
      const auto lhs = get_lhs(tile.rows[row]);
      for (int vector = 0; vector < tiling.vectors; ++vector) {
        const loop::Local local = tile.accumulators[row * tiling.vectors + vector];
        builder.write_local(local, update(builder.read_local(local), lhs, rhs[vector]));
      }
    }
  }
  // An outer product with FMAs. By default, the rhs is loaded from the panel.
  void emit_fma_step(const RegisterTile& tile, const Index& k_index,
                     const std::function<Value(int vector)>& get_rhs = {});

  Value broadcast_lhs(const Index& row, const Index& k_index);
  Value load_rhs(const Index& k_index, int vector);
  Value create_zero_vector();
  std::vector<loop::Local> create_accumulators(int rows);
  SymInt get_panel_offset(const SymInt& panel_index, const Index& k_index) const;
  // Both are relative to the panel.
  SymInt get_vector_start(int vector) const { return slice_start + vector * tiling.lanes; }
  SymInt get_lane_columns(int vector) {
    return get_vector_start(vector) + builder.get_lane_index(tiling.lanes);
  }

  ElementEmitter& emitter;
  loop::Builder& builder;
  const ir::Node& node;
  const ir::ContractionShape shape;
  const Tiling tiling;
  const int64_t step_bytes;  // Panel bytes per K step.
  const KBlocking k_blocking;

  Index batch;
  SymInt panel;
  SymInt slice_start;  // Column offset within the panel.
  SymInt k_block;
};

class Microkernel {
 public:
  explicit Microkernel(const MicrokernelInfo& info = {}) : info_(info) {}
  virtual ~Microkernel() = default;

  const MicrokernelInfo& info() const { return info_; }
  // Emits a task's work on one K block of one panel. An override may preprocess the block.
  virtual void emit_k_block(GemmContext& gemm) { gemm.emit_tiles(); }
  // Adds the products of the current K block to the tile's accumulators, which start at zero.
  virtual void emit_tile(GemmContext& gemm, const RegisterTile& tile) = 0;

 private:
  MicrokernelInfo info_;
};

// Returns null if the microkernel does not support the operands.
using MicrokernelFactory = std::unique_ptr<Microkernel>(const GemmOperands&, const CpuTargetInfo&);
// The first microkernel of the table that supports the operands.
MicrokernelFactory select_microkernel;

// The factor by which the contraction's algorithm may exceed the FMA roofline.
double get_peak_speedup(const ir::Node& contraction);

}  // namespace tensmith::schedule::cpu
