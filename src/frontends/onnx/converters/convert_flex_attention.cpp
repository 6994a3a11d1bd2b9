// FlexAttention, whose subgraphs modify the attention scores and probabilities.
#include "frontends/onnx/scope.h"
#include "ops/nn/attention.h"

namespace tensmith::onnx {
namespace {

OnnxValues convert_flex_attention(const StructuredNodeContext& node) {
  for (int i = 0; i < 3; ++i) require_rank(node.get_input(i), 4, fmt::format("input {}", i));
  const Value queries = promote_to_compute_type(node.get_input(0));
  const DType precision = node.has_attribute("softmax_precision")
                              ? to_dtype(node.get_int("softmax_precision", 0))
                              : queries.dtype();
  if (!precision.is_float())
    throw_invalid_input("softmax_precision must be a floating-point type, got {}",
                        to_string(precision));
  auto create_modifier = [&](const char* name) {
    return [&, name](Value x) {
      x = cast(x, precision);
      if (!node.has_attribute(name)) return promote_to_compute_type(x);
      const OnnxValues results =
          node.scope().convert_subgraph(node.get_subgraph(name), {x}, nullptr);
      if (results.size() != 1)
        throw_invalid_input("{} must have one output, got {}", name, results.size());
      return promote_to_compute_type(
          broadcast_to(cast(results[0].as_tensor(), precision), x.shape()));
    };
  };
  AttentionOptions options{.score_mod = create_modifier("score_mod"),
                           .probability_mod = create_modifier("prob_mod")};
  if (node.has_attribute("scale")) options.scale = node.get_float("scale", 0);
  const AttentionResult outputs = attention(queries, promote_to_compute_type(node.get_input(1)),
                                            promote_to_compute_type(node.get_input(2)), options);
  return {cast(outputs.result, node.get_input(0).dtype())};
}

}  // namespace

void add_flex_attention_converter(StructuredConverterTable& table) {
  table["ai.onnx.preview.FlexAttention"] = convert_flex_attention;
}

}  // namespace tensmith::onnx
