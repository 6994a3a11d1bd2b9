// ONNX's stateful layers, expert routing and n-gram counts.
#include "frontends/onnx/converter.h"
#include "ops/core/indexing.h"
#include "ops/core/scatter.h"
#include "ops/nn/activations.h"
#include "ops/nn/attention.h"
#include "ops/nn/ngrams.h"
#include "ops/nn/sequence_models.h"

namespace tensmith::onnx {
namespace {

Values convert_causal_conv_with_state(Context node) {
  auto [result, state] =
      causal_convolution(node.get_input(0), node.get_input(1), node.get_optional_input(3),
                         node.get_int("dilation", 1));
  if (const Value bias = node.get_optional_input(2)) {
    result = result + broadcast_to(align_to_axis(bias, 1, 3), result.shape());
  }
  const std::string activation = node.get_string("activation", "none");
  if (activation == "silu" || activation == "swish") return {result * sigmoid(result), state};
  if (activation != "none")
    throw_invalid_input("activation must be none, silu or swish, got {:?}", activation);
  return {result, state};
}

LinearAttentionInputs get_linear_attention_inputs(Context node) {
  const int64_t key_heads = node.get_attribute<int64_t>("kv_num_heads");
  const int64_t value_heads = node.get_int("v_num_heads", 0);
  const int64_t heads = value_heads == 0 ? key_heads : value_heads;
  LinearAttentionInputs inputs{
      .queries = split_heads(node.get_input(0), node.get_attribute<int64_t>("q_num_heads")),
      .keys = split_heads(node.get_input(1), key_heads),
      .values = split_heads(node.get_input(2), heads)};
  const std::string rule = node.get_string("update_rule", "gated_delta");
  const bool is_gated = rule == "gated" || rule == "gated_delta";
  const bool is_delta = rule == "delta" || rule == "gated_delta";
  if (!is_gated && !is_delta && rule != "linear")
    throw_invalid_input("update_rule must be linear, gated, delta or gated_delta, got {:?}", rule);
  if (is_gated == !node.get_optional_input(4) || is_delta == !node.get_optional_input(5)) {
    throw_invalid_input("update_rule {:?} requires {} decay input and {} beta input", rule,
                        is_gated ? "a" : "no", is_delta ? "a" : "no");
  }
  if (is_gated) inputs.log_decay = split_heads(node.get_input(4), heads);
  if (is_delta) {
    require_rank(node.get_input(5), 3, "beta");
    inputs.rate = unsqueeze(move_axis(node.get_input(5), 2, 1), {3});
  }
  return inputs;
}

// chunk_size is a performance hint, and is ignored.
Values convert_linear_attention(Context node) {
  const LinearAttentionInputs inputs = get_linear_attention_inputs(node);
  const auto [result, state, states] =
      linear_attention(inputs, node.get_optional_input(3), node.is_output_used(2));
  const double scale = node.get_float("scale", 0);
  const Value scaled =
      scale_scores(result, inputs.keys, scale == 0 ? std::nullopt : std::optional(scale));
  return {merge_heads(scaled), state, states};
}

Value convert_grouped_matmul(Context node) {
  Value weights = node.get_input(1);
  if (node.get_bool("transB", false)) weights = transpose(weights, {0, 2, 1});
  const Value result = grouped_matmul(node.get_input(0), weights, node.get_input(2));
  const Value bias = node.get_optional_input(3);
  return bias ? result + broadcast_to(take(bias, node.get_input(2), 0), result.shape()) : result;
}

template <typename T>
Value create_constant_vector(Context node, DType dtype, const std::vector<T>& numbers) {
  return node.graph().add_constant(dtype, {std::ssize(numbers)}, map(numbers, [&](T number) {
                                     return std::is_integral_v<T>
                                                ? Scalar::from_integer(dtype, number)
                                                : Scalar::from_double(dtype, number);
                                   }));
}

// [rows, n-grams of the pool]. The pool lists the 1-grams first, then the 2-grams, and so on.
Value count_pool_ngrams(Context node, Value tokens) {
  if (node.has_attribute("pool_strings"))
    throw_unsupported("the attribute pool_strings is not supported");
  const Value pool =
      create_constant_vector(node, ir::kInt64, node.get_attribute<Integers>("pool_int64s"));
  const Integers bounds =
      concatenate(node.get_attribute<Integers>("ngram_counts"), Integers{pool.extent(0).value()});
  Values counts;
  for (int64_t n = 1; n < std::ssize(bounds); ++n) {
    const Value ngrams = reshape(slice(pool, 0, bounds[n - 1], bounds[n], 1), {-1, n});
    const bool is_length_in_range = node.get_attribute<int64_t>("min_gram_length") <= n &&
                                    n <= node.get_attribute<int64_t>("max_gram_length");
    counts.push_back(
        is_length_in_range
            ? count_ngrams(tokens, ngrams, node.get_attribute<int64_t>("max_skip_count"))
            : broadcast_to(create_scalar_like(pool, 0), {tokens.extent(0), ngrams.extent(0)}));
  }
  if (counts.empty()) throw_invalid_input("ngram_counts is empty");
  return concat(counts, 1);
}

Value apply_weighting(Context node, Value counts) {
  const auto& mode = node.get_attribute<std::string>("mode");
  if (mode != "TF" && mode != "IDF" && mode != "TFIDF")
    throw_invalid_input("mode must be TF, IDF or TFIDF, got {:?}", mode);
  if (mode == "IDF") counts = minimum(counts, 1);
  if (mode == "TF" || !node.has_attribute("weights")) return counts;
  const auto& weights = node.get_attribute<std::vector<float>>("weights");
  return counts * broadcast_to(create_constant_vector(node, ir::kFloat32, weights), counts.shape());
}

Value convert_tf_idf_vectorizer(Context node) {
  const Value x = node.get_input(0);
  require_rank_at_least(x, 1, "the input");
  const Value tokens = flatten_to_matrix(cast_indices(x), x.rank() - 1);
  const Value scores = apply_weighting(node, cast(count_pool_ngrams(node, tokens), ir::kFloat32));
  const auto& columns = node.get_attribute<Integers>("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0) {
    throw_invalid_input("ngram_indexes must be a non-empty list of non-negative indices, got [{}]",
                        join(columns, ", ", [](int64_t column) { return std::to_string(column); }));
  }
  const SymInt width = SymInt(std::ranges::max(columns)) + 1;
  const Value result = put_along_axis(
      broadcast_to(create_scalar_like(scores, 0), {scores.extent(0), width}),
      broadcast_to(create_constant_vector(node, ir::kInt64, columns), scores.shape()), scores, 1,
      ScalarOp::kAdd);
  return reshape(result, concatenate(subrange(x.shape(), 0, x.rank() - 1), Shape{width}));
}

}  // namespace

void add_sequence_model_converters(ConverterTable& table) {
  table["CausalConvWithState"] = convert_causal_conv_with_state;
  table["GroupedMatMul"] = convert_grouped_matmul;
  table["LinearAttention"] = convert_linear_attention;
  table["TfIdfVectorizer"] = convert_tf_idf_vectorizer;
}

}  // namespace tensmith::onnx
