#include "schedule/user/nest_kernel.h"
#include "support/containers.h"

namespace tensmith::schedule {

ir::LoopOrder create_scan_schedule(ir::LoopOrder order, const TargetInfo& target) {
  using enum ir::NestLoop::Kind;
  constexpr int64_t kLinesPerBlock = 64;
  // Iterations are serially dependent, so interleaving several lines hides their latency.
  constexpr int64_t kInterleavedLines = 4;
  std::vector<std::string> lines;
  std::vector<std::string> inner_loops;
  for (const ir::NestLoop& loop : order.loops())
    (loop.role == ir::NestLoop::Role::kScan ? inner_loops : lines).push_back(loop.name);

  // Moves up to `max_steps` iterations of the innermost line loops inside the scan loop.
  auto sink_lines = [&](int64_t max_steps, ir::NestLoop::Kind kind) {
    for (auto line = lines.rbegin(); line != lines.rend() && max_steps > 1; ++line) {
      const SymInt extent = order.find_loop(*line).extent;
      const int64_t steps = extent.is_constant() ? std::min(max_steps, extent.value()) : max_steps;
      if (steps <= 1) continue;
      std::string inner;
      std::tie(*line, inner) = order.split(*line, steps);
      order.set_kind(inner_loops.emplace_back(inner), kind);
      max_steps = kind == kVector ? 1 : max_steps / steps;
    }
  };
  const bool is_scan_last = order.loops().back().role == ir::NestLoop::Role::kScan;
  if (const auto* cpu = std::get_if<CpuTargetInfo>(&target)) {
    if (!is_scan_last) sink_lines(cpu->get_lane_count(ir::kFloat32), kVector);
    sink_lines(kInterleavedLines, kUnrolled);
  } else {
    sink_lines(kLinesPerBlock, kThreads);
  }
  order.reorder(concatenate(lines, inner_loops));
  for (const std::string& line : lines) order.set_kind(line, kParallel);
  return order;
}

}  // namespace tensmith::schedule
