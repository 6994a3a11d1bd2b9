#include "schedule/cpu/gemm/cost_model.h"

#include <algorithm>
#include <cmath>

#include "ir/graph/winograd_matrices.h"
#include "schedule/common/tuning_space.h"
#include "schedule/cpu/gemm/microkernel.h"

namespace tensmith::schedule::cpu {
namespace {

// All costs are in cycles, summed over the cores.
constexpr double kMultiplyAddsPerCycle = 2;  // Full vectors.
constexpr double kFloatBytes = sizeof(float);

double estimate_element_count(const ir::Shape& shape) {
  return static_cast<double>(get_size_hint(get_element_count(shape)));
}

// The barrier between kernels, plus some cross-core traffic.
double get_launch_cycles(const CpuTargetInfo& machine) {
  constexpr double kSingleThreadCycles = 200;
  constexpr double kMultiThreadCycles = 8000;
  return machine.thread_count > 1 ? kMultiThreadCycles : kSingleThreadCycles;
}

// Cycles to pass `bytes` bytes from one kernel to the next.
double estimate_spill_cycles(double bytes, const CpuTargetInfo& machine) {
  constexpr double kCyclesPerSpilledByte = 0.075;
  const bool fits = 3 * bytes <= static_cast<double>(machine.l2_bytes) * machine.thread_count;
  return get_launch_cycles(machine) + (fits ? 0 : bytes * kCyclesPerSpilledByte);
}

// Cycles to pass `bytes` bytes between kernels that partition them differently across cores.
double estimate_cross_core_cycles(double bytes, const CpuTargetInfo& machine) {
  constexpr double kCyclesPerCrossCoreByte = 0.06;
  return std::max(estimate_spill_cycles(bytes, machine),
                  get_launch_cycles(machine) +
                      bytes * kCyclesPerCrossCoreByte * (1 - 1.0 / machine.thread_count));
}

struct GemmCostModel {
  double rows;
  double k_extent;
  double columns;
  double weight_bytes = kFloatBytes;
  double products_per_lane = 1;  // Per instruction.

  GemmCostModel convert_to_dtypes(ir::DType lhs, ir::DType rhs,
                                  const CpuTargetInfo& machine) const {
    const GemmOperands operands{lhs, rhs, lhs.is_float() ? ir::kFloat32 : ir::kInt32};
    const double instructions =
        select_microkernel(operands, machine)->info().instructions_per_update;
    return {rows, k_extent, columns, rhs.bits / 8.0, operands.get_k_pack_factor() / instructions};
  }
  GemmCostModel convert_to_node_dtypes(const ir::Graph& graph, const ir::Node& node,
                                       const CpuTargetInfo& machine) const {
    if (!has_low_precision_rhs(graph, node)) return *this;
    return convert_to_dtypes(graph[node.operands[0]].type.dtype, graph[node.operands[1]].type.dtype,
                             machine);
  }

  // Weight prefetch overlaps with compute, so the slower of the two is the bottleneck.
  double estimate_cycles(const CpuTargetInfo& machine, double speed_up = 1) const {
    constexpr double kRowsToFillPipes = 4;
    constexpr double kExposedLatencyFraction = 0.1;
    const double lanes = machine.get_lane_count(ir::kFloat32);
    const double arithmetic = std::max(rows, kRowsToFillPipes) * k_extent *
                              std::ceil(columns / lanes) /
                              (kMultiplyAddsPerCycle * products_per_lane);
    const double load_cycles = k_extent * columns * weight_bytes / machine.weight_bytes_per_cycle;
    return std::max(arithmetic / speed_up, load_cycles) + kExposedLatencyFraction * load_cycles;
  }

  double estimate_fip_cycles(const CpuTargetInfo& machine) const {
    constexpr double kSpeedUp = 1.33;
    constexpr double kMinRowsForRowPartition = 100;
    constexpr double kCrossCoreTransfersPerRow = 4;
    constexpr double kCyclesPerRow = 20;
    constexpr double kCyclesPerScaledVector = 7;
    if (!machine.has_separate_add_pipes || weight_bytes != kFloatBytes) return HUGE_VAL;
    const double lanes = machine.get_lane_count(ir::kFloat32);
    // With few rows, threads partition the columns, so each loads rows that other cores
    // equilibrated.
    const double bytes = rows * k_extent * kFloatBytes;
    const double transfer_cycles =
        rows < kMinRowsForRowPartition
            ? kCrossCoreTransfersPerRow * estimate_cross_core_cycles(bytes, machine)
            : estimate_spill_cycles(bytes, machine);
    const double scaling = rows * (kCyclesPerRow + k_extent / lanes * kCyclesPerScaledVector);
    return estimate_cycles(machine, kSpeedUp) + scaling + transfer_cycles +
           2 * rows * columns / lanes;
  }

  double estimate_min_cycles(const CpuTargetInfo& machine) const {
    return std::min(estimate_cycles(machine), estimate_fip_cycles(machine));
  }
};

GemmCostModel create_gemm_cost_model(const ir::Graph& graph, const ir::Node& node) {
  if (node.is<ir::Convolution>()) {
    const ir::Shape& weights = graph[node.operands[1]].shape();
    const double outputs = estimate_element_count({weights[0]});
    return {estimate_element_count(node.shape()) / outputs,
            estimate_element_count(weights) / outputs, outputs};
  }
  const ir::ContractionShape shape = get_contraction_shape(graph, node);
  return {estimate_element_count(shape.rows), estimate_element_count(shape.reduction),
          estimate_element_count({shape.columns})};
}

// The candidates are 0 for direct convolution and otherwise the Winograd tile size.
std::vector<Candidate<int>> list_convolution_algorithms(const ir::Graph& graph,
                                                        const ir::Node& convolution,
                                                        const CpuTargetInfo& machine) {
  const ir::Shape& result = convolution.shape();
  const ir::Shape& weights = graph[convolution.operands[1]].shape();
  const double inputs = estimate_element_count({weights[1]});
  const double outputs = estimate_element_count({weights[0]});
  const double lanes = machine.get_lane_count(ir::kFloat32);
  const GemmCostModel direct = create_gemm_cost_model(graph, convolution)
                                   .convert_to_node_dtypes(graph, convolution, machine);
  std::vector<Candidate<int>> candidates = {
      {0, "direct",
       inputs < lanes ? direct.estimate_cycles(machine) : direct.estimate_min_cycles(machine)}};
  if (inputs < lanes || outputs < lanes || !ir::is_winograd_eligible(graph, convolution))
    return candidates;
  for (const int tile : {2, 3, 4}) {
    constexpr double kCyclesPerTransformedVector = 4;
    const double points = std::pow(tile + ir::kWinogradTaps - 1, 2);
    const double tiles =
        estimate_element_count({result[0], ceil_div(result[2], tile), ceil_div(result[3], tile)});
    double cycles = points * GemmCostModel{tiles, inputs, outputs}.estimate_cycles(machine);
    for (const double channels : {inputs, outputs}) {
      const double elements = points * tiles * channels;
      cycles += elements / lanes * kCyclesPerTransformedVector +
                estimate_cross_core_cycles(elements * kFloatBytes, machine);
    }
    candidates.push_back({tile, "winograd " + std::to_string(tile), cycles});
  }
  return candidates;
}

double estimate_contraction_cycles(const ir::Graph& graph, const ir::Node& node,
                                   const CpuTargetInfo& machine) {
  const ir::ContractionShape shape = get_contraction_shape(graph, node);
  const GemmCostModel gemm =
      create_gemm_cost_model(graph, node).convert_to_node_dtypes(graph, node, machine);
  ir::NodeId rhs = node.operands[1];
  while (!graph[rhs].operands.empty()) rhs = graph[rhs].operands[0];
  if (!graph[rhs].is<ir::Input>())
    return estimate_element_count(shape.batch) * gemm.estimate_min_cycles(machine);
  // A non-constant rhs is packed at run time and is then in cache.
  constexpr double kCyclesPerPackedVector = 4;
  const double elements = estimate_element_count(shape.batch) * gemm.k_extent * gemm.columns;
  return estimate_element_count(shape.batch) *
             gemm.estimate_cycles(machine.get_single_core_info()) +
         estimate_cross_core_cycles(elements * kFloatBytes, machine) +
         elements / machine.get_lane_count(ir::kFloat32) * kCyclesPerPackedVector;
}

}  // namespace

int choose_winograd_tile(const ir::Graph& graph, const ir::Node& convolution,
                         const CpuTargetInfo& machine) {
  return choose_candidate(machine, convolution, "algorithm",
                          list_convolution_algorithms(graph, convolution, machine));
}

bool is_bfloat16_profitable(const ir::Graph& graph, const ir::Node& gemm,
                            const CpuTargetInfo& machine) {
  if (!ir::is_winograd_eligible(graph, gemm)) return true;
  const ir::DType lhs = machine.has_bfloat16_dot_product ? ir::kBFloat16 : ir::kFloat32;
  const auto in_float32 = list_convolution_algorithms(graph, gemm, machine);
  return create_gemm_cost_model(graph, gemm)
             .convert_to_dtypes(lhs, ir::kBFloat16, machine)
             .estimate_cycles(machine) <
         std::ranges::min(in_float32, {}, &Candidate<int>::cycles).cycles;
}

int choose_fip_tile_rows(const ir::Graph& graph, const ir::Node& contraction,
                         const CpuTargetInfo& machine) {
  const ir::ContractionShape shape = get_contraction_shape(graph, contraction);
  const GemmCostModel gemm = create_gemm_cost_model(graph, contraction);
  // Equilibration reads the lhs in vectors along its last axis.
  const bool fills_vectors =
      estimate_element_count({shape.reduction.back()}) >= machine.get_lane_count(ir::kFloat32);
  if (!fills_vectors || !machine.has_separate_add_pipes) return 0;
  const bool is_profitable = choose_candidate<bool>(
      machine, contraction, "tile of " + format_contraction_name(graph, contraction),
      {{false, "plain", gemm.estimate_cycles(machine)},
       {true, "paired", gemm.estimate_fip_cycles(machine)}});
  return is_profitable ? choose_fip_rows(graph, contraction, machine) : 0;
}

double estimate_unfused_cycles(const ir::Graph& chain, const CpuTargetInfo& machine) {
  constexpr double kEpilogueCyclesPerVector = 3;
  constexpr double kReductionPassFraction = 0.75;
  double cycles = 0;
  double pending_spill_cycles = 0;  // Of the last result, if another kernel follows.
  for (ir::NodeId id = 0; id < chain.size(); ++id) {
    const ir::Node& node = chain[id];
    if (node.is<ir::Reduce>()) cycles += pending_spill_cycles * kReductionPassFraction;
    if (!node.is_contraction_or_conv()) continue;
    cycles += pending_spill_cycles + estimate_element_count(node.shape()) /
                                         machine.get_lane_count(ir::kFloat32) *
                                         kEpilogueCyclesPerVector;
    cycles += node.is<ir::Contraction>()
                  ? estimate_contraction_cycles(chain, node, machine)
                  : std::ranges::min(list_convolution_algorithms(chain, node, machine), {},
                                     &Candidate<int>::cycles)
                        .cycles;
    pending_spill_cycles = estimate_spill_cycles(
        estimate_element_count(node.shape()) * node.type.dtype.get_byte_size(), machine);
  }
  return cycles;
}

double estimate_tiled_cycles(const ir::Graph& tile_body, const ir::Shape& grid,
                             const CpuTargetInfo& machine) {
  constexpr double kMinSavedCycles = 4000;
  // A dynamic extent may be 1, and all threads must have work in that case too.
  double min_tile_count = 1;
  for (const ir::SymInt& extent : grid)
    min_tile_count *= extent.is_constant() ? estimate_element_count({extent}) : 1;
  // Load imbalance: threads wait for a fraction of the slowest thread's last tile.
  constexpr double kLoadImbalance = 0.05;
  const double wave_count = std::ceil(min_tile_count / machine.thread_count) +
                            (machine.thread_count > 1 ? kLoadImbalance : 0);
  return estimate_unfused_cycles(tile_body, machine.get_single_core_info()) *
             estimate_element_count(grid) * wave_count * machine.thread_count / min_tile_count +
         kMinSavedCycles;
}

}  // namespace tensmith::schedule::cpu
