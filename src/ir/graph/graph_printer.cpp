#include "ir/graph/graph.h"
#include "ir/graph/loop_nest.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

template <typename Integer>
std::string format_list(const std::vector<Integer>& numbers) {
  return to_string(Shape(numbers.begin(), numbers.end()));
}

std::string format_attribute(const IndexMap& map) {
  return to_string(map.variables) + " -> " + to_string(map.image);
}

std::string format_elements(const Constant& constant, DType dtype) {
  constexpr size_t kMaxPrintedElements = 4;
  std::vector<std::string> printed;
  for (size_t offset = 0; offset < constant.bytes; offset += dtype.get_byte_size()) {
    if (printed.size() == kMaxPrintedElements) {
      printed.emplace_back("...");
      break;
    }
    printed.push_back(to_string(Scalar::load(dtype, constant.data.get() + offset)));
  }
  return "[" + join(printed, ", ") + "]";
}

std::string format_attribute(const ControlFlow& control) {
  std::string text = "binds=" + to_string(control.variables);
  if (control.iteration) {
    text += fmt::format(" carried={} {} < {}", control.carried_count, to_string(*control.iteration),
                        control.max_trip_count ? to_string(*control.max_trip_count) : "inf");
  }
  for (const auto& body : control.bodies) text += " {\n" + indent_lines(to_string(*body)) + "}";
  return text;
}

std::string format_attribute(const Contraction& attrs) {
  std::string text =
      fmt::format("batch_rank={} reduction_rank={}", attrs.batch_rank, attrs.reduction_rank);
  if (attrs.is_depthwise) text += " depthwise";
  if (attrs.has_layout<KMajorLayout>()) text += " k_major";
  if (attrs.has_layout<PanelLayout>())
    text += fmt::format(" panel_width={}", attrs.get_panel_width());
  if (attrs.is_encoded_as<FastInnerProductEncoding>()) text += " fast_inner_product";
  if (const auto dtype = attrs.get_packed_dtype()) text += " packed_dtype=" + to_string(*dtype);
  if (const int64_t size = attrs.get_scale_group_size())
    text += fmt::format(" scale_group_size={}", size);
  return text;
}

std::string format_attributes(const Node& node) {
  return std::visit(
      Overloaded{
          [](const Input& input) { return std::to_string(input.index); },
          [&](const Constant& constant) { return format_elements(constant, node.type.dtype); },
          [](const Sizes& sizes) { return to_string(sizes.values); },
          [](const Iota& iota) { return format_attribute(iota.value); },
          [](const Elementwise& elementwise) {
            return std::string(elementwise.is_implicit_cast ? "implicit" : "");
          },
          [](const View& view) { return format_attribute(view.source); },
          [](const Concat& concat) { return fmt::format("axis={}", concat.axis); },
          [](const Gather& gather) {
            return fmt::format("{} axes={}{}", format_attribute(gather.source),
                               format_list(gather.axes), gather.is_strict ? " strict" : "");
          },
          [](const Reduce& reduce) {
            return fmt::format("{} axes={}", get_op_info(reduce.op).name, format_list(reduce.axes));
          },
          [](const Contraction& attrs) { return format_attribute(attrs); },
          [](const Convolution& attrs) {
            return fmt::format("strides={} dilations={} groups={}", format_list(attrs.strides),
                               format_list(attrs.dilations), attrs.groups);
          },
          [](const Scatter& scatter) {
            return fmt::format("{} {} axes={}", get_op_info(scatter.op).name,
                               format_attribute(scatter.target), format_list(scatter.axes));
          },
          [](const Scan& scan) {
            return fmt::format("{} axis={}", get_op_info(scan.op).name, scan.axis);
          },
          [](const Sort& sort) { return std::string(sort.descending ? "descending" : ""); },
          [](const BindSymbolicSize& binding) { return to_string(binding.variable); },
          [](const ControlFlow& control) { return format_attribute(control); },
          [](const External& call) {
            return fmt::format("{} {:?}", call.backend, call.serialized_config);
          },
          [](const EquilibrateAndPackLhs& attrs) {
            return fmt::format("reduction_rank={}", attrs.reduction_rank);
          },
          [](const WinogradInput& attrs) { return fmt::format("tile={}", attrs.tile_size); },
          [](const WinogradOutput& attrs) { return fmt::format("tile={}", attrs.tile_size); },
          [](const TiledRegion& region) {
            return fmt::format("{} along {} of {} <= {} {{\n{}}}", to_string(region.tile_indices),
                               format_list(region.axes), to_string(region.tile_extent),
                               region.tile_size, indent_lines(to_string(*region.body)));
          },
          [](const Nest& nest) {
            return fmt::format("{} {{\n{}}}", to_string(nest.loop_nest->order),
                               indent_lines(to_string(nest.loop_nest->body)));
          },
          [](const Result& result) { return std::to_string(result.index); },
      },
      node.primitive);
}

}  // namespace

std::string to_string(const TensorType& type) {
  return to_string(type.dtype) + to_string(type.shape);
}

std::string_view get_primitive_name(const Node& node) {
  if (const auto* elementwise = node.as<Elementwise>()) return get_op_info(elementwise->op).name;
  if (node.is<ControlFlow>() && node.as<ControlFlow>()->iteration) return "loop";
  return node.is_padding() ? "pad" : node.traits().name;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const ShapeAssert& shape_assert : graph.shape_asserts()) {
    text += fmt::format("require {} == 0\n", to_string(shape_assert.residual));
  }
  const std::vector<bool> live = graph.compute_live_nodes();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!live[id] && !node.is<Input>()) continue;
    const std::string details = format_attributes(node);
    text += fmt::format(
        "%{}: {} = {}({}){}{}{}\n", id, to_string(node.type), get_primitive_name(node),
        join(node.operands, ", ", [](NodeId operand) { return fmt::format("%{}", operand); }),
        details.empty() ? "" : " " + details, node.source_node.empty() ? "" : "  # ",
        node.source_node);
  }
  for (const NamedNode& output : graph.outputs()) {
    text += fmt::format("output {:?} = %{}\n", output.name, output.node);
  }
  return text;
}

}  // namespace tensmith::ir
