#include "analysis/slow_paths.h"

#include <map>

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::analysis {
namespace {

using ir::ScalarOp;
using ir::SymInt;

// Approximate cycles per lane of scalarized operations.
constexpr double kScatteredLaneCycles = 1.5;
constexpr double kDivisionLaneCycles = 6;
constexpr double kLibraryLaneCycles = 20;
// A slow path is reported if it costs this many cycles and this fraction of its kernel.
constexpr double kMinReportedCycles = 20'000;
constexpr double kMinReportedFraction = 0.25;
// Below this, the overhead of waking worker threads cancels the speedup.
constexpr double kMinParallelCycles = 200'000;

constexpr const char* kScalarReason = "works on one element at a time, without vectors";

// The cycles of one task of a kernel, by reason. Ordinary vector work has an empty reason.
class TaskCycleEstimator {
 public:
  explicit TaskCycleEstimator(const loop::Kernel& kernel) { add_block(kernel.body, 1); }

  std::map<std::string, double> get_cycles_by_reason() && {
    // Addresses and counters are scalar in every kernel; only scalar data makes one slow.
    const bool is_scalar = scalar_accesses_ > 0 && vector_accesses_ < scalar_accesses_ / 100 &&
                           vector_operations_ < scalar_accesses_ / 100;
    if (is_scalar) cycles_[kScalarReason] = std::exchange(cycles_[""], 0);
    return std::move(cycles_);
  }

 private:
  // Evaluates `value` for the first task and the first iteration of each loop.
  int64_t evaluate_index(const SymInt& value) const {
    return get_size_hint(substitute(value, [&](const ir::Atom& atom) -> std::optional<SymInt> {
      if (const auto it = variables_.find(atom.id); it != variables_.end()) return it->second;
      return atom.extent ? std::optional<SymInt>(0) : std::nullopt;
    }));
  }

  void define_variable(const SymInt& variable, int64_t value) {
    if (const ir::Atom* atom = variable.as_atom()) variables_[atom->id] = value;
  }

  void add_access(const loop::Address& address, int lanes, const char* reason, double frequency) {
    (lanes > 1 ? vector_accesses_ : scalar_accesses_) += frequency;
    if (address.is_contiguous || lanes == 1) {
      cycles_[""] += frequency / 2;
    } else {
      cycles_[reason] += frequency * lanes * kScatteredLaneCycles;
    }
  }

  void add_compute(ScalarOp op, loop::Type type, double frequency) {
    const bool is_float = type.dtype.is_float();
    if (type.lanes > 1) vector_operations_ += frequency;
    // The functions that have vector polynomials have been replaced by them.
    if (op >= ScalarOp::kExp || (op == ScalarOp::kRem && is_float)) {
      const std::string_view name = op == ScalarOp::kRem ? "fmod" : get_op_info(op).name;
      cycles_[fmt::format("calls the C library's {} for each element", name)] +=
          frequency * type.lanes * kLibraryLaneCycles;
    } else if ((op == ScalarOp::kDiv || op == ScalarOp::kRem) && !is_float) {
      cycles_["divides integers one at a time"] += frequency * type.lanes * kDivisionLaneCycles;
    } else {
      cycles_[""] += frequency * get_op_info(op).cost / 2;
    }
  }

  void add_block(const loop::StatementBlock& block, double frequency) {
    for (const loop::Instruction& instruction : block) {
      const loop::Value& result = instruction.result;
      const Overloaded visitor{
          [&](const loop::Compute& c) { add_compute(c.op, result.type, frequency); },
          [&](const loop::Load& load) {
            add_access(load.address, result.type.lanes, "reads scattered elements", frequency);
          },
          [&](const loop::Store& store) {
            add_access(store.address, store.value.type.lanes, "writes scattered elements",
                       frequency);
          },
          [&](const loop::IndexValue& value) { indices_[result.id] = value.index; },
          [&](const loop::Bind& bind) {
            const auto index = indices_.find(bind.value.id);
            if (index != indices_.end())
              define_variable(bind.variable, evaluate_index(index->second));
          },
          [&](const loop::For& loop) {
            define_variable(loop.variable, evaluate_index(loop.begin));
            const int64_t trip_count = std::max<int64_t>(evaluate_index(loop.end - loop.begin), 1);
            add_block(loop.body, frequency * static_cast<double>(trip_count));
          },
          [&](const loop::If& branch) {
            const double branch_count = branch.else_block.empty() ? frequency : frequency / 2;
            add_block(branch.then_block, branch_count);
            add_block(branch.else_block, branch_count);
          },
          [](const auto& /*free*/) {}};
      std::visit(visitor, instruction.operation);
    }
  }

  std::map<std::string, double> cycles_;
  std::map<uint64_t, int64_t> variables_;
  std::map<int, SymInt> indices_;
  double scalar_accesses_ = 0;
  double vector_accesses_ = 0;
  double vector_operations_ = 0;
};

class SlowPathFinder {
 public:
  SlowPathFinder(const ir::Program& program, int threads)
      : program_(program), threads_(threads), kernels_(map(program.kernels, [](const auto& k) {
          return TaskCycleEstimator(k).get_cycles_by_reason();
        })) {}

  std::vector<SlowPath> find_all() && {
    visit_routine(program_.main, 1);
    for (SlowPath& path : slow_paths_) path.time_fraction /= total_;
    std::ranges::stable_sort(slow_paths_, std::greater(), &SlowPath::time_fraction);
    return std::move(slow_paths_);
  }

 private:
  void visit_routine(const ir::Routine& routine, double frequency) {
    for (const ir::Action& action : routine.actions) {
      if (const auto* launch = std::get_if<ir::Launch>(&action)) {
        analyze_step(program_.steps[launch->step], frequency);
      } else if (const auto* run = std::get_if<ir::RunControl>(&action)) {
        const ir::ControlFlow& control = run->control;
        const int64_t trip_count =
            get_size_hint(control.max_trip_count.value_or(control.iteration.value_or(1)));
        // A huge trip count means that the condition terminates the loop.
        constexpr int64_t kMaxTripCount = 10'000;
        for (const ir::Routine& body : run->bodies) {
          visit_routine(body, frequency * static_cast<double>(
                                              std::clamp<int64_t>(trip_count, 1, kMaxTripCount)));
        }
      }
    }
  }

  void analyze_step(const ir::Step& step, double frequency) {
    const auto tasks = static_cast<double>(std::max<int64_t>(get_size_hint(step.task_count), 1));
    const double workers = std::min<double>(tasks, threads_);
    double counted = 0;
    for (const auto& [reason, cycles] : kernels_[step.kernel]) counted += cycles * tasks;
    const double work = std::max(counted, static_cast<double>(get_size_hint(step.cost)));
    total_ += frequency * work / workers;
    auto report_slow_path = [&](const std::string& reason, double cycles) {
      if (frequency * cycles < kMinReportedCycles || cycles < kMinReportedFraction * work) return;
      slow_paths_.push_back({join(step.source_nodes, ", "), step.argument_shapes, reason,
                             frequency * cycles / workers});
    };
    for (const auto& [reason, cycles] : kernels_[step.kernel]) {
      if (!reason.empty()) report_slow_path(reason, cycles * tasks);
    }
    if (step.task_count == 1 && work >= kMinParallelCycles) {
      report_slow_path("runs on one thread", work - work / threads_);
    }
  }

  const ir::Program& program_;
  int threads_;
  std::vector<std::map<std::string, double>> kernels_;
  std::vector<SlowPath> slow_paths_;
  double total_ = 0;
};

}  // namespace

std::vector<SlowPath> find_slow_paths(const ir::Program& program, int thread_count) {
  return SlowPathFinder(program, thread_count).find_all();
}

}  // namespace tensmith::analysis
