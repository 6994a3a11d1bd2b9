#include "ops/nn/recurrent.h"

#include "ops/control/control_flow.h"
#include "ops/core/data_checks.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/linalg/matmul.h"
#include "ops/quantization/quantization.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// Validates the operands of `layer` and unifies their symbolic extents.
RecurrentLayer validate_layer(RecurrentLayer layer, int64_t gates) {
  if (layer.input.rank() != 3 || !layer.input.dtype().is_float()) {
    throw_invalid_input("the input must be floating-point with 3 dimensions, got {}",
                        to_string(layer.input.type()));
  }
  if (layer.clip && !(*layer.clip > 0))
    throw_invalid_input("clip must be positive, got {}", *layer.clip);
  require_rank_at_least(layer.hidden_weights, 2, "the recurrent weights");
  const SymInt batch = layer.input.extent(1);
  const SymInt hidden = layer.hidden_weights.extent(1);
  auto require_shape = [&](Value& x, const Shape& shape, const char* name) {
    if (!x) return;
    const std::string message = fmt::format("{} must have the shape {}, got {}", name,
                                            to_string(shape), to_string(x.type()));
    if (x.shape().size() != shape.size()) throw InvalidInput(message);
    for (int axis = 0; axis < x.rank(); ++axis) {
      require_equal(x.graph(), x.extent(axis), shape[axis], message);
    }
    x = assume_shape(x, shape);
  };
  require_shape(layer.input_weights, {gates * hidden, layer.input.extent(2)}, "the input weights");
  require_shape(layer.hidden_weights, {gates * hidden, hidden}, "the recurrent weights");
  require_shape(layer.input_bias, {gates * hidden}, "the input bias");
  require_shape(layer.hidden_bias, {gates * hidden}, "the recurrent bias");
  require_shape(layer.lengths, {batch}, "the sequence lengths");
  require_shape(layer.peepholes, {3 * hidden}, "the peepholes");
  for (Value* state : {&layer.initial_hidden, &layer.initial_cell}) {
    if (!*state) *state = zeros(layer.input.graph(), {layer.input.dtype(), {batch, hidden}});
    require_shape(*state, {batch, hidden}, "an initial state");
  }
  if (layer.lengths) {
    require_in_range(
        layer.lengths, 0, layer.input.extent(0),
        fmt::format("each sequence length must be in [0, {}]", to_string(layer.input.extent(0))));
  }
  return layer;
}

Value add_optional(Value x, Value addend) { return addend && x ? x + addend : x ? x : addend; }

Value multiply_activations(const RecurrentLayer& layer, Value x, Value weights) {
  if (!layer.quantize_activations) return matmul(x, weights);
  const auto [values, scale, zero_point] = quantize_dynamically(x);
  return matmul(cast(subtract_zero_point(values, zero_point), x.dtype()) * scale, weights);
}

// The operands of a cell at one time step.
class TimeStep {
 public:
  TimeStep(const RecurrentLayer& layer, BodyBuilder& builder, Value projected)
      : layer_(layer), builder_(builder), projected_(projected) {}

  // The projected input of `count` gates.
  Value get_input_projection(int first, int count = 1) const {
    return slice_gates(projected_, first, count);
  }
  // `state` times the recurrent weights of `count` gates.
  Value project_state(Value state, int first, int count = 1) const {
    const Value weights = transpose(builder_.capture(layer_.hidden_weights), {1, 0});
    return multiply_activations(layer_, state, slice_gates(weights, first, count));
  }
  Value slice_gates(Value x, int first, int count = 1) const {
    const SymInt& hidden = layer_.hidden_weights.extent(1);
    return narrow(x, x.rank() - 1, hidden * first, hidden * count);
  }
  // The slice of `vector` for `gate`, or empty if `vector` is empty.
  Value capture_gate_slice(Value vector, int gate) const {
    return vector ? slice_gates(builder_.capture(vector), gate) : Value();
  }
  Value apply_activation(int index, Value x) const {
    if (layer_.clip) x = minimum(maximum(x, -*layer_.clip), *layer_.clip);
    return layer_.activations[index](x);
  }

 private:
  const RecurrentLayer& layer_;
  BodyBuilder& builder_;
  Value projected_;
};

using Cell = std::function<Values(const TimeStep&, const Values& states)>;

Values run_recurrence(const RecurrentLayer& layer, Value bias, const Values& initial,
                      const Cell& cell) {
  const SymInt steps = layer.input.extent(0);
  // As in ONNX Runtime, steps beyond the maximum length and finished rows are excluded from the
  // quantization ranges.
  const bool mask_padding = layer.quantize_activations && layer.lengths;
  Value input = layer.input;
  if (mask_padding) {
    const Value max_length = reduce(ScalarOp::kMax, cast(layer.lengths, ir::kInt64), {0});
    input = where(iota_along_axis(input.graph(), {steps, 1, 1}, 0) < max_length, input, 0);
  }
  const Value projected = add_optional(
      multiply_activations(layer, input, transpose(layer.input_weights, {1, 0})), bias);
  auto build_step = [&](BodyBuilder& builder, const SymInt& iteration, const Values& states) {
    const SymInt time = layer.backward ? steps - 1 - iteration : iteration;
    const TimeStep step(layer, builder, select_index(builder.capture(projected), 0, time));
    if (!layer.lengths) {
      const Values next = cell(step, states);
      return IterationResult{.carried = next, .stacked = {next[0]}};
    }
    const Value lengths = unsqueeze(cast(builder.capture(layer.lengths), ir::kInt64), {1});
    const Value step_index = create_sizes(builder.graph(), {time}, {});
    Values operands = states;
    if (mask_padding) operands[0] = where(step_index <= lengths, states[0], 0);
    Values next = cell(step, operands);
    const Value is_active = step_index < lengths;
    const Value output = where(is_active, next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_active, next[i], states[i]);
    return IterationResult{.carried = next, .stacked = {output}};
  };
  Values results = create_loop(layer.input.graph(), steps, {}, initial, build_step);
  const Value outputs = assume_shape(results.back(), concatenate(Shape{steps}, initial[0].shape()));
  results.pop_back();
  return concatenate(Values{layer.backward ? reverse(outputs, 0) : outputs}, results);
}

}  // namespace

Values rnn(const RecurrentLayer& layer) {
  const RecurrentLayer validated = validate_layer(layer, 1);
  return run_recurrence(validated, add_optional(validated.input_bias, validated.hidden_bias),
                        {validated.initial_hidden}, [](const TimeStep& step, const Values& states) {
                          return Values{step.apply_activation(
                              0, step.project_state(states[0], 0) + step.get_input_projection(0))};
                        });
}

Values gru(const RecurrentLayer& layer, bool linear_before_reset) {
  const RecurrentLayer validated = validate_layer(layer, 3);
  Value hoisted_bias = validated.hidden_bias;
  if (hoisted_bias && linear_before_reset) {
    // The reset gate also multiplies the candidate's recurrent bias.
    const SymInt& hidden = validated.hidden_weights.extent(1);
    hoisted_bias = pad_to_shape(narrow(hoisted_bias, 0, 0, 2 * hidden), {3 * hidden});
  }
  auto compute_cell = [&](const TimeStep& step, const Values& states) {
    const Value hidden = states[0];
    const Value projections = step.project_state(hidden, 0, linear_before_reset ? 3 : 2);
    const Value update =
        step.apply_activation(0, step.slice_gates(projections, 0) + step.get_input_projection(0));
    const Value reset =
        step.apply_activation(0, step.slice_gates(projections, 1) + step.get_input_projection(1));
    const Value recurrent_term =
        linear_before_reset
            ? reset * add_optional(step.slice_gates(projections, 2),
                                   step.capture_gate_slice(validated.hidden_bias, 2))
            : step.project_state(reset * hidden, 2);
    return Values{(1 - update) *
                      step.apply_activation(1, recurrent_term + step.get_input_projection(2)) +
                  update * hidden};
  };
  return run_recurrence(validated, add_optional(validated.input_bias, hoisted_bias),
                        {validated.initial_hidden}, compute_cell);
}

Values lstm(const RecurrentLayer& layer, bool couple_input_forget) {
  const RecurrentLayer validated = validate_layer(layer, 4);
  auto compute_cell = [&](const TimeStep& step, const Values& states) {
    const Value preactivations =
        step.project_state(states[0], 0, 4) + step.get_input_projection(0, 4);
    auto compute_gate = [&](int index, Value cell_state) {
      const Value peephole = step.capture_gate_slice(validated.peepholes, index);
      return step.apply_activation(0, add_optional(step.slice_gates(preactivations, index),
                                                   peephole ? peephole * cell_state : Value()));
    };
    const Value input = compute_gate(0, states[1]);
    const Value forget = couple_input_forget ? 1 - input : compute_gate(2, states[1]);
    const Value cell_state =
        forget * states[1] + input * step.apply_activation(1, step.slice_gates(preactivations, 3));
    return Values{compute_gate(1, cell_state) * validated.activations[2](cell_state), cell_state};
  };
  return run_recurrence(validated, add_optional(validated.input_bias, validated.hidden_bias),
                        {validated.initial_hidden, validated.initial_cell}, compute_cell);
}

}  // namespace tensmith::ops
