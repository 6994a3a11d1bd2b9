#include "ops/nn/conv_transpose.h"

#include <map>

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/scatter.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// Polyphase decomposition: before cropping, an output index is step * stride + phase. Only some
// taps contribute to a given phase, and over the steps they form a convolution of stride 1.
// Consecutive phases that read the same input elements form a run, and share one convolution.
struct PhaseRun {
  int64_t phases;
  int64_t taps = 0;       // For each phase.
  int64_t first_tap = 0;  // Of the first phase; each later phase starts one tap on.
  int64_t delay = 0;      // The output offset of the first tap, in steps.
};

struct AxisPlan {
  std::vector<PhaseRun> runs;
  int64_t tap_spacing;   // Between the taps of one phase, in the window.
  int64_t step_spacing;  // Between their output offsets, in steps.
  SymInt first_step;
  SymInt steps;
  int64_t max_delay;  // The maximum output offset of any tap, in steps.
};

AxisPlan plan_axis(const Window& window, int axis, const SymInt& extent, bool merge_phases) {
  const int64_t stride = window.strides[axis];
  const int64_t dilation = window.dilations[axis];
  const int64_t taps = window.extents[axis];
  const SymInt& crop = window.pads_before[axis];
  AxisPlan plan{.tap_spacing = stride / std::gcd(stride, dilation),
                .step_spacing = dilation / std::gcd(stride, dilation),
                .first_step = floor_div(crop, stride)};
  plan.steps = ceil_div(crop + extent, stride) - plan.first_step;
  plan.max_delay = floor_div(window.get_dilated_extent(axis) - 1, stride).value();

  std::map<int64_t, PhaseRun> by_phase;
  for (int64_t tap = 0; tap < std::min(taps, plan.tap_spacing); ++tap) {
    const int64_t offset = (SymInt(tap) * dilation).value();
    by_phase[offset % stride] = {1, (taps - tap - 1) / plan.tap_spacing + 1, tap, offset / stride};
  }
  int64_t covered = 0;
  for (const auto& [phase, next] : by_phase) {
    if (phase > covered) plan.runs.push_back({phase - covered});
    covered = phase + 1;
    if (merge_phases && !plan.runs.empty()) {
      PhaseRun& run = plan.runs.back();
      if (run.taps == next.taps && run.delay == next.delay &&
          run.first_tap + run.phases == next.first_tap) {
        ++run.phases;
        continue;
      }
    }
    plan.runs.push_back(next);
  }
  if (covered < stride) plan.runs.push_back({stride - covered});
  return plan;
}

class TransposedConvolution {
 public:
  TransposedConvolution(Value x, Value weights, Value bias, const Window& window, int64_t groups,
                        const Shape& extents)
      : weights_(weights),
        window_(window),
        groups_(groups),
        extents_(extents),
        rank_(x.rank() - 2),
        channels_(weights.extent(1) * groups),
        bias_(bias ? broadcast_to(bias, {channels_}) : bias) {
    // A depthwise convolution is vectorized only if each input channel has one output channel.
    constexpr int64_t kMaxUnmergedPhases = 16;
    const Shape strides(window.strides.begin(), window.strides.end());
    const bool merge_phases = groups == 1 || weights.extent(0) != groups ||
                              get_element_count(strides).value() > kMaxUnmergedPhases;
    Shape before(2);
    Shape after(2);
    for (int axis = 0; axis < rank_; ++axis) {
      const AxisPlan& plan =
          plans_.emplace_back(plan_axis(window, axis, extents[axis], merge_phases));
      before.push_back(plan.max_delay - plan.first_step);
      after.push_back(plan.first_step + plan.steps - x.extent(axis + 2));
    }
    x_ = pad(x, before, after, create_scalar_like(x, 0));
  }

  Value build() const {
    Shape uncropped = {x_.extent(0)};
    for (int axis = 0; axis < rank_; ++axis) {
      uncropped.push_back(plans_[axis].steps * window_.strides[axis]);
    }
    Value result = reshape(build_phases({}), concatenate(uncropped, Shape{channels_}));
    for (int axis = 0; axis < rank_; ++axis) {
      const SymInt start = floor_mod(window_.pads_before[axis], window_.strides[axis]);
      result = narrow(result, axis + 1, start, extents_[axis]);
    }
    return move_axis(result, rank_ + 1, 1);
  }

 private:
  // [n, step, phase, step, phase..., channel], with `runs` chosen for the leading axes.
  Value build_phases(const std::vector<PhaseRun>& runs) const {
    const int axis = static_cast<int>(runs.size());
    if (axis < rank_) {
      auto build_run = [&](const PhaseRun& run) {
        return build_phases(concatenate(runs, std::vector{run}));
      };
      return concat(map(plans_[axis].runs, build_run), 2 * axis + 2);
    }
    Shape shape = {x_.extent(0)};
    for (int i = 0; i < rank_; ++i)
      shape = concatenate(shape, Shape{plans_[i].steps, runs[i].phases});
    shape.push_back(channels_);
    if (std::ranges::count(runs, 0, &PhaseRun::taps) > 0) {
      return broadcast_to(bias_ ? bias_ : create_scalar_like(x_, 0), shape);
    }
    Axes order = {0};
    for (int i = 0; i < rank_; ++i) order = concatenate(order, Axes{rank_ + 3 + i, 2 + i});
    const Value convolved =
        reshape(transpose(convolve_phases(runs), concatenate(order, Axes{1, rank_ + 2})), shape);
    return bias_ ? convolved + bias_ : convolved;
  }

  // [n, group, phase..., channel of the group, step...]
  Value convolve_phases(const std::vector<PhaseRun>& runs) const {
    Window window = Window::create_pointwise(rank_);
    Value input = x_;
    Shape outputs = {groups_};
    for (int axis = 0; axis < rank_; ++axis) {
      const AxisPlan& plan = plans_[axis];
      window.extents[axis] = runs[axis].taps;
      window.dilations[axis] = plan.step_spacing;
      const int64_t span = (runs[axis].taps - 1) * plan.step_spacing;
      input = narrow(input, axis + 2, plan.max_delay - runs[axis].delay - span, plan.steps + span);
      outputs.push_back(runs[axis].phases);
    }
    outputs.push_back(weights_.extent(1));

    const SymInt inputs = floor_div(weights_.extent(0), groups_);
    const Shape filter =
        concatenate(Shape{inputs}, Shape(window.extents.begin(), window.extents.end()));
    const Value taps = view(weights_, concatenate(outputs, filter), [&](const Index& i) {
      Index source = {i[0] * inputs + i[rank_ + 2], i[rank_ + 1]};
      for (int axis = 0; axis < rank_; ++axis) {
        const SymInt reversed = runs[axis].taps - 1 - i[rank_ + 3 + axis];
        source.push_back(runs[axis].first_tap + i[1 + axis] + reversed * plans_[axis].tap_spacing);
      }
      return source;
    });
    const Value convolved =
        convolution(input, reshape(taps, concatenate(Shape{get_element_count(outputs)}, filter)),
                    {}, window, groups_);
    return reshape(convolved,
                   concatenate(Shape{x_.extent(0)}, outputs, subrange(convolved.shape(), 2)));
  }

  Value x_;  // Padded once for all the runs.
  Value weights_;
  const Window& window_;
  int64_t groups_;
  const Shape& extents_;
  int rank_;  // Spatial.
  SymInt channels_;
  Value bias_;
  std::vector<AxisPlan> plans_;
};

}  // namespace

Shape compute_transposed_extents(Value x, const Window& window) {
  window.validate_input(x);
  return map(iota_vector(0, x.rank() - 2), [&](int axis) {
    return (x.extent(axis + 2) - 1) * window.strides[axis] + window.get_dilated_extent(axis) -
           window.pads_before[axis] - window.pads_after[axis];
  });
}

Value conv_transpose(Value x, Value weights, Value bias, const Window& window, int64_t groups,
                     const Shape& extents) {
  window.validate_input(x);
  const std::string message = fmt::format(
      "invalid transposed convolution: input {}, output extents {}, weights {}, {} group(s)",
      to_string(x.type()), to_string(extents), to_string(weights.type()), groups);
  if (weights.dtype() != x.dtype() || groups < 1 || weights.rank() != x.rank() ||
      std::ssize(extents) != x.rank() - 2 ||
      subrange(weights.shape(), 2) != Shape(window.extents.begin(), window.extents.end())) {
    throw InvalidInput(message);
  }
  Graph& graph = x.graph();
  require_equal(
      graph, x.extent(1), weights.extent(0),
      fmt::format("{}: the input must have {} channels", message, to_string(weights.extent(0))));
  graph.add_shape_assert(floor_mod(weights.extent(0), groups), message);
  for (const SymInt& extent : extents) require_nonnegative(graph, extent - 1, message);
  return TransposedConvolution(x, weights, bias, window, groups, extents).build();
}

Value col2im(Value columns, const Window& window, const Shape& extents) {
  Graph& graph = columns.graph();
  const int rank = static_cast<int>(extents.size());
  const Value zero = create_scalar_like(columns, 0);
  const Value image = broadcast_to(zero, concatenate(Shape{1, 1}, extents));
  window.validate_input(image);
  const Shape taps(window.extents.begin(), window.extents.end());
  const Shape window_counts = window.compute_output_extents(image);
  const std::string message = fmt::format(
      "the col2im input {} must be [N, C * kernel elements, windows] for {} windows of shape {}",
      to_string(columns.type()), to_string(window_counts), to_string(taps));
  if (columns.rank() != 3) throw InvalidInput(message);
  require_equal(graph, columns.extent(2), get_element_count(window_counts), message);
  graph.add_shape_assert(floor_mod(columns.extent(1), get_element_count(taps)), message);
  const Shape leading_shape = {columns.extent(0),
                               floor_div(columns.extent(1), get_element_count(taps))};

  // Without dilation, only every stride-th tap contributes to a given element.
  auto get_tap_spacing = [&](int axis) {
    return window.dilations[axis] == 1 ? window.strides[axis] : 1;
  };
  const Shape shape = concatenate(leading_shape, extents, map(iota_vector(0, rank), [&](int axis) {
                                    return ceil_div(taps[axis], get_tap_spacing(axis));
                                  }));
  const auto source = ir::IndexMap::from_function(shape, [&](const Index& i) {
    Index tap;
    Index window_index;
    for (int axis = 0; axis < rank; ++axis) {
      const SymInt index = i[axis + 2] + window.pads_before[axis];
      tap.push_back(floor_mod(index, get_tap_spacing(axis)) +
                    i[rank + axis + 2] * get_tap_spacing(axis));
      const SymInt start = index - tap.back() * window.dilations[axis];
      // A start that is not a multiple of the stride maps to an out-of-range tap, which reads 0.
      window_index.push_back(floor_div(start, window.strides[axis]));
      tap.back() += floor_mod(start, window.strides[axis]) * taps[axis];
    }
    return concatenate(subrange(i, 0, 2), tap, window_index);
  });
  const Value terms = graph.add(
      ir::View{source}, {reshape(columns, concatenate(leading_shape, taps, window_counts)), zero},
      {columns.dtype(), shape});
  const Axes tap_axes = iota_vector(rank + 2, terms.rank());
  return squeeze(sum(terms, tap_axes), tap_axes);
}

Value max_unpool(Value x, Value indices, const Shape& shape) {
  const Shape count = {get_element_count(x.shape())};
  const Value zeros = broadcast_to(create_scalar_like(x, 0), {get_element_count(shape)});
  return reshape(
      put_along_axis(zeros, reshape(indices, count), reshape(x, count), 0, ScalarOp::kCopy), shape);
}

void set_transposed_same_padding(Window& window, size_t axis, const SymInt& extent,
                                 const SymInt& cropped_extent, bool is_same_upper) {
  const SymInt total =
      max(extent + window.pads_before[axis] + window.pads_after[axis] - cropped_extent, 0);
  window.pads_before[axis] = is_same_upper ? floor_div(total, 2) : ceil_div(total, 2);
}

}  // namespace tensmith::ops
