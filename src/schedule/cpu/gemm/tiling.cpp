#include "schedule/cpu/gemm/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "schedule/common/tuning_space.h"
#include "schedule/cpu/gemm/microkernel.h"
#include "support/errors.h"

namespace tensmith::schedule::cpu {
namespace {

constexpr int kMaxRows = 14;
constexpr int kMaxVectors = 8;
// Rows without a uniform stride need one address register each.
constexpr int kMaxScatteredRows = 8;
// The number of rows multiplied by a panel before the next panel is loaded.
constexpr int64_t kMinRowBlock = 48;
constexpr int64_t kMaxRowBlock = 256;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t estimate_element_count(const ir::Shape& shape) {
  return std::max<int64_t>(get_size_hint(get_element_count(shape)), 1);
}

class TileCostModel {
 public:
  TileCostModel(const ir::Graph& graph, const ir::Node& node, const CpuTargetInfo& machine,
                const GemmOperands& operands)
      : machine_(machine),
        shape_(get_contraction_shape(graph, node)),
        element_bytes_(node.type.dtype.get_byte_size()),
        microkernel_(select_microkernel(operands, machine)->info()) {
    const ir::Node& lhs = graph[node.operands[0]];
    const ir::Contraction& attrs = *node.as<ir::Contraction>();
    const bool has_packed_lhs = attrs.is_encoded_as<ir::FastInnerProductEncoding>();
    if (has_packed_lhs) interleaved_rows_ = graph[lhs.operands[0]].shape().back().value();
    // A freshly packed rhs is cheap to reload, so size the row block to stay in L2.
    if (!graph.is_tile_body() && attrs.has_layout<ir::PanelLayout>() &&
        !graph[node.operands[1]].is<ir::Constant>()) {
      max_rows_ = std::clamp(machine.l2_bytes / 2 / (k_extent_ * element_bytes_), kMinRowBlock,
                             kMaxRowBlock);
    }
    has_uniform_row_stride_ =
        has_packed_lhs ||
        (is_static(shape_.reduction) &&
         estimate_element_count(lhs.shape()) ==
             batch_ * estimate_element_count(shape_.rows) * k_extent_ * attrs.get_k_pack_factor() &&
         (!lhs.is<ir::View>() || lhs.as<ir::View>()->inverse ||
          get_element_count(graph[lhs.operands[0]].shape()) == get_element_count(lhs.shape())));
  }

  // All tile heights that fit the register file, for slices of `vectors` vectors.
  std::vector<Candidate<Tiling>> list_tile_heights(int vectors, int lanes, int slices = 1) const {
    const int free_registers = machine_.vector_register_count -
                               microkernel_.registers_per_vector * vectors -
                               microkernel_.temporary_register_count;
    std::vector<Candidate<Tiling>> candidates;
    for (int rows = 1; rows <= std::clamp(free_registers / vectors, 1, kMaxRows); ++rows) {
      Tiling tiling{.rows = rows, .vectors = vectors, .lanes = lanes, .slices = slices};
      const bool suits_layout =
          interleaved_rows_ == 1 || rows == interleaved_rows_ ||
          (!microkernel_.requires_interleaved_rows && rows <= kMaxScatteredRows);
      const double cycles =
          estimate_cycles(tiling) * (suits_layout && rows * vectors <= free_registers ? 1 : 2);
      candidates.push_back({tiling, std::to_string(rows), cycles});
    }
    return candidates;
  }

 private:
  // Sets tiling.tiles_per_task and returns the cycles of the slowest thread.
  double estimate_cycles(Tiling& tiling) const {
    const int64_t tiles = ceil_div(rows_, tiling.rows);
    const int64_t panels = ceil_div(columns_, tiling.get_panel_width());
    double panel_cycles =
        static_cast<double>(rows_ / tiling.rows) * estimate_tile_cycles(tiling.rows, tiling) +
        estimate_tile_cycles(rows_ % tiling.rows, tiling);
    if (!is_static(shape_.rows)) {
      const double cycles_per_row = estimate_tile_cycles(tiling.rows, tiling) / tiling.rows;
      panel_cycles = cycles_per_row * (static_cast<double>(rows_) + 0.25 * tiling.rows);
    }
    if (!shape_.columns.is_constant()) {
      panel_cycles *= (static_cast<double>(columns_) + 0.5 * tiling.get_panel_width()) /
                      static_cast<double>(panels * tiling.get_panel_width());
    }

    // Small weights stay in cache, so short row blocks are free and keep their lhs in L1. Large
    // weights are reloaded for each row block.
    const int64_t weight_bytes = panels * tiling.get_panel_width() * k_extent_ * element_bytes_;
    const bool weights_fit_cache = weight_bytes <= machine_.l2_bytes / 2;
    const int64_t max_tiles_per_task =
        ceil_div(weights_fit_cache ? kMinRowBlock : max_rows_, tiling.rows);
    const int64_t min_block_count = ceil_div(tiles, max_tiles_per_task);
    constexpr double kExposedCyclesPerByte = 0.02;
    constexpr double kExchangeCyclesPerByte = 0.04;
    double best = HUGE_VAL;
    for (int64_t blocks = min_block_count;
         blocks <= std::min(tiles, min_block_count + 2 * machine_.thread_count); ++blocks) {
      const int64_t per_task = ceil_div(tiles, blocks);
      if (ceil_div(tiles, per_task) != blocks) continue;
      const auto wave_count =
          static_cast<double>(ceil_div(batch_ * blocks * panels, machine_.thread_count));
      const double reads = weights_fit_cache ? 0 : static_cast<double>(weight_bytes / panels);
      constexpr double kCyclesPerTask = 40;
      const double task = std::max(panel_cycles / static_cast<double>(blocks),
                                   reads / machine_.weight_bytes_per_cycle);
      // Partitioning by rows keeps data on the producer's core; otherwise it moves across cores.
      const bool is_row_partitioned = batch_ * blocks % machine_.thread_count == 0 ||
                                      batch_ * blocks > 4 * machine_.thread_count;
      const double cross_core_bytes =
          is_row_partitioned
              ? 0
              : static_cast<double>(batch_ * rows_ * (k_extent_ + columns_) * element_bytes_);
      const double cycles = wave_count * (task + reads * kExposedCyclesPerByte + kCyclesPerTask) +
                            cross_core_bytes * kExchangeCyclesPerByte;
      if (cycles >= best) continue;
      best = cycles;
      const bool has_enough_panels = batch_ * panels >= machine_.thread_count;
      tiling.tiles_per_task =
          !is_static(shape_.rows) && has_enough_panels ? max_tiles_per_task : per_task;
    }
    return best;
  }

  double estimate_tile_cycles(int rows, const Tiling& tiling) const {
    if (rows == 0) return 0;
    constexpr double kLatency = 4;
    constexpr double kPerCycle = 2;  // Multiply-adds, and loads.
    constexpr double kL2BytesPerCycle = 32;
    const double loads = rows + tiling.vectors;
    const double streaming = tiling.get_slice_width() * element_bytes_ / kL2BytesPerCycle;
    double step = std::max({rows * tiling.vectors / (microkernel_.peak_speedup * kPerCycle),
                            loads / kPerCycle, kLatency / microkernel_.peak_speedup, streaming});
    // No execution unit reaches peak throughput when the others are nearly saturated.
    step += 0.04 * loads + 0.05 * streaming;
    const ir::SymInt& inner_row_extent = shape_.rows.back();
    const bool divides_inner_rows =
        inner_row_extent.is_constant() && inner_row_extent.value() % tiling.rows == 0;
    double overhead = 20 + 1.5 * rows * tiling.vectors;
    if (!has_uniform_row_stride_ && !divides_inner_rows) {
      step += 0.25 * std::max(rows - kMaxScatteredRows, 0);
      overhead += 4 * rows;
    }
    const auto step_count = static_cast<double>(k_extent_ * microkernel_.instructions_per_update);
    return tiling.slices * (step * step_count + overhead);
  }

  const CpuTargetInfo& machine_;
  ir::ContractionShape shape_;
  int element_bytes_;
  MicrokernelInfo microkernel_;
  int64_t batch_ = estimate_element_count(shape_.batch);
  // The size hint can greatly underestimate a row count that is a strided dynamic size.
  int64_t rows_ =
      std::max<int64_t>(estimate_element_count(shape_.rows), is_static(shape_.rows) ? 1 : 32);
  int64_t k_extent_ = estimate_element_count(shape_.reduction);
  int64_t columns_ = estimate_element_count({shape_.columns});
  bool has_uniform_row_stride_;
  int64_t max_rows_ = kMaxRowBlock;
  int64_t interleaved_rows_ = 1;
};

// The tile candidates for the slice width with the lowest cost.
std::vector<Candidate<Tiling>> choose_slice_candidates(const TileCostModel& model,
                                                       const ir::Contraction& attrs, int lanes,
                                                       const CpuTargetInfo& machine) {
  auto get_min_cycles = [](const auto& heights) {
    return std::ranges::min(heights, {}, &Candidate<Tiling>::cycles).cycles;
  };
  const int panel_vectors = attrs.get_panel_width() / lanes;
  auto best = model.list_tile_heights(panel_vectors, lanes);
  for (int vectors = panel_vectors / 2; vectors > 0; --vectors) {
    if (panel_vectors % vectors != 0) continue;
    auto heights = model.list_tile_heights(vectors, lanes, panel_vectors / vectors);
    const bool spills = 2 * best[0].value.vectors >= machine.vector_register_count;
    if (spills || get_min_cycles(heights) < get_min_cycles(best)) best = std::move(heights);
  }
  return best;
}

// The cost model's tiles per task, followed by alternatives for the tuner.
std::vector<Candidate<int64_t>> list_task_sizes(const Tiling& tiling, const ir::Shape& rows,
                                                const CpuTargetInfo& machine) {
  const int64_t tiles = ceil_div(estimate_element_count(rows), tiling.rows);
  const int64_t default_size = tiling.tiles_per_task;
  const int64_t blocks = ceil_div(tiles, default_size);
  std::vector<Candidate<int64_t>> candidates = {{default_size, std::to_string(default_size), 0}};
  for (const int64_t block_count :
       {2 * blocks, ceil_div(blocks, 2), int64_t{machine.thread_count}, 4 * blocks, int64_t{1}}) {
    const int64_t length =
        is_static(rows) ? ceil_div(tiles, block_count) : default_size * blocks / block_count;
    // Limits the per-thread scratch memory for a task's accumulators.
    constexpr int64_t kMaxRowsPerTask = 2048;
    if (length > 0 && length * tiling.rows <= kMaxRowsPerTask &&
        std::ranges::find(candidates, length, &Candidate<int64_t>::value) == candidates.end())
      candidates.push_back({length, std::to_string(length), HUGE_VAL});
  }
  return candidates;
}

}  // namespace

int choose_fip_rows(const ir::Graph& graph, const ir::Node& contraction,
                    const CpuTargetInfo& machine) {
  GemmOperands operands = get_gemm_operands(graph, contraction);
  operands.encoding = ir::FastInnerProductEncoding{};
  // Two vectors leave the most registers for rows, which minimizes weight loads per FMA.
  const auto heights = TileCostModel(graph, contraction, machine, operands)
                           .list_tile_heights(2, machine.get_lane_count(ir::kFloat32));
  return choose_candidate(machine, contraction,
                          "paired rows of " + format_contraction_name(graph, contraction), heights)
      .rows;
}

int choose_panel_width(const ir::Graph& graph, const ir::Node& contraction,
                       const CpuTargetInfo& machine) {
  const ir::Contraction& attrs = *contraction.as<ir::Contraction>();
  const int lanes = machine.get_lane_count(contraction.type.dtype);
  if (attrs.is_depthwise) return lanes;

  const TileCostModel model(graph, contraction, machine, get_gemm_operands(graph, contraction));
  std::vector<Candidate<int>> widths;
  for (int vectors = 1; vectors <= kMaxVectors; ++vectors) {
    const auto heights = model.list_tile_heights(vectors, lanes);
    widths.push_back({vectors * lanes, std::to_string(vectors * lanes),
                      std::ranges::min(heights, {}, &Candidate<Tiling>::cycles).cycles});
  }
  // The Winograd weight transform is constant-folded, so it is not tuned.
  if (graph[contraction.operands[0]].is<ir::Constant>())
    return std::ranges::min(widths, {}, &Candidate<int>::cycles).value;
  return choose_candidate(machine, contraction,
                          "panel width of " + format_contraction_name(graph, contraction), widths);
}

Tiling choose_tiling(const ir::Graph& graph, const ir::Node& contraction,
                     const CpuTargetInfo& machine) {
  const ir::Contraction& attrs = *contraction.as<ir::Contraction>();
  // Fallback variants and constant folding run contractions packed for another target.
  const int lanes =
      std::gcd(machine.get_lane_count(contraction.type.dtype), attrs.get_panel_width());
  const TileCostModel model(graph, contraction, machine, get_gemm_operands(graph, contraction));
  const std::string contraction_name = format_contraction_name(graph, contraction);
  Tiling tiling = choose_candidate(
      machine, contraction,
      fmt::format("tile rows of {} in panels of {}", contraction_name, attrs.get_panel_width()),
      choose_slice_candidates(model, attrs, lanes, machine));
  tiling.tiles_per_task = choose_candidate(
      machine, contraction,
      fmt::format("tiles a task of {} in tiles of {}x{}", contraction_name, tiling.rows,
                  attrs.get_panel_width()),
      list_task_sizes(tiling, get_contraction_shape(graph, contraction).rows, machine));
  return tiling;
}

}  // namespace tensmith::schedule::cpu
