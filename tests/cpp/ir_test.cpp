// Tests of the printers and verifiers of the graph IR and the loop IR.
#include <gmock/gmock.h>

#include "ir/graph/graph.h"
#include "ir/loop/loop_builder.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

class GraphTest : public testing::Test {
 protected:
  void expect_rejected(const Primitive& primitive, const Values& operands, const TensorType& type,
                       const char* reason) const {
    Graph invalid_graph = graph;
    invalid_graph.set_source_node("InvalidNode");
    invalid_graph.add(primitive, operands, type);
    EXPECT_THAT([&] { verify(invalid_graph); },
                ThrowsMessage<InternalError>(AllOf(HasSubstr("InvalidNode"), HasSubstr(reason))));
  }

  Graph graph;
  SymInt n = SymInt::create_size("n");
  Value x = graph.add_input("x", {kFloat32, {n, 4}});
};

TEST_F(GraphTest, DeduplicatesNodesAndCancelsInverseViews) {
  EXPECT_EQ(ops::exp(x).id(), ops::exp(x).id());
  EXPECT_EQ(ops::transpose(ops::transpose(x, {1, 0}), {1, 0}).id(), x.id());
  EXPECT_EQ(ops::reshape(ops::reshape(x, {2, -1}), {n, 4}).id(), x.id());
}

TEST_F(GraphTest, PrintsLiveNodesWithSourceNodes) {
  ops::log(x);
  graph.set_source_node("Head");
  graph.add_shape_assert(n - 2, "n must be 2");
  graph.add_output("y\"", ops::squeeze(ops::sum(ops::exp(x), {1}), {1}));
  verify(graph);
  EXPECT_EQ(to_string(graph),
            "require n - 2 == 0\n"
            "%0: float32[n, 4] = input() 0  # x\n"
            "%2: float32[n, 4] = exp(%0)  # Head\n"
            "%3: float32[n] = reduce(%2) add axes=[1]  # Head\n"
            "output \"y\\\"\" = %3\n");
}

TEST_F(GraphTest, VerifierReportsEachViolatedInvariant) {
  const Value square = graph.add_input("square", {kFloat32, {5, 5}});
  const Elementwise add{ScalarOp::kAdd};
  const auto identity = IndexMap::from_function(x.shape(), [](const Index& i) { return i; });
  const auto unbound = IndexMap::from_function(
      x.shape(), [](const Index& i) { return Index{i[0], SymInt::create_index(4)}; });
  expect_rejected(add, {x, square}, x.type(), "result shape");
  expect_rejected(add, {x, x}, {kInt32, x.shape()}, "inferred dtype");
  expect_rejected(View{unbound}, {x}, x.type(), "is a bound size");
  expect_rejected(View{identity}, {x}, {kFloat32, {n}}, "ranks");
  expect_rejected(View{identity}, {x, square}, {kFloat32, {n, 5}}, "fill");
  expect_rejected(Concat{1}, {x, x}, {kFloat32, {n, 9}}, "sum to the result");
  expect_rejected(Concat{2}, {x, x}, {kFloat32, {n, 8}}, "axis");
  expect_rejected(Gather{identity, {0}}, {x, x}, x.type(), "int64");
  expect_rejected(Reduce{ScalarOp::kAdd, {0}}, {x}, {kFloat32, {n}}, "Reduce axes");
  expect_rejected(Contraction{}, {x, square}, {kFloat32, {n, 5}}, "extents");
  expect_rejected(Contraction{.rhs_layout = KMajorLayout{}}, {square, square}, square.type(),
                  "extents");
  expect_rejected(Contraction{.encoding = FastInnerProductEncoding{}}, {square, square},
                  square.type(), "operand");
  expect_rejected(Convolution{{1}, {1}}, {x, square}, x.type(), "ranks");
}

// Sums each row of a matrix with `rows` rows and 8 columns.
loop::Kernel build_row_sum_kernel(const SymInt& rows) {
  loop::Builder builder;
  const loop::BufferId from = builder.add_argument(kFloat32);
  const loop::BufferId to = builder.add_argument(kFloat32);
  builder.emit_parallel_for(rows, [&](const SymInt& row) {
    const loop::Value values = builder.load(from, row * 8 + builder.get_lane_index(8));
    builder.store(to, row, builder.reduce_lanes(ScalarOp::kAdd, values));
  });
  return std::move(builder).finish_kernel("sums");
}

TEST(LoopIr, PrintsKernel) {
  EXPECT_EQ(to_string(build_row_sum_kernel(3)),
            "kernel sums(b0: float32, b1: float32 out)\n"
            "parallel task0 in [0, 3):\n"
            "  %0: int64x8 = lane_iota\n"
            "  let lane1 = %0\n"
            "  %1: float32x8 = load b0[8*task0]\n"
            "  %2: float32 = reduce_lanes add %1\n"
            "  store %2 to b1[task0]\n");
}

TEST(LoopIr, PrintsEquivalentKernelsIdentically) {
  const SymInt n = SymInt::create_size("n");
  EXPECT_EQ(to_string(build_row_sum_kernel(n)), to_string(build_row_sum_kernel(n)));
}

TEST(LoopIr, VerifierReportsEachViolatedInvariant) {
  using loop::Kernel;
  auto expect_rejected = [](const char* reason, const std::function<void(Kernel&)>& corrupt) {
    Kernel kernel = build_row_sum_kernel(3);
    verify(kernel);
    corrupt(kernel);
    EXPECT_THAT([&] { verify(kernel); },
                ThrowsMessage<InternalError>(AllOf(HasSubstr("sums"), HasSubstr(reason))));
  };
  auto get_store_address = [](Kernel& kernel) -> loop::Address& {
    return std::get<loop::Store>(kernel.body.back().operation).address;
  };
  expect_rejected("declared type", [](Kernel& k) { std::swap(k.body[2], k.body[3]); });
  expect_rejected("declared type", [](Kernel& k) {
    k.body[3] = {loop::For{SymInt::create_index(2), 0, 2, {k.body[3]}}};
  });
  expect_rejected("dtype of buffer", [](Kernel& k) { k.buffers[0].dtype = kInt32; });
  expect_rejected("output buffer", [](Kernel& k) { k.buffers[1].is_written = false; });
  expect_rejected("index variable",
                  [&](Kernel& k) { get_store_address(k).offset = SymInt::create_index(5); });
  expect_rejected("mask", [&](Kernel& k) { get_store_address(k).mask = k.body[2].result; });
  expect_rejected("bool scalar", [](Kernel& k) { k.body.push_back({loop::If{k.body[3].result}}); });
}

}  // namespace
}  // namespace tensmith::ir
