// Structural invariants of the graph passes. The Python tests check numerical results.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/linalg/matmul.h"
#include "ops/nn/activations.h"
#include "ops/nn/conv_pool.h"
#include "passes/common/fold_scales.h"
#include "passes/common/lower_convolutions.h"
#include "passes/common/simplify.h"
#include "passes/cpu/pack_operands.h"
#include "passes/planning/choose_layouts.h"
#include "passes/planning/fuse.h"
#include "passes/planning/insert_copies.h"
#include "passes/planning/plan_memory.h"
#include "random.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)
using ir::kFloat32;
using ir::NodeId;

Value create_filled_constant(Graph& graph, const Shape& shape, double value) {
  return graph.add_constant(
      kFloat32, shape,
      std::vector(get_element_count(shape).value(), Scalar::from_double(kFloat32, value)));
}

struct PlannedGraph {
  explicit PlannedGraph(const Graph& source, bool enable_fusion = true)
      : graph(insert_copies(
            pack_operands(lower_convolutions(source), [](auto&, auto&) { return 8; }))),
        fusion(fuse_kernels(graph, enable_fusion)),
        memory(plan_memory(graph, fusion, choose_layouts(graph, fusion))) {}

  Graph graph;
  ir::Fusion fusion;
  ir::MemoryPlan memory;
};

Graph create_random_graph(Random& random, const Shape& sizes) {
  Graph graph;
  Values values = {graph.add_input("x", {kFloat32, sizes})};
  auto add_random_op = [&](Value x) {
    const int axis = static_cast<int>(random.sample_integer(0, 1));
    switch (random.sample_integer(0, 6)) {
      case 0: return softmax(x, {axis});
      case 1: return transpose(x, {1, 0});
      case 2: return matmul(x, transpose(tanh(x), {1, 0}));
      case 3: return concat({x, exp(x)}, axis);
      case 4: return cast(cast(x, ir::kInt8), kFloat32);
      case 5: return x * sum(random.sample_element(values), {0, 1});
      default: return sum(x, {axis});
    }
  };
  for (int i = 0; i < 12; ++i) {
    values.push_back(add_random_op(
        random.sample_integer(0, 3) > 0 ? values.back() : random.sample_element(values)));
  }
  graph.add_output("last", values.back());
  graph.add_output("any", random.sample_element(values));
  return graph;
}

void for_each_random_plan(
    const std::function<void(const PlannedGraph&, const Shape&, Random&)>& check) {
  for (int seed = 0; seed < 150 && !testing::Test::HasFailure(); ++seed) {
    Random random(seed);
    const Shape sizes = {SymInt::create_size("n"), SymInt::create_size("m")};
    const PlannedGraph plan(create_random_graph(random, sizes), seed % 4 > 0);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(plan.graph));
    check(plan, sizes, random);
  }
}

TEST(Fuse, EachValueIsWrittenOnceBeforeAnyRead) {
  for_each_random_plan([](const PlannedGraph& plan, const Shape& /*sizes*/, Random& /*random*/) {
    std::set<NodeId> written;
    const std::function<bool(NodeId)> is_ready = [&](NodeId id) {
      const ir::Node& node = plan.graph[id];
      if (node.is<ir::Concat>()) return std::ranges::all_of(node.operands, is_ready);
      return node.is<ir::Input>() || node.is<ir::Constant>() || written.contains(id);
    };
    for (const ir::FusionGroup& group : plan.fusion.groups) {
      for (const ir::ElementRef& read : group.reads) EXPECT_TRUE(is_ready(read.node)) << read.node;
      EXPECT_TRUE(written.insert(group.root).second) << group.root;
    }
    for (const ir::NamedNode& output : plan.graph.outputs()) EXPECT_TRUE(is_ready(output.node));
  });
}

TEST(Fuse, DoesNotRecomputeArithmeticAcrossKernels) {
  for_each_random_plan([](const PlannedGraph& plan, const Shape& /*sizes*/, Random& /*random*/) {
    std::set<NodeId> computed;
    for (const ir::FusionGroup& group : plan.fusion.groups) {
      for (const NodeId id : group.members) {
        const ir::Node& node = plan.graph[id];
        const bool is_free = node.is<ir::View>() || get_element_count(node.shape()) == 1;
        EXPECT_TRUE(computed.insert(id).second || is_free) << id;
      }
    }
  });
}

// The byte range of a value in the workspace, and its live range in groups.
struct LiveAllocation {
  int64_t begin;
  int64_t end;
  int first_group;
  int last_group;
};

std::map<NodeId, LiveAllocation> collect_allocations(const PlannedGraph& plan,
                                                     const auto& evaluate_size) {
  std::vector<NodeId> owner = iota_vector(0, plan.graph.size());
  for (NodeId id = plan.graph.size() - 1; id >= 0; --id) {
    if (!plan.fusion.is_materialized[id]) continue;
    for (const NodeId aliased : plan.graph[id].get_aliased_operands()) owner[aliased] = owner[id];
  }
  std::map<NodeId, LiveAllocation> allocations;
  for (int group = 0; group < std::ssize(plan.fusion.groups); ++group) {
    auto accessed =
        map(plan.fusion.groups[group].reads, [](const auto& read) { return read.node; });
    accessed.push_back(plan.fusion.groups[group].root);
    for (const NodeId id : select_indices(owner, accessed)) {
      const ir::Pointer& start = plan.memory.storage[id]->start;
      if (start.space != ir::Pointer::Space::kWorkspace) continue;
      const SymInt bytes =
          get_element_count(plan.graph[id].shape()) * plan.graph[id].type.dtype.get_byte_size();
      const LiveAllocation allocation{evaluate_size(start.byte_offset),
                                      evaluate_size(start.byte_offset + bytes), group};
      allocations.try_emplace(id, allocation).first->second.last_group = group;
    }
  }
  return allocations;
}

TEST(PlanMemory, LiveValuesNeverOverlapAtAnySize) {
  for_each_random_plan([](const PlannedGraph& plan, const Shape& sizes, Random& random) {
    if (plan.memory.workspaces.empty()) return;
    ASSERT_EQ(plan.memory.workspaces.size(), 1);
    const ir::Workspace& workspace = plan.memory.workspaces[0];
    for (int trial = 0; trial < 8; ++trial) {
      Shape variables = sizes;
      Shape values =
          map(sizes, [&](auto&) { return random.sample_element<SymInt>({0, 1, 5, 64, 3001}); });
      auto evaluate_size = [&](const SymInt& x) {
        return substitute(x, variables, values).value();
      };
      for (const ir::SizeDefinition& definition : workspace.definitions) {
        values.emplace_back(evaluate_size(definition.value));
        variables.push_back(definition.variable);
      }
      const auto all = collect_allocations(plan, evaluate_size);
      for (const auto& [id, a] : all) {
        EXPECT_TRUE(a.begin >= 0 && a.begin % 64 == 0 && a.end <= evaluate_size(workspace.bytes))
            << id;
        for (const auto& [other, b] : all) {
          const bool lifetimes_overlap =
              a.first_group <= b.last_group && b.first_group <= a.last_group;
          const bool overlap = std::max(a.begin, b.begin) < std::min(a.end, b.end);
          EXPECT_FALSE(id < other && lifetimes_overlap && overlap) << id << " and " << other;
        }
      }
    }
  });
}

TEST(PlanMemory, ElementwiseChainReusesTwoBuffers) {
  Graph graph;
  Value x = graph.add_input("x", {kFloat32, {1024}});
  for (int i = 0; i < 10; ++i) x = tanh(x);
  graph.add_output("y", x);
  EXPECT_EQ(PlannedGraph(graph, false).memory.workspaces.at(0).bytes.value(), 2 * 4096);
  EXPECT_TRUE(PlannedGraph(graph).memory.workspaces.empty());
}

class FoldScales : public testing::Test {
 protected:
  FoldScales() {
    const Value x = graph.add_input("x", {kFloat32, {SymInt::create_size("n"), 2, 3}});
    graph.set_source_node("Conv");
    convolved = convolution(x, create_filled_constant(graph, {3, 2, 1}, 1), {},
                            {{1}, {1}, {1}, {0}, {0}}, 1);
    graph.set_source_node("Norm");
  }

  Value create_channel_constant(double value) {
    return align_to_axis(create_filled_constant(graph, {3}, value), 1, 3);
  }

  // The operations from the folded result down to the convolution.
  std::string fold_and_format(Value result) {
    graph.add_output("y", result);
    // Reports the weights as not fixed-point.
    const GraphRunner run = [](const Graph& subgraph, const auto& /*inputs*/) {
      return std::vector(subgraph.outputs().size(), ir::Constant{std::make_shared<std::byte>(), 1});
    };
    const Graph folded =
        apply_with_sensitivity(graph, [&](const Graph& g, const auto& is_sensitive) {
          return fold_scales(g, is_sensitive, run);
        });
    verify(folded);
    std::string text;
    const ir::Node* node = &folded[folded.outputs().back().node];
    for (; !node->is<ir::Convolution>(); node = &folded[node->operands[0]]) {
      text += std::string(get_primitive_name(*node)) + " ";
    }
    return text + node->source_node;
  }

  Graph graph;
  Value convolved;
};

TEST_F(FoldScales, FoldsBatchNormIntoWeightsAndBias) {
  EXPECT_EQ(fold_and_format((convolved - create_channel_constant(2)) * create_channel_constant(3) +
                            create_channel_constant(4)),
            "add Conv");
}

TEST_F(FoldScales, SkipsResultWithMultipleUsers) {
  graph.add_output("other", relu(convolved));
  EXPECT_EQ(fold_and_format(convolved * create_channel_constant(3)), "mul Conv");
}

TEST_F(FoldScales, SkipsRoundingSensitiveScale) {
  const Value scaled = convolved / create_channel_constant(3);
  graph.add_output("mask", scaled >= 1);
  EXPECT_EQ(fold_and_format(scaled), "div Conv");
}

TEST_F(FoldScales, FoldsScaleBeforePiecewiseActivation) {
  const Value scaled = convolved / create_channel_constant(3);
  graph.add_output("activated", leaky_relu(scaled, 0.1));
  EXPECT_EQ(fold_and_format(scaled), "Conv");
}

TEST_F(FoldScales, SkipsInfiniteScale) {
  EXPECT_EQ(fold_and_format(convolved * create_channel_constant(HUGE_VAL)), "mul Conv");
}

TEST_F(FoldScales, SkipsScaleOnNonChannelAxis) {
  EXPECT_EQ(fold_and_format(convolved * create_filled_constant(graph, {3}, 2)), "mul Conv");
}

TEST(Simplify, AppliesOnlyBitExactRewrites) {
  auto get_simplified_op_name = [](const std::function<Value(Value)>& function) {
    Graph graph;
    graph.add_output("y", function(graph.add_input("x", {kFloat32, {4}})));
    const Graph result = simplify_graph(graph);
    return std::string(get_primitive_name(result[result.outputs()[0].node]));
  };
  EXPECT_EQ(get_simplified_op_name([](Value x) { return -(-(x * 1)) - 0; }), "input");
  EXPECT_EQ(get_simplified_op_name([](Value x) { return x + 0; }), "add");
  EXPECT_EQ(get_simplified_op_name([](Value x) { return x / 8; }), "mul");
  EXPECT_EQ(get_simplified_op_name([](Value x) { return x / 3; }), "div");
  EXPECT_EQ(get_simplified_op_name([](Value x) { return cast(cast(x, ir::kFloat64), kFloat32); }),
            "input");
  EXPECT_EQ(get_simplified_op_name([](Value x) { return cast(cast(x, ir::kInt64), kFloat32); }),
            "cast");
}

}  // namespace
}  // namespace tensmith::passes
