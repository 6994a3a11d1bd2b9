// ATen's matmuls, distances and recurrent layers.
#include <cmath>

#include "frontends/aten/converter.h"
#include "ops/control/selection.h"
#include "ops/core/reductions.h"
#include "ops/linalg/matmul.h"
#include "ops/nn/activations.h"
#include "ops/nn/recurrent.h"

namespace tensmith::aten {
namespace {

Value convert_linear(Context node) {
  const Value weights = node.get_operand("weight");
  const Value product =
      matmul(node.get_operand(), weights.rank() == 2 ? transpose(weights, {1, 0}) : weights);
  return node.has_argument("bias") ? product + node.get_operand("bias") : product;
}

// beta * self + alpha * `product`. As in BLAS, a term with a factor of 0 is skipped, even if NaN.
Value add_scaled_product(Context node, Value product) {
  auto apply_scale = [&](Value x, NodeContext::Name name) {
    if (node.get_float(name) == 0) return zeros(node.graph(), x.type());
    return node.get_float(name) == 1 ? x : x * node.get_operand(name);
  };
  product = apply_scale(product, "alpha");
  return node.get_float("beta") == 0 ? product : product + apply_scale(node.get_operand(), "beta");
}

// The p-norm along the last axis of the differences.
Value compute_distances(Context node, Value a, Value b) {
  const Value differences = abs(a - b);
  const Axes last = {differences.rank() - 1};
  const double order = node.get_float("p");
  if (order == 0) return squeeze(sum(where(differences > 0, 1, differences), last), last);
  if (std::isinf(order)) {  // PyTorch's kernel skips NaN.
    return squeeze(
        maximum(reduce(ScalarOp::kMax, where(is_nan(differences), 0, differences), last), 0), last);
  }
  return squeeze(power(sum(power(differences, create_scalar_like(a, order)), last),
                       create_scalar_like(a, 1 / order)),
                 last);
}

// Between each row and every later one.
Value convert_pdist(Context node) {
  const Value x = node.get_operand();
  const SymInt rows = x.extent(0);
  const Value is_later =
      iota(node.graph(), {rows, rows}, [](const Index& i) { return i[1] - i[0]; }) > 0;
  return compress(ravel(compute_distances(node, unsqueeze(x, {1}), x)), ravel(is_later), 0);
}

// PyTorch's LSTM, GRU and RNN. Each layer has one or two directions, with separate weights.
struct RecurrentKind {
  Axes gate_order;  // For each gate of RecurrentLayer, its index in PyTorch's weights.
  std::vector<Activation> activations;
  std::function<Values(const RecurrentLayer&)> build_layer;
};

Values convert_recurrent(Context node, const RecurrentKind& kind) {
  if (node.get_bool("train") && node.get_float("dropout") != 0) {
    throw_unsupported("dropout between layers is not supported; call eval() on the model");
  }
  const Values states = map(node.get_tensors("hx"), promote_to_compute_type);
  const Values parameters = map(node.get_tensors("params"), promote_to_compute_type);
  const int directions = node.get_bool("bidirectional") ? 2 : 1;
  const int count = static_cast<int>(node.get_int("num_layers")) * directions;
  const int per_direction = node.get_bool("has_biases") ? 4 : 2;
  if (std::ssize(parameters) != int64_t{count} * per_direction) {
    throw_unsupported("an LSTM with projections is not supported");
  }
  auto get_reordered_parameter = [&](int direction, int index) {
    if (index >= per_direction) return Value();
    const Value gates = parameters[direction * per_direction + index];
    const SymInt width = floor_div(gates.extent(0), std::ssize(kind.gate_order));
    return concat(
        map(kind.gate_order, [&](int gate) { return narrow(gates, 0, gate * width, width); }), 0);
  };
  auto get_initial_state = [&](size_t index, int direction) {
    return index < states.size() ? select_index(states[index], 0, direction) : Value();
  };
  auto apply_batch_first = [&](Value x) {
    return node.get_bool("batch_first") ? transpose(x, {1, 0, 2}) : x;
  };

  Value x = apply_batch_first(node.get_operand());
  std::vector<Values> last_states(states.size());
  Values direction_outputs;
  for (int direction = 0; direction < count; ++direction) {
    const Values results =
        kind.build_layer({.input = x,
                          .input_weights = get_reordered_parameter(direction, 0),
                          .hidden_weights = get_reordered_parameter(direction, 1),
                          .input_bias = get_reordered_parameter(direction, 2),
                          .hidden_bias = get_reordered_parameter(direction, 3),
                          .initial_hidden = get_initial_state(0, direction),
                          .initial_cell = get_initial_state(1, direction),
                          .backward = direction % directions == 1,
                          .activations = kind.activations});
    for (size_t i = 0; i < states.size(); ++i)
      last_states[i].push_back(unsqueeze(results[i + 1], {0}));
    direction_outputs.push_back(results[0]);
    if (std::ssize(direction_outputs) == directions)
      x = concat(std::exchange(direction_outputs, {}), 2);
  }
  return concatenate(Values{apply_batch_first(x)}, map(last_states, [](const Values& layer_states) {
                       return concat(layer_states, 0);
                     }));
}

void add_recurrent_converter(ConverterTable& table, std::string_view name,
                             const RecurrentKind& kind) {
  table.add_converter(name, [kind](Context n) { return convert_recurrent(n, kind); });
}

}  // namespace

void add_nn_converters(ConverterTable& table) {
  table.add_converter("_cdist_forward", [](Context n) {
    const Value a = n.get_operand("x1");
    const Value b = n.get_operand("x2");
    return compute_distances(n, unsqueeze(a, {a.rank() - 1}), unsqueeze(b, {b.rank() - 2}));
  });
  table.add_converter("_pdist_forward", convert_pdist);
  table.add_converter("addmm", [](Context n) {
    return add_scaled_product(n, matmul(n.get_operand("mat1"), n.get_operand("mat2")));
  });
  table.add_converter("addbmm", [](Context n) {
    const Value lhs = flatten_to_matrix(transpose(n.get_operand("batch1"), {1, 0, 2}), 1);
    return add_scaled_product(n, matmul(lhs, flatten_to_matrix(n.get_operand("batch2"), 2)));
  });
  table.add_converter("linear", convert_linear);
  table.add_converter("matmul",
                      [](Context n) { return matmul(n.get_operand(), n.get_operand("other")); });
  table.add_converter("mm bmm",
                      [](Context n) { return matmul(n.get_operand(), n.get_operand("mat2")); });

  const Activation tanh_activation = [](Value x) { return tanh(x); };
  add_recurrent_converter(table, "rnn_tanh.input", {{0}, {tanh_activation}, rnn});
  add_recurrent_converter(table, "rnn_relu.input", {{0}, {relu}, rnn});
  add_recurrent_converter(table, "gru.input",
                          {{1, 0, 2}, {sigmoid, tanh_activation}, [](const RecurrentLayer& r) {
                             return gru(r, true);
                           }});
  add_recurrent_converter(table, "lstm.input",
                          {{0, 3, 1, 2},
                           {sigmoid, tanh_activation, tanh_activation},
                           [](const RecurrentLayer& r) { return lstm(r, false); }});
}

}  // namespace tensmith::aten
