// ONNX's loss functions.
#include "frontends/onnx/converter.h"
#include "ops/core/reductions.h"
#include "ops/nn/losses.h"

namespace tensmith::onnx {
namespace {

LossReduction get_loss_reduction(Context node) {
  const std::string name = node.get_string("reduction", "mean");
  if (name == "none") return LossReduction::kNone;
  if (name == "sum") return LossReduction::kSum;
  if (name == "mean") return LossReduction::kMean;
  throw_invalid_input("reduction must be none, sum or mean, got {:?}", name);
}

Value convert_nll_loss(Context node, Value log_probabilities) {
  std::optional<int64_t> ignore_index;
  if (node.has_attribute("ignore_index"))
    ignore_index = node.get_attribute<int64_t>("ignore_index");
  return nll_loss(log_probabilities, node.get_input(1), node.get_optional_input(2), ignore_index,
                  get_loss_reduction(node));
}

}  // namespace

void add_loss_converters(ConverterTable& table) {
  table["NegativeLogLikelihoodLoss"] = [](Context n) {
    return convert_nll_loss(n, n.get_input(0));
  };
  table["SoftmaxCrossEntropyLoss"] = [](Context n) {
    require_rank_at_least(n.get_input(0), 2, "the input");
    const Value log_probabilities = log_softmax(n.get_input(0), {1});
    return Values{convert_nll_loss(n, log_probabilities), log_probabilities};
  };
}

}  // namespace tensmith::onnx
