#include "passes/common/lower_convolutions.h"

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

class ConvolutionLowering {
 public:
  ConvolutionLowering(const ir::Node& node, const Values& operands)
      : attrs_(*node.as<ir::Convolution>()),
        type_(node.type),
        input_(operands[0]),
        weights_(operands[1]),
        pixels_(concatenate(Shape{type_.shape[0]}, subrange(type_.shape, 2))),
        window_(subrange(weights_.shape(), 2)),
        inputs_per_group_(weights_.extent(1)),
        outputs_per_group_(floor_div(weights_.extent(0), attrs_.groups)) {}

  Value run(bool has_few_channels) {
    const bool is_depthwise = attrs_.groups > 1 && inputs_per_group_ == 1;
    if (!has_few_channels) input_ = copy_graph_input(input_);
    const Value channels_last = is_depthwise ? lower_depthwise() : lower_dense(has_few_channels);
    return assume_shape(move_axis(channels_last, channels_last.rank() - 1, 1), type_.shape);
  }

 private:
  // The input element under one tap of one output pixel. `i` is [pixel..., tap..., anything].
  Index get_input_index(const Index& i, const SymInt& channel) const {
    Index source = {i[0], channel};
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      source.push_back(i[1 + axis] * attrs_.strides[axis] +
                       i[pixels_.size() + axis] * attrs_.dilations[axis]);
    }
    return source;
  }

  Value lower_depthwise() const {
    const Shape channels = {weights_.extent(0)};
    const Value windows =
        view(input_, concatenate(pixels_, window_, channels), [&](const Index& i) {
          return get_input_index(i, floor_div(i.back(), outputs_per_group_));
        });
    const Value taps = move_axis(squeeze(weights_, {1}), 0, window_.size());
    const ir::Contraction attrs{.reduction_rank = static_cast<int>(window_.size()),
                                .is_depthwise = true};
    return input_.graph().add(attrs, {windows, taps},
                              {type_.dtype, concatenate(pixels_, channels)});
  }

  // The innermost K axis should be contiguous in the input. With few channels, as in an input
  // image, that is the last window axis.
  Value lower_dense(bool channels_first) const {
    const Shape groups = {attrs_.groups};
    const Shape reduction = concatenate(window_, Shape{inputs_per_group_});
    const Shape columns = {outputs_per_group_};
    const Value windows =
        view(input_, concatenate(groups, pixels_, reduction), [&](const Index& i) {
          return get_input_index(subrange(i, 1), i[0] * inputs_per_group_ + i.back());
        });
    const Value taps = view(weights_, concatenate(groups, reduction, columns), [&](const Index& i) {
      return concatenate(Index{i[0] * outputs_per_group_ + i.back(), i[reduction.size()]},
                         subrange(i, 1, reduction.size()));
    });
    const int reduction_rank = static_cast<int>(reduction.size());
    const Values operands =
        channels_first
            ? Values{move_axis(windows, windows.rank() - 1, windows.rank() - reduction_rank),
                     move_axis(taps, reduction_rank, 1)}
            : Values{windows, taps};
    const Value contraction =
        input_.graph().add(ir::Contraction{.batch_rank = 1, .reduction_rank = reduction_rank},
                           operands, {type_.dtype, concatenate(groups, pixels_, columns)});
    return reshape(move_axis(contraction, 0, pixels_.size()),
                   concatenate(pixels_, Shape{weights_.extent(0)}));
  }

  const ir::Convolution& attrs_;
  const ir::TensorType& type_;
  Value input_;
  Value weights_;
  Shape pixels_;
  Shape window_;
  SymInt inputs_per_group_;
  SymInt outputs_per_group_;
};

// The microkernel vectorizes over N, so N = 1 would use one lane.
Value lower_gemv(const ir::Node& node, Value matrix, Value vector) {
  const int batch_rank = node.as<ir::Contraction>()->batch_rank;
  const Value broadcast_vector = view(vector, matrix.shape(), [&](const Index& i) {
    return concatenate(subrange(i, 0, batch_rank), Index{i.back(), 0});
  });
  return sum(matrix * broadcast_vector, {matrix.rank() - 1});
}

}  // namespace

bool prefers_channels_last(const Graph& graph, const ir::Node& node) {
  constexpr int64_t kMinChannelsForCopy = 8;
  const auto* attrs = node.as<ir::Convolution>();
  if (attrs == nullptr) return false;
  const SymInt& channels = graph[node.operands[0]].shape()[1];
  return (attrs->groups > 1 && channels == attrs->groups) ||
         get_size_hint(channels) >= kMinChannelsForCopy;
}

Value copy_graph_input(Value x) {
  Graph& graph = x.graph();
  if (graph.is_tile_body()) return x;
  if (x.node().is<ir::Input>()) return ops::apply_op(ScalarOp::kCopy, {x});
  if (!x.node().is<ir::View>()) return x;
  Values operands = map(x.node().operands, [&](ir::NodeId id) { return Value(graph, id); });
  operands[0] = copy_graph_input(operands[0]);
  return graph.add(x.node().primitive, operands, x.type());
}

Graph lower_convolutions(const Graph& graph) {
  return graph.rewrite([&](Graph& /*into*/, ir::NodeId id, const Values& operands) {
    const ir::Node& node = graph[id];
    if (node.is<ir::Convolution>())
      return ConvolutionLowering(node, operands).run(!prefers_channels_last(graph, node));
    const auto* attrs = node.as<ir::Contraction>();
    if (attrs != nullptr && attrs->reduction_rank == 1 && attrs->has_layout<ir::RowMajorLayout>() &&
        !attrs->is_depthwise && node.shape().back() == 1 && !has_low_precision_rhs(graph, node)) {
      return lower_gemv(node, operands[0], operands[1]);
    }
    return Value();
  });
}

}  // namespace tensmith::passes
