// ONNX's reshape, slice, concatenation and gather operators.
#include "frontends/onnx/converters/attributes.h"
#include "frontends/onnx/scope.h"
#include "ops/core/indexing.h"

namespace tensmith::onnx {
namespace {

bool is_crd_mode(Context node) {
  return get_enum_attribute<bool>(node, "mode", {{"DCR", false}, {"CRD", true}});
}

Axes normalize_axis_list(const Integers& axes, int rank) {
  return map(axes, [&](int64_t axis) { return normalize_axis(axis, rank); });
}

// Reshapes the inputs at `input_indices` to the static `length` that the operator requires. A
// dynamic length, such as that of a slice with run-time bounds, is checked at run time.
NodeContext require_static_length(Context node, const Axes& input_indices, size_t length) {
  Values inputs =
      map(iota_vector(0, node.input_count()), [&](int i) { return node.get_optional_input(i); });
  for (const int index : input_indices) {
    const Value x = node.get_optional_input(index);
    if (!x || is_static(x.shape())) continue;
    const SymInt expected = static_cast<int64_t>(length);
    require_equal(node.graph(), get_element_count(x.shape()), expected,
                  fmt::format("input {} must have {} element(s)", index, length));
    inputs[index] = reshape(x, {expected});
  }
  return node.replace_inputs(inputs);
}

// Resolves at run time which data-dependent extent of `requested` is -1, and infers its value.
Shape infer_dynamic_reshape(Value x, const Shape& requested) {
  Graph& graph = x.graph();
  const std::string message =
      fmt::format("cannot reshape {}: shape must have at most one -1 and no other negative value",
                  to_string(x.type()));
  auto is_inferred = [](const SymInt& extent) { return clamp(-extent, 0, 1); };
  SymInt inferred_count = 0;
  const Shape explicit_extents = map(requested, [&](const SymInt& extent) {
    require_nonnegative(graph, extent + 1, message);
    inferred_count += is_inferred(extent);
    return require_size(graph, extent + 2 * is_inferred(extent), message);
  });
  require_nonnegative(graph, 1 - inferred_count, message);
  const SymInt inferred_extent =
      floor_div(get_element_count(x.shape()), max(get_element_count(explicit_extents), 1));
  return map(iota_vector(0, requested.size()), [&](int axis) {
    return require_size(
        graph, explicit_extents[axis] + is_inferred(requested[axis]) * (inferred_extent - 1),
        message);
  });
}

Value convert_reshape(Context node) {
  const Value x = node.get_input(0);
  Shape shape = node.get_sizes(1);
  auto may_be_negative = [&](const SymInt& extent) {
    return depends_on_data(extent) && !is_provably_nonnegative(extent) &&
           !contains(x.shape(), extent);
  };
  const bool has_runtime_wildcard = std::ranges::any_of(shape, may_be_negative);
  if (!node.get_bool("allowzero", false)) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      SymInt& extent = shape[axis];
      if (extent == 0) {
        extent = x.extent(normalize_axis(axis, x.rank()));
      } else if (may_be_negative(extent) && axis < x.rank()) {
        extent += (1 - min(max(extent, -extent), 1)) * x.extent(axis);
      }
    }
  }
  return reshape(x, has_runtime_wildcard ? infer_dynamic_reshape(x, shape) : shape);
}

Value convert_flatten(Context node) {
  const Value x = node.get_input(0);
  return flatten_to_matrix(x, node.get_int("axis", 1) == x.rank() ? x.rank() : node.get_axis(1));
}

// As in ONNX Runtime, an empty list of axes is the same as none, and an axis may repeat.
OnnxValues convert_squeeze(const StructuredNodeContext& node) {
  const Value x = node.get_input(0);
  const Axes explicit_values =
      normalize_axis_list(node.find_int_list("axes", 1).value_or(Integers()), x.rank());
  auto is_squeezed = [&](int axis) {
    if (!explicit_values.empty()) return contains(explicit_values, axis);
    return node.scope().select_case(
        {build_equality(node.graph(), x.extent(axis), 1), false, node.get_input_name(0)});
  };
  Axes axes;
  std::ranges::copy_if(iota_vector(0, x.rank()), std::back_inserter(axes), is_squeezed);
  return {squeeze(x, axes)};
}

Value convert_unsqueeze(Context node) {
  const auto axes = node.find_int_list("axes", 1);
  if (!axes) throw_invalid_input("axes must be specified as an attribute or as input 1");
  return unsqueeze(node.get_input(0),
                   normalize_axes(*axes, node.get_input(0).rank() + axes->size()));
}

Value convert_transpose(Context node) {
  const Value x = node.get_input(0);
  Axes reversed = iota_vector(0, x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, node.has_attribute("perm")
                          ? normalize_axis_list(node.get_attribute<Integers>("perm"), x.rank())
                          : reversed);
}

Value convert_expand(Context node) {
  const Shape requested = node.get_sizes(1);
  for (const SymInt& extent : requested) {
    require_nonnegative(node.graph(), extent, "cannot expand to " + to_string(requested));
  }
  return broadcast_to(node.get_input(0),
                      broadcast_shapes(node.graph(), node.get_input(0).shape(), requested));
}

// starts, ends, axes and steps have the same length, so one static length determines all four.
NodeContext require_static_slice_lengths(Context node) {
  const Axes list_inputs = {1, 2, 3, 4};
  for (const int index : list_inputs) {
    const Value x = node.get_optional_input(index);
    if (x && is_static(x.shape())) {
      return require_static_length(node, list_inputs, get_element_count(x.shape()).value());
    }
  }
  return node;
}

Value convert_slice(Context node) {
  Value x = node.get_input(0);
  const auto starts = node.find_size_list("starts", 1);
  const auto ends = node.find_size_list("ends", 2);
  if (!starts || !ends)
    throw_invalid_input("{} must be specified as an attribute or as an input",
                        starts ? "ends" : "starts");
  const Axes default_axes = iota_vector(0, starts->size());
  const Integers axes =
      node.find_int_list("axes", 3).value_or(Integers(default_axes.begin(), default_axes.end()));
  const Shape steps = node.find_size_list("steps", 4).value_or(Shape(axes.size(), 1));
  if (starts->size() != axes.size() || ends->size() != axes.size() || steps.size() != axes.size()) {
    throw_invalid_input(
        "starts, ends, axes and steps must have equal lengths, got {}, {}, {} and {}",
        starts->size(), ends->size(), axes.size(), steps.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice(x, normalize_axis(axes[i], x.rank()), (*starts)[i], (*ends)[i], steps[i]);
  }
  return x;
}

Values convert_split(Context node) {
  const Value x = node.get_input(0);
  const int axis = node.get_axis(0);
  const auto explicit_values =
      require_static_length(node, {1}, node.output_count()).find_size_list("split", 1);
  if (explicit_values && !explicit_values->empty()) return split(x, axis, *explicit_values);
  const auto output_count = static_cast<int64_t>(node.output_count());
  if (output_count == 0) throw_invalid_input("Split must have at least one output, got 0");
  Shape extents(output_count, ceil_div(x.extent(axis), output_count));
  extents.back() = x.extent(axis) - extents[0] * (output_count - 1);
  return split(x, axis, extents);
}

Value convert_pad(Context node) {
  const Value x = node.get_input(0);
  const Axes axes = node.get_optional_input(3) ? normalize_axis_list(node.get_ints(3), x.rank())
                                               : iota_vector(0, x.rank());
  const auto pads = require_static_length(node, {1}, 2 * axes.size()).find_size_list("pads", 1);
  if (!pads || pads->size() != 2 * axes.size()) {
    throw_invalid_input("pads must have {} elements, two for each axis, got {}", 2 * axes.size(),
                        pads ? pads->size() : size_t{0});
  }
  Shape pads_before(x.rank());
  Shape pads_after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    pads_before[axes[i]] = (*pads)[i];
    pads_after[axes[i]] = (*pads)[axes.size() + i];
  }
  const std::string mode = node.get_string("mode", "constant");
  if (mode == "edge") return pad(x, pads_before, pads_after, PadMode::kEdge);
  if (mode == "reflect") return pad(x, pads_before, pads_after, PadMode::kReflect);
  if (mode == "wrap") return pad(x, pads_before, pads_after, PadMode::kWrap);
  if (mode != "constant")
    throw_invalid_input("mode must be constant, edge, reflect or wrap, got {:?}", mode);
  const Value fill = node.get_optional_input(2);
  return pad(x, pads_before, pads_after,
             fill ? fill : create_scalar_like(x, node.get_float("value", 0)));
}

Value convert_trilu(Context node) {
  const Value offset = node.get_optional_input(1);
  return trilu(node.get_input(0), offset ? offset : create_sizes(node.graph(), {0}, {}),
               node.get_bool("upper", true));
}

}  // namespace

void add_squeeze_converter(StructuredConverterTable& table) { table["Squeeze"] = convert_squeeze; }

void add_shape_converters(ConverterTable& table) {
  table["Concat"] = [](Context n) {
    return concat(n.get_inputs(), n.get_axis(n.get_attribute<int64_t>("axis")));
  };
  table["DepthToSpace"] = [](Context n) {
    return depth_to_space(n.get_input(0), n.get_attribute<int64_t>("blocksize"), is_crd_mode(n));
  };
  table["Expand"] = convert_expand;
  table["Flatten"] = convert_flatten;
  table["Gather"] = [](Context n) { return take(n.get_input(0), n.get_input(1), n.get_axis(0)); };
  table["GatherElements"] = [](Context n) {
    return take_along_axis(n.get_input(0), n.get_input(1), n.get_axis(0));
  };
  table["GatherND"] = [](Context n) {
    return gather_nd(n.get_input(0), n.get_input(1), n.get_int("batch_dims", 0));
  };
  table["Pad"] = convert_pad;
  table["Reshape"] = convert_reshape;
  table["Slice"] = [](Context n) { return convert_slice(require_static_slice_lengths(n)); };
  table["SpaceToDepth"] = [](Context n) {
    return space_to_depth(n.get_input(0), n.get_attribute<int64_t>("blocksize"), is_crd_mode(n));
  };
  table["Split"] = convert_split;
  table["Tile"] = [](Context n) {
    return tile(n.get_input(0), require_static_length(n, {1}, n.get_input(0).rank()).get_sizes(1));
  };
  table["Transpose"] = convert_transpose;
  table["Trilu"] = convert_trilu;
  table["Unsqueeze"] = convert_unsqueeze;
}

}  // namespace tensmith::onnx
