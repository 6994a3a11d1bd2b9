// ONNX's RNN, GRU and LSTM, and ONNX Runtime's quantized LSTM.
#include "frontends/onnx/converters/delegation.h"
#include "ops/core/indexing.h"
#include "ops/nn/activations.h"
#include "ops/nn/recurrent.h"
#include "ops/quantization/quantization.h"

namespace tensmith::onnx {
namespace {

using Names = std::vector<std::string>;

// Activations consume the values of activation_alpha or activation_beta in order.
class ActivationParameters {
 public:
  ActivationParameters(Context node, std::string_view name) {
    if (node.has_attribute(name)) values_ = node.get_attribute<std::vector<float>>(name);
  }
  double pop_value(float default_value) {
    return next_index_ < values_.size() ? values_[next_index_++] : default_value;
  }

 private:
  std::vector<float> values_;
  size_t next_index_ = 0;
};

Activation create_activation(std::string name, ActivationParameters& alphas,
                             ActivationParameters& betas) {
  const std::string original_name = name;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "relu") return relu;
  if (name == "sigmoid") return sigmoid;
  if (name == "softplus") return softplus;
  if (name == "softsign") return softsign;
  if (name == "tanh") return [](Value x) { return tanh(x); };
  if (name == "elu") return [a = alphas.pop_value(1)](Value x) { return elu(x, a); };
  if (name == "leakyrelu")
    return [a = alphas.pop_value(0.01F)](Value x) { return leaky_relu(x, a); };
  if (name == "thresholdedrelu") {
    return [a = alphas.pop_value(1)](Value x) { return where(x > a, x, 0); };
  }
  if (name == "affine") {
    return [a = alphas.pop_value(1), b = betas.pop_value(0)](Value x) { return x * a + b; };
  }
  if (name == "scaledtanh") {
    return [a = alphas.pop_value(1), b = betas.pop_value(1)](Value x) { return tanh(x * b) * a; };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.pop_value(0.2F), b = betas.pop_value(0.5)](Value x) {
      return hard_sigmoid(x, a, b);
    };
  }
  throw_invalid_input("activations contains the unknown function {:?}", original_name);
}

// The activations of all directions, concatenated.
std::vector<Activation> get_activations(Context node, const Names& defaults,
                                        size_t direction_count) {
  const Names names = node.has_attribute("activations") ? node.get_attribute<Names>("activations")
                      : direction_count == 2            ? concatenate(defaults, defaults)
                                                        : defaults;
  if (names.size() < defaults.size() * direction_count) {
    throw_invalid_input("activations must have at least {} elements, got {}",
                        defaults.size() * direction_count, names.size());
  }
  ActivationParameters alphas(node, "activation_alpha");
  ActivationParameters betas(node, "activation_beta");
  return map(names,
             [&](const std::string& name) { return create_activation(name, alphas, betas); });
}

std::vector<bool> get_reverse_flags(Context node) {
  const std::string direction = node.get_string("direction", "forward");
  if (direction == "bidirectional") return {false, true};
  if (direction != "forward" && direction != "reverse") {
    throw_invalid_input("direction must be forward, reverse or bidirectional, got {:?}", direction);
  }
  return {direction == "reverse"};
}

// Runs each direction through `cell`, and puts the results in the node's layout.
Values convert_recurrence(Context node, const Names& default_activations,
                          const std::function<Values(const RecurrentLayer&)>& cell) {
  const bool batch_first = node.get_bool("layout", false);
  const std::vector<bool> backward = get_reverse_flags(node);
  const size_t activations_per_direction = default_activations.size();
  const auto activations = get_activations(node, default_activations, backward.size());
  require_rank_at_least(node.get_input(0), 3, "the input");
  if (node.has_attribute("hidden_size")) {
    require_rank_at_least(node.get_input(2), 3, "the recurrent weights");
    require_equal(node.graph(), node.get_input(2).extent(2), node.get_int("hidden_size", 0),
                  "hidden_size does not match the weights " + to_string(node.get_input(2).type()));
  }

  std::vector<Values> results;
  for (size_t direction = 0; direction < backward.size(); ++direction) {
    auto get_direction_slice = [&](size_t input_index, int axis = 0) {
      constexpr size_t kFirstOptionalInput = 3;
      const Value stacked = input_index < kFirstOptionalInput
                                ? node.get_input(input_index)
                                : node.get_optional_input(input_index);
      if (!stacked) return stacked;
      require_rank_at_least(stacked, 2, fmt::format("input {}", input_index));
      require_equal(node.graph(), stacked.extent(axis), std::ssize(backward),
                    fmt::format("input {} is {}, but there are {} directions", input_index,
                                to_string(stacked.type()), backward.size()));
      return select_index(stacked, axis, static_cast<int64_t>(direction));
    };
    RecurrentLayer layer{
        .input = batch_first ? move_axis(node.get_input(0), 0, 1) : node.get_input(0),
        .input_weights = get_direction_slice(1),
        .hidden_weights = get_direction_slice(2),
        .lengths = node.get_optional_input(4),
        .initial_hidden = get_direction_slice(5, batch_first ? 1 : 0),
        .initial_cell = get_direction_slice(6, batch_first ? 1 : 0),
        .peepholes = get_direction_slice(7),
        .backward = backward[direction],
        .activations = subrange(activations, direction * activations_per_direction,
                                (direction + 1) * activations_per_direction)};
    if (const Value biases = get_direction_slice(3)) {
      const Values halves = split(biases, 0, Shape(2, floor_div(biases.extent(0), 2)));
      layer.input_bias = halves[0];
      layer.hidden_bias = halves[1];
    }
    if (node.has_attribute("clip")) layer.clip = node.get_float("clip", 0);
    results.push_back(cell(layer));
  }
  return map(iota_vector(0, results[0].size()), [&](int output) {
    // The direction axis is stored next to the hidden axis, since the next layer usually merges
    // them.
    const int axis = results[0][output].rank() - 1;
    const Value concatenated = concat(
        map(results, [&](const Values& stacked) { return unsqueeze(stacked[output], {axis}); }),
        axis);
    if (!batch_first) return move_axis(concatenated, axis, axis - 1);
    return output == 0 ? move_axis(concatenated, 0, 1) : concatenated;
  });
}

Values convert_lstm(Context node, bool quantize_activations) {
  return convert_recurrence(node, {"Sigmoid", "Tanh", "Tanh"}, [&](RecurrentLayer layer) {
    layer.quantize_activations = quantize_activations;
    // Rows share each step's quantization range, so they must all start in the same step.
    const bool should_align_starts = quantize_activations && layer.backward && layer.lengths;
    if (should_align_starts) {
      layer.input = reverse_sequences(layer.input, layer.lengths, 1, 0);
      layer.backward = false;
    }
    Values results = lstm(layer, node.get_bool("input_forget", false));
    if (should_align_starts) results[0] = reverse_sequences(results[0], layer.lengths, 1, 0);
    return results;
  });
}

// Its weights are stored transposed, with a scale and a zero point for each direction or column.
Values convert_dynamic_quantize_lstm(Context node) {
  Values inputs = get_optional_inputs(node, 8);
  for (const size_t index : {1, 2}) {
    const Value weights = node.get_input(index);
    require_rank(weights, 3, "a weight tensor");
    auto get_parameter = [&](size_t parameter_index) {
      const Value parameter = reshape(node.get_input(parameter_index), {weights.extent(0), 1, -1});
      return broadcast_to(parameter, weights.shape());
    };
    const Value values = subtract_zero_point(weights, get_parameter(2 * index + 7));
    inputs[index] = transpose(cast(values, ir::kFloat32) * get_parameter(2 * index + 6), {0, 2, 1});
  }
  return convert_lstm(node.replace_inputs(inputs), true);
}

}  // namespace

void add_recurrent_converters(ConverterTable& table) {
  table["GRU"] = [](Context n) {
    return convert_recurrence(n, {"Sigmoid", "Tanh"}, [&](const RecurrentLayer& layer) {
      return gru(layer, n.get_bool("linear_before_reset", false));
    });
  };
  table["LSTM"] = [](Context n) { return convert_lstm(n, false); };
  table["com.microsoft.DynamicQuantizeLSTM"] = convert_dynamic_quantize_lstm;
  table["RNN"] = [](Context n) { return convert_recurrence(n, {"Tanh"}, rnn); };
}

}  // namespace tensmith::onnx
