#include "frontends/kernel_dsl/schedule.h"

#include "passes/common/simplify.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::kernel {
namespace {

using ir::NestLoop;
using ir::Value;
using Kind = NestLoop::Kind;
using Role = NestLoop::Role;

Expr find_unique_outermost_reduction(const Expr& element) {
  Exprs reductions;
  traverse_expressions({element}, [&](const Expr& x) {
    if (x->as<ReduceExpr>() != nullptr) reductions.push_back(x);
    return x->as<ReduceExpr>() == nullptr;
  });
  return reductions.size() == 1 ? reductions[0] : nullptr;
}

// The indices of a read; nullopt if any is data-dependent.
std::optional<Index> get_static_indices(const Expr& access) {
  Index indices;
  for (const Expr& index : access->operands) {
    if (index->as<IndexExpr>() == nullptr) return std::nullopt;
    indices.push_back(index->as<IndexExpr>()->value);
  }
  return indices;
}

class NestBuilder {
 public:
  NestBuilder(ir::Graph& graph, const Tensor& tensor, const Schedule& schedule,
              const TensorValues& get_tensor_value)
      : graph_(graph),
        tensor_(tensor),
        stage_(*tensor.get_stage()),
        schedule_(schedule),
        get_tensor_value_(get_tensor_value),
        loops_(schedule.order.get_execution_order()),
        spatial_variables_(get_variables(stage_.axes)),
        all_variables_(schedule.reduction
                           ? concatenate(spatial_variables_,
                                         get_variables(schedule.reduction->as<ReduceExpr>()->axes))
                           : spatial_variables_) {
    nest_.order = schedule.order;
    nest_.device = schedule.device;
    nest_.has_explicit_schedule = schedule.device != Schedule::DeviceKind::kAny;
    if (schedule.reduction) nest_.reduction = schedule.reduction->as<ReduceExpr>()->op;
    nest_.caches =
        map(schedule.caches, [&](const auto& cache) { return infer_cache_bounds(cache); });
  }

  Value run(Value fallback) && {
    build_body();
    // Shape arithmetic turns small tables of indices into constants, which need memory.
    nest_.body = nest_.body.rewrite([&](ir::Graph& into, ir::NodeId id, const ir::Values&) {
      const ir::Node& node = nest_.body[id];
      if (!node.is<ir::Constant>() || get_element_count(node.shape()) == 1) return Value();
      return add_operand(into, graph_.add(node.primitive, {}, node.type), false);
    });
    nest_.body = passes::apply_with_sensitivity(passes::simplify_graph(nest_.body),
                                                passes::fuse_multiply_adds);
    if (fallback) operands_.push_back(fallback);
    return graph_.add(ir::Nest{std::make_shared<const ir::LoopNest>(std::move(nest_))}, operands_,
                      tensor_.type);
  }

 private:
  void build_body() {
    ir::Graph& body = nest_.body;
    body.set_source_node(graph_.source_node());
    const DType dtype = schedule_.reduction ? schedule_.reduction->dtype : tensor_.type.dtype;
    const Value carried = body.add_input("carried", {dtype, tensor_.type.shape});
    std::map<TensorPtr, Value> cached;
    for (const Schedule::Cache& cache : schedule_.caches)
      cached[cache.tensor] = body.add_input(cache.tensor->name, cache.tensor->type);

    const LoweringContext uncached_context{
        .graph = body,
        .get_tensor_value = [&](const TensorPtr& source) { return capture_tensor(source); },
        .assert_graph = graph_,
        .match_contractions = false};
    LoweringContext context = uncached_context;
    context.get_tensor_value = [&](const TensorPtr& source) {
      return cached.contains(source) ? cached[source] : capture_tensor(source);
    };
    context.carried = {
        create_indexed_view(carried, spatial_variables_, merge_variables(spatial_variables_)),
        merge_variables(spatial_variables_)};
    if (schedule_.reduction) context.carried_expressions = {schedule_.reduction};
    if (stage_.recurrence)
      context.carried_expressions = find_reads(stage_, *stage_.recurrence->previous);

    ExpressionLowering lowering(context);
    const Value result = lowering.lower_over_variables(stage_.element, spatial_variables_);
    body.add_output("result", result);
    if (schedule_.reduction) {
      body.add_output("terms", broadcast_to_variables(lowering.carried_terms(), all_variables_));
    } else {
      body.add_output("initial", stage_.recurrence
                                     ? lowering.lower_over_variables(stage_.recurrence->initial,
                                                                     spatial_variables_)
                                     : result);
    }
    for (const Schedule::Cache& cache : schedule_.caches) {
      const Stage* stage = cache.tensor->get_stage();
      body.add_output(cache.tensor->name,
                      is_computed_in_cache(*cache.tensor)
                          ? ExpressionLowering(uncached_context)
                                .lower_over_variables(stage->element, get_variables(stage->axes))
                          : capture_tensor(cache.tensor));
    }
  }

  bool is_computed_in_cache(const Tensor& source) const {
    return source.get_stage() != nullptr && !source.get_stage()->recurrence &&
           !source.schedules.contains(schedule_.device);
  }

  Value capture_tensor(const TensorPtr& source) {
    Value& input = captured_[source];
    if (!input)
      input = add_operand(nest_.body, get_tensor_value_(source), is_tensor_read_once(*source));
    return input;
  }

  Value add_operand(ir::Graph& body, Value outer, bool is_read_once) {
    operands_.push_back(outer);
    nest_.is_read_once.push_back(is_read_once);
    return body.add_input("", outer.type());
  }

  bool is_tensor_read_once(const Tensor& source) const {
    const Exprs reads = find_reads(stage_, source);
    const auto first = reads.empty() ? std::nullopt : get_static_indices(reads[0]);
    return schedule_.caches.empty() && first &&
           remove_variables(merge_variables(all_variables_), *first).empty() &&
           std::ranges::all_of(reads,
                               [&](const Expr& x) { return get_static_indices(x) == first; });
  }

  int get_cache_depth(const Schedule::Cache& cache) const {
    const auto tasks = std::ranges::count(loops_, Kind::kParallel, &NestLoop::kind);
    if (!cache.loop) return static_cast<int>(tasks);
    const auto loop = std::ranges::find(loops_, *cache.loop, &NestLoop::name);
    if (loop->is_vector_or_thread()) {
      throw_invalid_input(
          "{} cannot be cached at loop {:?}: it is vectorised or bound to threads, so its "
          "iterations share one cache; use an enclosing loop",
          cache.tensor->name, loop->name);
    }
    return static_cast<int>(std::max(tasks, loop - loops_.begin() + 1));
  }

  // Per axis, the smallest range that covers all reads if its length is invariant in the enclosing
  // loops, and otherwise the full axis.
  ir::NestCache infer_cache_bounds(const Schedule::Cache& cache) const {
    const Shape& shape = cache.tensor->type.shape;
    ir::NestCache bounds{cache.tensor->name, get_cache_depth(cache), Index(shape.size()), shape};
    const auto outer_loops = subrange(loops_, 0, bounds.depth);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto range = compute_read_range(*cache.tensor, axis, subrange(loops_, bounds.depth));
      if (!range) continue;
      const SymInt length = max(range->max_value - range->min_value + 1, 0);
      auto affects_length = [&](const NestLoop& loop) { return depends_on(length, loop.variable); };
      const bool is_unprofitable = is_provably_less(shape[axis], length) ||
                                   (shape[axis].is_constant() && !length.is_constant());
      if (is_unprofitable || std::ranges::any_of(outer_loops, affects_length)) continue;
      bounds.start[axis] = range->min_value;
      bounds.extents[axis] = length;
    }
    return bounds;
  }

  std::optional<Range> compute_read_range(const Tensor& source, size_t axis,
                                          const std::vector<NestLoop>& inner) const {
    std::optional<Range> combined;
    for (const Expr& access : find_reads(stage_, source)) {
      const Expr& index = access->operands[axis];
      if (index->as<IndexExpr>() == nullptr) return std::nullopt;
      const Index unscheduled = remove_variables(index->variables, all_variables_);
      const auto range = compute_range(
          substitute(index->as<IndexExpr>()->value, all_variables_, schedule_.order.axis_indices()),
          concatenate(map(inner, std::mem_fn(&NestLoop::variable)), unscheduled),
          concatenate(map(inner, std::mem_fn(&NestLoop::extent)), get_variable_shape(unscheduled)));
      if (!range) return std::nullopt;
      combined = combined ? Range{min(combined->min_value, range->min_value),
                                  max(combined->max_value, range->max_value)}
                          : range;
    }
    return combined;
  }

  ir::Graph& graph_;
  const Tensor& tensor_;
  const Stage& stage_;
  const Schedule& schedule_;
  const TensorValues& get_tensor_value_;
  const std::vector<NestLoop> loops_;
  const Index spatial_variables_;  // The variables of the stage's axes.
  const Index all_variables_;      // Spatial variables, then reduction variables.
  ir::LoopNest nest_;
  ir::Values operands_;
  std::map<TensorPtr, Value> captured_;
};

}  // namespace

Schedule::Schedule(const Tensor& tensor, DeviceKind for_device)
    : device(for_device), readable(tensor.sources) {
  const Stage* stage = tensor.get_stage();
  if (stage == nullptr)
    throw_invalid_input("{} cannot be scheduled: it is an argument or a constant, and has no loops",
                        tensor.name);
  const auto& recurrence = stage->recurrence;
  if (recurrence && !is_elementwise_scan(*stage)) {
    throw_invalid_input(
        "{} cannot be scheduled: its step function reads the previous value at other indices, so "
        "each step is a separate kernel launch",
        tensor.name);
  }
  for (int i = 0; i < std::ssize(stage->axes); ++i) {
    const bool scans = recurrence && i == recurrence->axis;
    order.add_axis(stage->axes[i].name, stage->axes[i].extent,
                   scans ? Role::kScan : Role::kSpatial);
  }
  if (!recurrence) reduction = find_unique_outermost_reduction(stage->element);
  if (!reduction) return;
  for (const Axis& axis : reduction->as<ReduceExpr>()->axes)
    order.add_axis(axis.name, axis.extent, Role::kReduction);
}

std::pair<std::string, std::string> Schedule::split(const std::string& loop, int64_t factor) {
  const auto user = std::ranges::find(caches, loop, &Cache::loop);
  if (user != caches.end())
    throw_invalid_input("loop {:?} cannot be split: {} is cached at it", loop, user->tensor->name);
  return order.split(loop, factor);
}

void Schedule::parallel(const std::string& loop) {
  if (device == DeviceKind::kGpu)
    throw_invalid_input("parallel is for CPUs; on a GPU, bind loop {:?} to \"block\" or \"thread\"",
                        loop);
  order.set_kind(loop, Kind::kParallel);
}

void Schedule::bind(const std::string& loop, const std::string& thread_axis) {
  if (device != DeviceKind::kGpu)
    throw_invalid_input(
        "loop {:?} cannot be bound in a schedule for the CPU; use schedule(\"gpu\")", loop);
  if (thread_axis != "block" && thread_axis != "thread")
    throw_invalid_input("bind() expects \"block\" or \"thread\", got {:?}", thread_axis);
  order.set_kind(loop, thread_axis == "block" ? Kind::kParallel : Kind::kThreads);
}

void Schedule::cache(const TensorPtr& tensor, const std::optional<std::string>& loop) {
  if (!contains(readable, tensor))
    throw_invalid_input("{} cannot be cached: the scheduled stage does not read it", tensor->name);
  if (std::ranges::count(caches, tensor, &Cache::tensor) > 0)
    throw_invalid_input("{} is cached already", tensor->name);
  caches.push_back({tensor, loop ? std::optional(order.find_loop(*loop).name) : std::nullopt});
}

std::shared_ptr<Schedule> get_or_create_schedule(Tensor& tensor, Schedule::DeviceKind device) {
  if (!tensor.schedules.contains(device))
    tensor.schedules.emplace(device, std::make_shared<Schedule>(tensor, device));
  return tensor.schedules.at(device);
}

Value add_nest(ir::Graph& graph, const Tensor& tensor, const Schedule& schedule,
               const TensorValues& get_tensor_value, Value fallback) {
  return NestBuilder(graph, tensor, schedule, get_tensor_value).run(fallback);
}

bool is_elementwise_scan(const Stage& scan) {
  Index non_scan_variables = get_variables(scan.axes);
  non_scan_variables.erase(non_scan_variables.begin() + scan.recurrence->axis);
  return std::ranges::all_of(find_reads(scan, *scan.recurrence->previous), [&](const Expr& access) {
    return get_static_indices(access) == non_scan_variables;
  });
}

}  // namespace tensmith::kernel
