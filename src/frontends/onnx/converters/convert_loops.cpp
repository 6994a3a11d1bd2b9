// ONNX's Loop, Scan and SequenceMap.
#include "frontends/onnx/scope.h"

namespace tensmith::onnx {
namespace {

Values to_tensors(const OnnxValues& onnx_values) {
  return map(onnx_values, std::mem_fn(&OnnxValue::as_tensor));
}
OnnxValues to_onnx_values(const Values& tensors) { return {tensors.begin(), tensors.end()}; }

struct IterationOutputs {
  Value condition;
  OnnxValues carried;
  Values stacked;
  Values appended;  // One for each append-only sequence.
};

struct LoopResults {
  OnnxValues carried;
  Values stacked;
  std::vector<Sequence> appended;
};

using LoopBody = std::function<IterationOutputs(BodyBuilder&, const SymInt& iteration,
                                                const OnnxValues& carried)>;

// Whether an extent of `x` is defined inside the loop. Variable IDs are in creation order.
bool may_change_shape(Value x, const SymInt& iteration) {
  bool depends_on_loop = false;
  for (const SymInt& extent : x.shape()) {
    for_each_variable(extent, [&](const ir::AtomPtr& variable) {
      depends_on_loop |= variable->id >= iteration.as_atom()->id;
    });
  }
  return depends_on_loop;
}

// Appended tensors with a loop-invariant shape are stacked, which copies each once. Otherwise the
// sequences are loop-carried, and are copied in each iteration.
LoopResults emit_loop(Graph& graph, const std::optional<SymInt>& trip_count, Value condition,
                      const OnnxValues& initial, const LoopBody& body) {
  ValueFlattener flattener(ValueFlattener::RankPolicy::kDynamic);
  ValueFlattener sequence_flattener;
  OnnxValues initial_sequences;
  size_t stacked_count = 0;
  auto emit_flattened_body = [&](BodyBuilder& region, const SymInt& iteration, Values carried) {
    Graph& inner = region.graph();
    const IterationOutputs outputs =
        body(region, iteration, flattener.unflatten_values(inner, carried));
    OnnxValues sequences = sequence_flattener.unflatten_values(inner, carried);
    if (initial_sequences.empty() && std::ranges::any_of(outputs.appended, [&](Value x) {
          return may_change_shape(x, iteration);
        })) {
      initial_sequences =
          map(outputs.appended, [&](Value x) { return OnnxValue(Sequence(graph, x.dtype(), {})); });
      sequence_flattener = ValueFlattener();
      throw LayoutChanged{};
    }
    for (size_t i = 0; i < sequences.size(); ++i) {
      sequences[i] = sequences[i].as_sequence().append_sequence(
          {inner, outputs.appended[i].dtype(), {outputs.appended[i]}});
    }
    stacked_count = outputs.stacked.size();
    return IterationResult{outputs.condition,
                           concatenate(flattener.flatten_values(inner, outputs.carried),
                                       sequence_flattener.flatten_values(inner, sequences)),
                           initial_sequences.empty()
                               ? concatenate(outputs.stacked, outputs.appended)
                               : outputs.stacked};
  };
  Values tensors = retry_until_fixed_point([&] {
    return create_loop(graph, trip_count, condition,
                       concatenate(flattener.flatten_values(graph, initial),
                                   sequence_flattener.flatten_values(graph, initial_sequences)),
                       emit_flattened_body);
  });
  LoopResults results{.carried = flattener.unflatten_values(graph, tensors)};
  results.appended = map(sequence_flattener.unflatten_values(graph, tensors),
                         std::mem_fn(&OnnxValue::as_sequence));
  results.stacked = subrange(tensors, 0, stacked_count);
  for (const Value slices : subrange(tensors, stacked_count)) {
    results.appended.emplace_back(PaddedStack::from_dense(slices));
  }
  return results;
}

int64_t count_uses(const Body& body, const std::string& name) {
  int64_t uses = std::ranges::count(body.outputs, name);
  for (const Node& node : body.nodes) {
    uses += std::ranges::count(node.inputs, name);
    for (const auto& entry : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&entry.second)) {
        uses += count_uses(**subgraph, name);
      }
    }
  }
  return uses;
}

// Whether the body only appends one tensor to the sequence `name`, and returns it as `output`.
bool is_append_only(const Body& body, std::string name, const std::string& output) {
  int append_count = 0;
  for (const Node& node : body.nodes) {
    if (node.inputs.empty() || node.inputs[0] != name) continue;
    const bool is_append =
        node.op_type == "SequenceInsert" && (node.inputs.size() < 3 || node.inputs[2].empty());
    if (!node.domain.empty() || node.outputs.size() != 1 || count_uses(body, name) != 1 ||
        (!is_append && node.op_type != "Identity")) {
      return false;
    }
    append_count += is_append ? 1 : 0;
    name = node.outputs[0];
  }
  return append_count == 1 && name == output && count_uses(body, name) == 1;
}

std::optional<SymInt> get_trip_count(StructuredContext node) {
  if (!node.get_optional_input(0)) return std::nullopt;
  const SymInt trip_count = read_integer(node.get_input(0));
  // Exporters encode a while loop with a trip count of INT64_MAX.
  constexpr int64_t kUnboundedTripCount = int64_t{1} << 62U;
  return trip_count.is_constant() && trip_count.value() >= kUnboundedTripCount
             ? std::nullopt
             : std::optional(trip_count);
}

// ONNX Runtime passes the iteration number and the condition with the shape [1] if the body
// declares any rank but 0 for them.
Value match_declared_rank(Value scalar, const InputDeclaration& input) {
  return input.shape && !input.shape->empty() ? reshape(scalar, {1}) : scalar;
}

OnnxValues convert_loop(StructuredContext node) {
  const Body& body = node.get_subgraph("body");
  const OnnxValues initial =
      subrange(node.get_values(), std::min<size_t>(2, node.get_values().size()));
  const int count = static_cast<int>(initial.size());
  if (std::ssize(body.inputs) != count + 2 || std::ssize(body.outputs) < count + 1) {
    throw_invalid_input(
        "with {} loop-carried values, the body must have {} inputs and at least {} outputs, "
        "got {} and {}",
        count, count + 2, count + 1, body.inputs.size(), body.outputs.size());
  }
  Axes append_only_indices = iota_vector(0, count);
  std::erase_if(append_only_indices, [&](int i) {
    return !is_append_only(body, body.inputs[i + 2].name, body.outputs[i + 1]);
  });
  const Axes carried_indices = ir::get_complement_axes(append_only_indices, count);
  const auto trip_count = get_trip_count(node);

  auto emit_iteration = [&](BodyBuilder& region, const SymInt& iteration,
                            const OnnxValues& carried) {
    Graph& inner = region.graph();
    OnnxValues arguments(count);
    for (size_t i = 0; i < carried_indices.size(); ++i) arguments[carried_indices[i]] = carried[i];
    for (const int i : append_only_indices)
      arguments[i] = Sequence(inner, initial[i].as_sequence().dtype(), {});
    const OnnxValues counters = {
        match_declared_rank(create_sizes(inner, {iteration}, {}), body.inputs[0]),
        match_declared_rank(create_scalar(inner, Scalar::from_integer(ir::kBool, 1)),
                            body.inputs[1])};
    const OnnxValues outputs =
        node.scope().convert_subgraph(body, concatenate(counters, arguments), &region, {iteration});
    const OnnxValues next = subrange(outputs, 1, count + 1);
    // ONNX ignores the body's condition if the node has no condition input. ONNX Runtime does not,
    // and ONNX Script relies on that for a `break` in a `for` loop.
    return IterationOutputs{
        outputs[0].as_tensor(), select_indices(next, carried_indices),
        to_tensors(subrange(outputs, count + 1)),
        map(append_only_indices, [&](int i) { return next[i].as_sequence().get_element(0); })};
  };
  const LoopResults results = emit_loop(node.graph(), trip_count, node.get_optional_input(1),
                                        select_indices(initial, carried_indices), emit_iteration);

  OnnxValues final_values(count);
  for (size_t i = 0; i < carried_indices.size(); ++i)
    final_values[carried_indices[i]] = results.carried[i];
  for (size_t i = 0; i < append_only_indices.size(); ++i) {
    final_values[append_only_indices[i]] =
        initial[append_only_indices[i]].as_sequence().append_sequence(results.appended[i]);
  }
  return concatenate(final_values, to_onnx_values(results.stacked));
}

// One value for each of `count` tensors, 0 by default.
Integers get_per_tensor_attribute(StructuredContext node, std::string_view name, size_t count) {
  Integers values = node.get_ints(name, Integers(count));
  if (values.size() != count)
    throw_invalid_input("{} must have {} values, got {}", name, count, values.size());
  return values;
}

SymInt require_common_extent(const Values& tensors, int axis, const char* extent_name) {
  for (const Value x : tensors) {
    require_rank_at_least(x, axis + 1, "an input");
    require_equal(x.graph(), x.extent(axis), tensors[0].extent(axis),
                  fmt::format("{} and {} differ in {}", to_string(tensors[0].type()),
                              to_string(x.type()), extent_name));
  }
  return tensors[0].extent(axis);
}

// Runs the body along axis 0 of `scanned`. Returns the final states, then the scan outputs.
// `batch_region` and `batch_index` belong to opset 8's outer loop over the batch.
Values emit_scan(StructuredContext node, BodyBuilder* batch_region, const SymInt& batch_index,
                 const Values& states, const Values& scanned, const Integers& directions) {
  const Body& body = node.get_subgraph("body");
  if (body.outputs.size() < states.size()) {
    throw_invalid_input(
        "the Scan body must have at least {} outputs, one for each state variable, got {}",
        states.size(), body.outputs.size());
  }
  const SymInt step_count = require_common_extent(scanned, 0, "length");
  auto emit_iteration = [&](BodyBuilder& region, const SymInt& iteration, const Values& carried) {
    OnnxValues arguments = to_onnx_values(carried);
    for (size_t i = 0; i < scanned.size(); ++i) {
      arguments.emplace_back(
          select_index(region.capture(scanned[i]), 0,
                       directions[i] == 0 ? iteration : step_count - 1 - iteration));
    }
    const Values outputs = to_tensors(node.scope().convert_subgraph(
        body, arguments, &region, {batch_index, iteration}, batch_region));
    return IterationResult{.carried = subrange(outputs, 0, states.size()),
                           .stacked = subrange(outputs, states.size())};
  };
  return create_loop(scanned[0].graph(), step_count, {}, states, emit_iteration);
}

size_t count_states(StructuredContext node, const Values& inputs) {
  const int64_t scan_input_count = node.get_attribute<int64_t>("num_scan_inputs");
  if (scan_input_count < 1 || scan_input_count > std::ssize(inputs)) {
    throw_invalid_input("num_scan_inputs must be in [1, {}], got {}", inputs.size(),
                        scan_input_count);
  }
  return inputs.size() - scan_input_count;
}

// In opset 8, every tensor has a leading batch axis, and each batch entry has a sequence length.
Values convert_batched_scan(StructuredContext node) {
  const Values inputs =
      map(iota_vector(1, node.input_count()), [&](int i) { return node.get_input(i); });
  const size_t state_count = count_states(node, inputs);
  const Value lengths = node.get_optional_input(0);
  const SymInt batch = require_common_extent(
      lengths ? concatenate(inputs, Values{lengths}) : inputs, 0, "batch size");
  const SymInt max_length = require_common_extent(subrange(inputs, state_count), 1, "length");
  const Integers directions =
      get_per_tensor_attribute(node, "directions", inputs.size() - state_count);
  return create_loop(
      node.graph(), batch, {}, {},
      [&](BodyBuilder& region, const SymInt& batch_index, const Values&) {
        auto get_batch_element = [&](Value x) {
          return select_index(region.capture(x), 0, batch_index);
        };
        const std::string message =
            fmt::format("sequence_lens must be in [0, {}]", to_string(max_length));
        const SymInt length =
            lengths
                ? require_size(region.graph(), read_integer(get_batch_element(lengths)), message)
                : max_length;
        require_nonnegative(region.graph(), max_length - length, message);
        const Values scanned = map(subrange(inputs, state_count), [&](Value x) {
          return narrow(get_batch_element(x), 0, 0, length);
        });
        Values results = emit_scan(node, &region, batch_index,
                                   map(subrange(inputs, 0, state_count), get_batch_element),
                                   scanned, directions);
        for (size_t i = state_count; i < results.size(); ++i) {
          results[i] = pad_to_shape(
              results[i], concatenate(Shape{max_length}, subrange(results[i].shape(), 1)));
        }
        return IterationResult{.stacked = results};
      });
}

OnnxValues convert_scan(StructuredContext node) {
  if (node.opset() < 9) return to_onnx_values(convert_batched_scan(node));
  const Values inputs = node.get_inputs();
  const size_t state_count = count_states(node, inputs);
  Values scanned = subrange(inputs, state_count);
  const Integers axes = get_per_tensor_attribute(node, "scan_input_axes", scanned.size());
  for (size_t i = 0; i < scanned.size(); ++i) {
    scanned[i] = move_axis(scanned[i], normalize_axis(axes[i], scanned[i].rank()), 0);
  }
  Values results =
      emit_scan(node, nullptr, 0, subrange(inputs, 0, state_count), scanned,
                get_per_tensor_attribute(node, "scan_input_directions", scanned.size()));
  const size_t stacked = results.size() - state_count;
  const Integers output_axes = get_per_tensor_attribute(node, "scan_output_axes", stacked);
  const Integers directions = get_per_tensor_attribute(node, "scan_output_directions", stacked);
  for (size_t i = 0; i < stacked; ++i) {
    Value& x = results[state_count + i];
    x = move_axis(directions[i] == 0 ? x : reverse(x, 0), 0,
                  normalize_axis(output_axes[i], x.rank()));
  }
  return to_onnx_values(results);
}

OnnxValues convert_sequence_map(StructuredContext node) {
  const Body& body = node.get_subgraph("body");
  const Sequence first = node.get_value(0).as_sequence();
  for (const OnnxValue& input : node.get_values()) {
    if (input.is_tensor()) continue;
    require_equal(
        node.graph(), input.as_sequence().get_length(), first.get_length(),
        fmt::format("the input sequences must have equal lengths, got {} and {}",
                    to_string(first.get_length()), to_string(input.as_sequence().get_length())));
  }
  auto apply_body = [&](const SymInt& index, BodyBuilder* region) {
    const OnnxValues arguments = map(node.get_values(), [&](const OnnxValue& outer) {
      const OnnxValue input = region != nullptr ? outer.capture_in_region(*region) : outer;
      return input.is_tensor() ? input : OnnxValue(input.as_sequence().get_element(index));
    });
    return to_tensors(node.scope().convert_subgraph(body, arguments, region, {index}));
  };
  if (first.as_list() == nullptr) {
    auto emit_iteration = [&](BodyBuilder& region, const SymInt& index,
                              const OnnxValues& /*carried*/) {
      return IterationOutputs{.appended = apply_body(index, &region)};
    };
    const auto mapped =
        emit_loop(node.graph(), first.get_length(), {}, {}, emit_iteration).appended;
    return {mapped.begin(), mapped.end()};
  }
  const auto rows =
      map(iota_vector(0, first.as_list()->size()), [&](int i) { return apply_body(i, nullptr); });
  return map(iota_vector(0, body.outputs.size()), [&](int output) {
    const Values column = map(rows, [&](const Values& row) { return row[output]; });
    return OnnxValue(
        Sequence(node.graph(), column.empty() ? first.dtype() : column[0].dtype(), column));
  });
}

}  // namespace

void add_loop_converters(StructuredConverterTable& table) {
  table["Loop"] = convert_loop;
  table["Scan"] = convert_scan;
  table["SequenceMap"] = convert_sequence_map;
}

}  // namespace tensmith::onnx
