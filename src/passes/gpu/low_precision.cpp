#include "passes/gpu/low_precision.h"

#include <map>

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)
using ir::NodeId;

bool is_float32_gemm(const ir::Node& node) {
  return node.is<ir::Contraction>() && !node.as<ir::Contraction>()->is_depthwise &&
         node.type.dtype == ir::kFloat32;
}

// The 16-bit float dtype that the node was upcast from, or float32.
DType get_upcast_source_dtype(const Graph& graph, NodeId id) {
  while (graph[id].is<ir::View>()) id = graph[id].operands[0];
  const DType dtype = match_upcast(graph, graph[id]).value_or(ir::kFloat32);
  return dtype.bits == 16 ? dtype : ir::kFloat32;
}

std::vector<bool> find_gemm_only_values(const Graph& graph) {
  const auto users = graph.compute_users();
  std::vector<bool> is_gemm_only(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    is_gemm_only[id] = !graph.is_output(id) && std::ranges::all_of(users[id], [&](NodeId user) {
      const ir::Node& node = graph[user];
      return is_float32_gemm(node) ||
             (node.is<ir::View>() && is_gemm_only[user] && node.operands[0] == id);
    });
  }
  return is_gemm_only;
}

// Evaluates `build` on the weights of each contraction, in one execution.
std::map<NodeId, ir::Constant> evaluate_on_weights(const Graph& graph,
                                                   const std::map<NodeId, DType>& contractions,
                                                   const std::function<Value(Value, NodeId)>& build,
                                                   const GraphRunner& run) {
  if (contractions.empty()) return {};
  Graph scratch;
  const auto requested_nodes = map(contractions, [&](const auto& entry) {
    return build(copy_constant(graph, graph[entry.first].operands[1], scratch), entry.first).id();
  });
  const std::vector<ir::Constant> results = evaluate_constants(scratch, requested_nodes, run);
  std::map<NodeId, ir::Constant> by_contraction;
  for (const auto& [id, dtype] : contractions) {
    const ir::Constant& next = results[by_contraction.size()];
    by_contraction.emplace(id, next);
  }
  return by_contraction;
}

// The new storage dtype of each contraction whose constant weights are converted.
std::map<NodeId, DType> choose_weight_dtypes(const Graph& graph, const LowPrecisionOptions& options,
                                             const GraphRunner& run) {
  std::map<NodeId, DType> types;
  std::map<NodeId, DType> lossless_candidates;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (!is_float32_gemm(node) || !graph[node.operands[1]].is<ir::Constant>() ||
        get_element_count(graph[node.operands[1]].shape()).value() <= 1) {
      continue;
    }
    if (options.requested != ir::kFloat32 || (options.allow_tf32 && options.has_tensor_cores))
      types[id] = options.requested;
    if (const DType source_dtype = get_upcast_source_dtype(graph, node.operands[0]);
        source_dtype != ir::kFloat32)
      lossless_candidates[id] = source_dtype;
  }
  auto build_round_trip_check = [&](Value weights, NodeId id) {
    const Value same = equal(cast(cast(weights, lossless_candidates[id]), ir::kFloat32), weights);
    return reduce(ScalarOp::kMin, cast(same, ir::kUInt8), iota_vector(0, weights.rank()));
  };
  for (const auto& [id, is_lossless] :
       evaluate_on_weights(graph, lossless_candidates, build_round_trip_check, run)) {
    if (*is_lossless.data != std::byte{0}) types[id] = lossless_candidates[id];
  }
  return types;
}

}  // namespace

Graph lower_to_low_precision(const Graph& graph, const LowPrecisionOptions& options,
                             const GraphRunner& run) {
  const std::map<NodeId, DType> types = choose_weight_dtypes(graph, options, run);
  auto convert_weights = [&](Value weights, NodeId id) {
    if (options.has_tensor_cores) {
      weights = unsqueeze(
          move_axis(weights, weights.rank() - 1, graph[id].as<ir::Contraction>()->batch_rank),
          {weights.rank()});
    }
    return apply_op(ScalarOp::kCopy, {cast(weights, types.at(id))});
  };
  const std::map<NodeId, ir::Constant> weights =
      evaluate_on_weights(graph, types, convert_weights, run);
  const std::vector<bool> is_gemm_only = find_gemm_only_values(graph);

  auto rewrite_node = [&](Graph& into, NodeId id, Values operands) {
    const ir::Node& node = graph[id];
    ir::Primitive primitive = node.primitive;
    if (const auto entry = weights.find(id); entry != weights.end()) {
      const ir::TensorType type = convert_weights(operands[1], id).type();
      operands[1] = cast(into.add_constant(type, entry->second.data), ir::kFloat32);
      if (options.has_tensor_cores)
        std::get<ir::Contraction>(primitive).rhs_layout = ir::KMajorLayout{};
    }
    const Value value = into.add(std::move(primitive), operands, node.type);
    const bool can_fuse_cast = node.is<ir::Elementwise>() || node.is<ir::Contraction>();
    if (!can_fuse_cast || !is_gemm_only[id] || node.type.dtype != ir::kFloat32 ||
        get_upcast_source_dtype(graph, id) != ir::kFloat32) {
      return value;
    }
    return cast(cast(value, options.requested), ir::kFloat32);
  };
  return graph.rewrite(rewrite_node).rewrite();
}

}  // namespace tensmith::passes
