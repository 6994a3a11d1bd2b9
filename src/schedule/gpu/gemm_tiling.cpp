#include "schedule/gpu/gemm_tiling.h"

#include <algorithm>

#include "support/errors.h"

namespace tensmith::schedule::gpu {
namespace {

int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

// The node's dtype before any widening cast.
ir::DType get_source_dtype(const ir::Graph& graph, NodeId id) {
  while (graph[id].is<ir::View>()) {
    const ir::Node& view = graph[id];
    const bool fills_with_zero = !view.is_padding() || get_splat_value(graph, view.operands[1]) ==
                                                           ir::Scalar{view.type.dtype};
    if (!fills_with_zero) break;
    id = view.operands[0];
  }
  return match_upcast(graph, graph[id]).value_or(graph[id].type.dtype);
}

std::vector<GemmTiling> list_tilings(ir::DType operand_dtype, bool use_mma) {
  std::vector<GemmTiling> tilings;
  for (const int rows : {128, 64, 32, 16, 4}) {
    for (const int columns : {128, 64, 32, 16}) {
      auto add_tiling = [&](int warp_m, int warp_n, int slice_k) {
        const GemmTiling tiling{operand_dtype, use_mma, rows, columns, warp_m, warp_n, slice_k};
        if (warp_m <= rows && warp_n <= columns && tiling.get_k_slice_count() > 0)
          tilings.push_back(tiling);
      };
      if (use_mma) {
        for (const int warp_m : {64, 32, 16}) {
          for (const int warp_n : {32, 16})
            add_tiling(warp_m, warp_n, kMmaStepBytes / operand_dtype.get_byte_size());
        }
        continue;
      }
      for (const int slice_k : {16, 8, 4, 2}) {
        if (operand_dtype.get_byte_size() <= 4) add_tiling(8, 8, slice_k);
        add_tiling(8, 4, slice_k);
        add_tiling(4, 4, slice_k);
      }
    }
  }
  return tilings;
}

// Each in-flight load needs address registers.
int64_t count_loads_per_thread(const GemmTiling& tiling, const GemmSize& size) {
  return ceil_div(int64_t{tiling.rows} * tiling.get_block_k() / size.lhs_lanes, kBlockThreads) +
         ceil_div(int64_t{tiling.columns} * tiling.get_block_k() / size.rhs_lanes, kBlockThreads);
}

bool fits_device(const GemmTiling& tiling, const GemmSize& size, const GpuTargetInfo& device) {
  constexpr int64_t kMaxLoads = 12;
  const int64_t staging = tiling.get_staging_elements() * tiling.operand_dtype.get_byte_size();
  const int64_t bytes =
      tiling.use_mma ? staging + tiling.get_epilogue_elements(1) * ir::kFloat32.get_byte_size()
                     : std::max(staging, tiling.get_epilogue_elements(1) *
                                             tiling.operand_dtype.get_byte_size());
  return bytes <= device.shared_bytes &&
         count_loads_per_thread(tiling, size) <= kMaxLoads * (tiling.use_mma ? 2 : 1);
}

// Each K step is bound by arithmetic, shared memory or L2 bandwidth, which a multiprocessor's
// blocks share, or else by load latency.
int64_t estimate_cycles(const GemmTiling& tiling, const GemmSize& size,
                        const GpuTargetInfo& device) {
  constexpr int64_t kLatency = 500;
  constexpr int64_t kSharedBytesPerCycle = 128;
  constexpr int64_t kCacheBytesPerCycle = 32;
  constexpr int64_t kCyclesPerLoad = 12;
  constexpr int64_t kResidentBlocks = 2;
  const int64_t bytes = tiling.operand_dtype.get_byte_size();
  const int64_t area = int64_t{tiling.rows} * tiling.columns;
  const int64_t products_per_cycle = tiling.use_mma ? 2048 / bytes : 128;
  // Shared memory broadcasts loads of the same address.
  const int64_t shared = tiling.get_warp_tile_count() * int64_t{tiling.warp_m + tiling.warp_n} *
                         tiling.get_block_k() * bytes / kSharedBytesPerCycle /
                         (tiling.use_mma ? 1 : 2);
  const int64_t cache =
      (tiling.rows + tiling.columns) * bytes * tiling.get_block_k() / kCacheBytesPerCycle;
  const int64_t step =
      std::max(area * tiling.get_block_k() / products_per_cycle + shared / 2, cache) +
      count_loads_per_thread(tiling, size) * kCyclesPerLoad;
  const int64_t blocks = ceil_div(
      size.batches * ceil_div(size.rows, tiling.rows) * ceil_div(size.columns, tiling.columns),
      device.multiprocessor_count);
  return ceil_div(size.k_extent, tiling.get_block_k()) *
             std::max(blocks * step, ceil_div(blocks, kResidentBlocks) * kLatency + step / 4) +
         blocks * area * tiling.get_k_slice_count() * 8 / kSharedBytesPerCycle;
}

}  // namespace

SymInt GemmTiling::get_shared_offset(int extent, const SymInt& mn_index,
                                     const SymInt& k_index) const {
  if (!use_mma) return k_index * (extent + kLanes) + mn_index;
  return (floor_div(k_index, slice_k) * (extent + 1) + mn_index) * slice_k +
         floor_mod(k_index, slice_k);
}

int64_t GemmTiling::get_operand_elements(int extent) const {
  return get_shared_offset(extent, 0, get_block_k()).value();
}

std::optional<ir::DType> find_mma_dtype(const ir::Graph& graph, NodeId lhs, NodeId rhs,
                                        const GpuTargetInfo& device) {
  if (!device.has_tensor_cores || graph[lhs].type.dtype != ir::kFloat32) return std::nullopt;
  const ir::DType lhs_dtype = get_source_dtype(graph, lhs);
  if (lhs_dtype == get_source_dtype(graph, rhs) &&
      (lhs_dtype == ir::kFloat16 || lhs_dtype == ir::kBFloat16))
    return lhs_dtype;
  if (device.gemm_dtype != ir::kFloat32 || device.allows_tf32) return device.gemm_dtype;
  return std::nullopt;
}

GemmTiling choose_tiling(const GemmSize& size, ir::DType operand_dtype, bool use_mma,
                         const GpuTargetInfo& device) {
  std::vector<GemmTiling> tilings = list_tilings(operand_dtype, use_mma);
  std::erase_if(tilings,
                [&](const GemmTiling& tiling) { return !fits_device(tiling, size, device); });
  internal_assert(!tilings.empty(), "a GEMM tiling fits in {} bytes of shared memory",
                  device.shared_bytes);
  return std::ranges::min(tilings, {},
                          [&](const GemmTiling& t) { return estimate_cycles(t, size, device); });
}

}  // namespace tensmith::schedule::gpu
