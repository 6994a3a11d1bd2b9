// Recurrent layers. One matmul before the loop projects the inputs of all time steps, so the loop
// multiplies only the hidden state.
#pragma once

#include <optional>

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

using Activation = std::function<Value(Value)>;

// One direction of one layer. Only the input, the weights and the activations are required.
struct RecurrentLayer {
  Value input;           // [steps, batch, features]
  Value input_weights;   // [gates * hidden, features]
  Value hidden_weights;  // [gates * hidden, hidden]
  Value input_bias;      // [gates * hidden]
  Value hidden_bias;     // [gates * hidden]
  Value lengths;         // [batch]. Beyond its length, a row keeps its state and outputs 0.
  Value initial_hidden;  // [batch, hidden]
  Value initial_cell;    // [batch, hidden]
  Value peepholes;       // [3 * hidden], for the input, output and forget gates
  bool backward = false;
  // Dynamically quantizes the entire input, and each step's hidden state, to uint8 before the
  // matmul.
  bool quantize_activations = false;
  std::optional<double> clip;  // Clamps the inputs of the gate activations.
  std::vector<Activation> activations;
};

// Each returns the hidden state of every step, [steps, batch, hidden], then the final states.

Values rnn(const RecurrentLayer& layer);
// Gates: update, reset, candidate. Activations: of the gates, of the candidate.
Values gru(const RecurrentLayer& layer, bool linear_before_reset);
// Gates: input, output, forget, candidate. Activations: of the gates, the candidate, the cell.
Values lstm(const RecurrentLayer& layer, bool couple_input_forget);

}  // namespace tensmith::ops
