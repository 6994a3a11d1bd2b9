#include "ir/graph/loop_nest.h"

#include <bit>

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

using Kind = NestLoop::Kind;
using Role = NestLoop::Role;

constexpr int64_t kMaxLanes = 64;
constexpr int64_t kMaxUnrollFactor = 512;
constexpr int64_t kMaxThreads = 1024;
constexpr int64_t kMaxReductionThreads = 32;
// Prevents overflow of indices, including those past the end of an axis.
constexpr int64_t kMaxStep = int64_t{1} << 30U;

const char* get_kind_name(Kind kind) {
  constexpr const char* kNames[] = {"serial", "unrolled", "vectorised", "parallel",
                                    "bound to threads"};
  return kNames[static_cast<int>(kind)];
}

void check_independence(const NestLoop& loop, Kind kind) {
  if (loop.role == Role::kScan && kind != Kind::kUnrolled) {
    throw_invalid_input("loop {:?} cannot be {}: a scan has a loop-carried dependency", loop.name,
                        get_kind_name(kind));
  }
  if (loop.role == Role::kReduction && kind == Kind::kParallel) {
    throw_invalid_input(
        "loop {:?} cannot be parallel: it is a reduction loop, so its iterations would race on the "
        "accumulator",
        loop.name);
  }
}

// The limit applies to the product of the extents of all loops of one kind.
void check_iteration_count(const std::vector<NestLoop>& loops, const NestLoop& loop, Kind kind) {
  if (!loop.extent.is_constant()) {
    throw_invalid_input(
        "loop {:?} cannot be {}: its extent, {}, is not a compile-time constant; split it first",
        loop.name, get_kind_name(kind), to_string(loop.extent));
  }
  const int64_t max_count = kind == Kind::kVector     ? kMaxLanes
                            : kind == Kind::kUnrolled ? kMaxUnrollFactor
                                                      : kMaxThreads;
  SymInt count = loop.extent;
  for (const NestLoop& other : loops) {
    if (other.kind != kind) continue;
    if (kind == Kind::kVector)
      throw_invalid_input("loop {:?} cannot be vectorised: loop {:?} is already vectorised",
                          loop.name, other.name);
    count *= max(other.extent, 1);
  }
  if (count.value() > max_count) {
    throw_invalid_input(
        "loop {:?} cannot be {}: the combined iteration count is {}, and the limit is {}; split it "
        "first",
        loop.name, get_kind_name(kind), count.value(), max_count);
  }
}

bool is_cross_thread_reduction(const NestLoop& loop) {
  return loop.role == Role::kReduction && loop.kind == Kind::kThreads;
}

void check_cross_thread_reduction(const std::vector<NestLoop>& loops, const NestLoop& loop) {
  const int64_t threads = loop.extent.value();
  if (std::ranges::any_of(loops, is_cross_thread_reduction) || threads > kMaxReductionThreads ||
      !std::has_single_bit(static_cast<uint64_t>(threads))) {
    throw_invalid_input(
        "loop {:?} cannot be bound to threads: at most one reduction loop can be, and its extent "
        "must be a power of two up to {}, got {}",
        loop.name, kMaxReductionThreads, threads);
  }
}

}  // namespace

void LoopOrder::add_axis(std::string name, const SymInt& extent, Role role) {
  while (std::ranges::count(loops_, name, &NestLoop::name) > 0) name += '_';
  const SymInt& variable = axis_indices_.emplace_back(SymInt::create_size(name));
  loops_.push_back({.name = std::move(name), .extent = extent, .role = role, .variable = variable});
}

size_t LoopOrder::get_loop_index(const std::string& name) const {
  const auto loop = std::ranges::find(loops_, name, &NestLoop::name);
  if (loop == loops_.end()) {
    throw_invalid_input("there is no loop {:?}; the loops are [{}]", name,
                        join(loops_, ", ", std::mem_fn(&NestLoop::name)));
  }
  return loop - loops_.begin();
}

std::pair<std::string, std::string> LoopOrder::split(const std::string& name, int64_t factor) {
  const size_t loop_index = get_loop_index(name);
  const NestLoop original = loops_[loop_index];
  if (original.kind != Kind::kSerial)
    throw_invalid_input("loop {:?} cannot be split: it is already {}", name,
                        get_kind_name(original.kind));
  if (factor < 1 || factor > kMaxStep / original.step) {
    throw_invalid_input("loop {:?} cannot be split by {}: the factor must be from 1 to {}", name,
                        factor, kMaxStep / original.step);
  }
  auto create_loop = [&](const char* suffix, const SymInt& extent, int64_t step) {
    return NestLoop{.name = name + suffix,
                    .extent = extent,
                    .role = original.role,
                    .variable = SymInt::create_size(name + suffix),
                    .step = step};
  };
  const NestLoop outer =
      create_loop(".outer", ceil_div(original.extent, factor), original.step * factor);
  const NestLoop inner = create_loop(".inner", factor, original.step);
  const SymInt joined = outer.variable * factor + inner.variable;
  auto substitute_variable = [&](SymInt& index) {
    index = substitute(index, Index{original.variable}, Index{joined});
  };
  std::ranges::for_each(axis_indices_, substitute_variable);
  std::ranges::for_each(guards_, substitute_variable, &BoundsGuard::index);
  if (outer.extent * factor != original.extent) guards_.push_back({joined, original.extent});
  loops_[loop_index] = inner;
  loops_.insert(loops_.begin() + loop_index, outer);
  return {outer.name, inner.name};
}

void LoopOrder::reorder(const std::vector<std::string>& names) {
  const auto from = map(names, [&](const std::string& name) { return get_loop_index(name); });
  auto to = from;
  std::ranges::sort(to);
  if (const auto repeated = std::ranges::adjacent_find(to); repeated != to.end())
    throw_invalid_input("loop {:?} appears twice in reorder()", loops_[*repeated].name);
  std::vector<NestLoop> reordered = loops_;
  for (size_t i = 0; i < from.size(); ++i) reordered[to[i]] = loops_[from[i]];

  auto get_scan_loop_names = [](std::vector<NestLoop> loops) {
    std::erase_if(loops, [](const NestLoop& loop) { return loop.role != Role::kScan; });
    return map(loops, [](const NestLoop& loop) { return loop.name; });
  };
  if (get_scan_loop_names(reordered) != get_scan_loop_names(loops_)) {
    throw_invalid_input("the loops [{}] cannot be reordered: a scan has a loop-carried dependency",
                        join(get_scan_loop_names(loops_), ", "));
  }
  loops_ = std::move(reordered);
}

void LoopOrder::set_kind(const std::string& name, Kind kind) {
  NestLoop& loop = loops_[get_loop_index(name)];
  if (loop.kind != Kind::kSerial)
    throw_invalid_input("loop {:?} cannot be {}: it is already {}", name, get_kind_name(kind),
                        get_kind_name(loop.kind));
  check_independence(loop, kind);
  if (kind != Kind::kParallel) check_iteration_count(loops_, loop, kind);
  if (kind == Kind::kThreads && loop.role == Role::kReduction)
    check_cross_thread_reduction(loops_, loop);
  loop.kind = kind;
}

std::vector<NestLoop> LoopOrder::get_execution_order() const {
  std::vector<NestLoop> loops = loops_;
  // The threads of a cross-thread reduction must have consecutive indices.
  std::ranges::stable_sort(loops, {}, [](const NestLoop& loop) {
    if (loop.kind == Kind::kThreads) return is_cross_thread_reduction(loop) ? 2 : 1;
    return loop.kind == Kind::kVector ? 3 : 0;
  });
  for (size_t i = 1; i < loops.size(); ++i) {
    if (loops[i].kind == Kind::kParallel && loops[i - 1].kind != Kind::kParallel) {
      throw_invalid_input(
          "loop {:?} cannot be parallel inside {:?}, which is not parallel: parallel loops must be "
          "outermost; use reorder()",
          loops[i].name, loops[i - 1].name);
    }
  }
  const auto reduction_loop = std::ranges::find_if(loops, is_cross_thread_reduction);
  if (reduction_loop != loops.end() && loops.back().role == Role::kSpatial) {
    throw_invalid_input(
        "loop {:?} cannot be vectorised: the cross-thread reduction over {:?} supports only "
        "scalars",
        loops.back().name, reduction_loop->name);
  }
  return loops;
}

std::string to_string(const LoopOrder& order) {
  return join(order.loops(), ", ", [](const NestLoop& loop) {
    const std::string range = fmt::format("{} < {}", loop.name, to_string(loop.extent));
    return loop.kind == Kind::kSerial ? range
                                      : fmt::format("{} {}", range, get_kind_name(loop.kind));
  });
}

}  // namespace tensmith::ir
