// ATen's views, copies, concatenations and pads.
#include "frontends/aten/converter.h"

namespace tensmith::aten {
namespace {

Value convert_expand(Context node) {
  const Value x = node.get_tensor();
  Shape shape = node.get_sizes("size");
  if (std::ssize(shape) < x.rank()) {
    throw_invalid_input("cannot expand {} to {}", to_string(x.type()), to_string(shape));
  }
  for (int axis = -static_cast<int>(shape.size()); axis < 0; ++axis) {
    SymInt& extent = shape[shape.size() + axis];
    extent = extent == -1 && axis >= -x.rank()
                 ? x.extent(axis)
                 : require_size(node.graph(), extent,
                                "the expanded size must not be negative, got " + to_string(extent));
  }
  return broadcast_to(x, shape);
}

Value convert_view(Context node) {
  return reshape(node.get_tensor(), map(node.get_sizes("size"), [&](const SymInt& extent) {
                   return extent == -1 ? extent
                                       : require_size(node.graph(), extent,
                                                      "each size must be nonnegative or -1, got " +
                                                          to_string(extent));
                 }));
}

// Removes only axes of extent 1. PyTorch traces as if a symbolic extent were not 1, and records no
// guard.
Value convert_squeeze(Context node) {
  const Value x = atleast_1d(node.get_tensor());
  Axes axes = node.has_argument("dim") ? normalize_axes(node.get_ints("dim"), x.rank())
                                       : iota_vector(0, x.rank());
  for (const int axis : axes) {
    const SymInt& extent = x.extent(axis);
    if (extent.is_constant()) continue;
    require_nonnegative(node.graph(), max(extent - 1, 1 - extent) - 1,
                        fmt::format("the model was exported for {} != 1, as squeeze would then "
                                    "remove axis {} of {}; pass squeeze only the axes to remove",
                                    to_string(extent), axis, to_string(x.type())));
  }
  std::erase_if(axes, [&](int axis) { return x.extent(axis) != 1; });
  return squeeze(x, axes);
}

Value convert_slice(Context node, Value x) {
  const int axis = node.get_axis();
  return slice(x, axis, node.has_argument("start") ? node.get_size("start") : 0,
               node.has_argument("end") ? node.get_size("end") : x.extent(axis),
               node.get_int("step"));
}

// The argument "index", counted from the start of the axis "dim".
SymInt get_select_index(Context node) {
  const SymInt& extent = node.get_tensor().extent(node.get_axis());
  const SymInt index = node.get_size("index");
  const SymInt normalized_index = index + extent * clamp(-index, 0, 1);
  const std::string message = fmt::format("index {} is out of range for axis {} of {}",
                                          to_string(index), node.get_axis(), to_string(extent));
  require_nonnegative(node.graph(), extent - 1 - normalized_index, message);
  return require_size(node.graph(), normalized_index, message);
}

Value convert_select_scatter(Context node) {
  const Value x = node.get_tensor();
  const int axis = node.get_axis();
  const Value is_selected = equal(iota_along_axis(node.graph(), x.shape(), axis),
                                  create_sizes(node.graph(), {get_select_index(node)}, {}));
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return where(is_selected,
               unsqueeze(broadcast_to(node.get_tensor("src", x.dtype()), shape), {axis}), x);
}

Value convert_slice_scatter(Context node) {
  const Value x = node.get_tensor();
  const int axis = node.get_axis();
  const Value update =
      broadcast_to(node.get_tensor("src", x.dtype()), convert_slice(node, x).shape());
  const SymInt& extent = x.extent(axis);
  const SymInt& count = update.extent(axis);
  const SymInt start =
      node.has_argument("start") ? slice(x, axis, 0, node.get_size("start"), 1).extent(axis) : 0;
  const int64_t step = node.get_int("step");
  if (step == 1) {
    const SymInt rest = max(extent - start - count, 0);
    return assume_shape(
        concat({narrow(x, axis, 0, start), update, narrow(x, axis, start + count, rest)}, axis),
        x.shape());
  }
  // Dilates `values` by `step` along the axis, and pads them to the extent of `x`.
  auto dilate_and_pad = [&](Value values) {
    Shape before(x.rank() + 1);
    Shape after(x.rank() + 1);
    after[axis + 1] = step - 1;
    Shape runs = values.shape();
    runs[axis] = count * step;
    const Value zero = create_scalar_like(values, 0);
    values = reshape(pad(unsqueeze(values, {axis + 1}), before, after, zero), runs);
    before = after = Shape(x.rank());
    before[axis] = start;
    after[axis] = extent - start - runs[axis];
    return pad(values, before, after, zero);
  };
  const Value true_value = create_scalar(node.graph(), Scalar::from_integer(ir::kBool, 1));
  return where(dilate_and_pad(broadcast_to(true_value, update.shape())), dilate_and_pad(update), x);
}

Value convert_cat(Context node) {
  Values parts =
      map(node.get_tensors("tensors"), [&](Value x) { return cast(x, node.get_promoted_dtype()); });
  if (parts.empty()) throw_invalid_input("tensors must not be empty");
  const Value first = parts[0];
  // PyTorch skips inputs of shape [0], whatever the rank of the others.
  std::erase_if(parts, [](Value x) { return x.shape() == Shape{0}; });
  return parts.empty() ? first
                       : concat(parts, normalize_axis(node.get_int("dim"), parts[0].rank()));
}

Value convert_flip(Context node) {
  Value x = atleast_1d(node.get_tensor());
  for (const int axis : normalize_axes(node.get_ints("dims"), x.rank())) {
    x = reverse(x, axis);
  }
  return x;
}

Value convert_repeat(Context node) {
  const Value x = node.get_tensor();
  const Shape repeats = node.get_shape("repeats");
  return tile(unsqueeze(x, iota_vector(0, static_cast<int>(repeats.size()) - x.rank())), repeats);
}

// The two axes of a diagonal, where it starts on each, and its length.
struct Diagonal {
  explicit Diagonal(Context node)
      : rows(node.get_axis("dim1")),
        columns(node.get_axis("dim2")),
        first_row(std::max<int64_t>(-node.get_int("offset"), 0)),
        first_column(std::max<int64_t>(node.get_int("offset"), 0)),
        others(ir::get_complement_axes(normalize_axes({rows, columns}, node.get_tensor().rank()),
                                       node.get_tensor().rank())),
        length(max(min(node.get_tensor().extent(rows) - first_row,
                       node.get_tensor().extent(columns) - first_column),
                   0)) {}

  int rows;
  int columns;
  int64_t first_row;
  int64_t first_column;
  Axes others;
  SymInt length;
};

Value convert_diagonal(Context node) {
  const Value x = node.get_tensor();
  const Diagonal layout(node);
  return view(x, concatenate(select_indices(x.shape(), layout.others), Shape{layout.length}),
              [&](const Index& i) {
                Index source(x.rank());
                for (size_t k = 0; k < layout.others.size(); ++k) source[layout.others[k]] = i[k];
                source[layout.rows] = i.back() + layout.first_row;
                source[layout.columns] = i.back() + layout.first_column;
                return source;
              });
}

Value convert_diagonal_scatter(Context node) {
  const Value x = node.get_tensor();
  const Diagonal layout(node);
  if (layout.length == 0) return x;
  require_nonnegative(node.graph(), layout.length - 1,
                      fmt::format("the diagonal at offset {} of {} must not be empty",
                                  node.get_int("offset"), to_string(x.type())));
  const Value update =
      broadcast_to(node.get_tensor("src", x.dtype()), convert_diagonal(node).shape());
  const Value broadcast_update = view(update, x.shape(), [&](const Index& i) {
    return concatenate(select_indices(i, layout.others),
                       Index{clamp(i[layout.rows] - layout.first_row, 0, layout.length - 1)});
  });
  const Value distance = iota(node.graph(), x.shape(), [&](const Index& i) {
    return i[layout.rows] - layout.first_row - i[layout.columns] + layout.first_column;
  });
  return where(equal(distance, 0), broadcast_update, x);
}

Value convert_unfold(Context node) {
  const Value x = atleast_1d(node.get_tensor());
  const int axis = node.get_axis("dimension");
  const int64_t size = node.get_int("size");
  const int64_t step = node.get_int("step");
  if (size < 0 || step < 1)
    throw_invalid_input("unfold requires size >= 0 and step >= 1, got {} and {}", size, step);
  Shape shape = concatenate(x.shape(), Shape{size});
  const SymInt last_start = require_size(
      node.graph(), x.extent(axis) - size,
      fmt::format("size {} must not exceed axis {} of {}", size, axis, to_string(x.type())));
  shape[axis] = floor_div(last_start, step) + 1;
  const Value windows = view(x, shape, [&](Index i) {
    i[axis] = i[axis] * step + i.back();
    i.pop_back();
    return i;
  });
  return node.get_tensor().rank() == 0 ? reshape(windows, {size}) : windows;
}

// describe.py accepts only tensors that are contiguous in PyTorch.
Value convert_as_strided(Context node) {
  const Value x = node.get_tensor();
  const Shape shape = node.get_shape("size");
  const Shape strides = node.get_shape("stride");
  if (strides.size() != shape.size())
    throw_invalid_input("stride must have the length of size, {}, got {}", shape.size(),
                        strides.size());
  const SymInt offset =
      node.has_argument("storage_offset") ? node.get_shape("storage_offset")[0] : 0;
  auto get_offset = [&](const Index& i) {
    return std::inner_product(i.begin(), i.end(), strides.begin(), offset);
  };
  const SymInt last = get_offset(map(shape, [](const SymInt& extent) { return extent - 1; }));
  require_nonnegative(
      node.graph(), (get_element_count(x.shape()) - 1 - last) * min(get_element_count(shape), 1),
      fmt::format("size, stride and storage_offset are out of bounds for {}", to_string(x.type())));
  return view(x, shape, [&](const Index& i) { return unravel_index(get_offset(i), x.shape()); });
}

// PyTorch lists pads in pairs, from the last axis backwards.
template <typename Fill>
Value convert_pad(Context node, NodeContext::Name name, Fill fill) {
  const Value x = node.get_tensor();
  const std::vector<SymInt> amounts = node.get_sizes(name);
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.rank()) {
    throw_invalid_input("pad must have at most one pair for each axis of {}, got {}",
                        to_string(x.type()), to_string(amounts));
  }
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    before[x.rank() - 1 - pair] = amounts[2 * pair];
    after[x.rank() - 1 - pair] = amounts[2 * pair + 1];
  }
  if constexpr (std::is_same_v<Fill, PadMode>) {
    // The padding may repeat elements that a negative amount on the other side crops.
    auto get_margins = [](const Shape& amounts) {
      return map(amounts, [](const SymInt& amount) { return max(amount, 0); });
    };
    auto get_crops = [](const Shape& amounts) {
      return map(amounts, [](const SymInt& amount) { return min(amount, 0); });
    };
    return pad(pad(x, get_margins(before), get_margins(after), fill), get_crops(before),
               get_crops(after), fill);
  }
  return pad(x, before, after, fill);
}

}  // namespace

void add_shape_converters(ConverterTable& table) {
  table.add_converter("alias clone detach lift_fresh lift_fresh_copy",
                      [](Context n) { return n.get_tensor(); });
  table.add_converter("_to_copy",
                      [](Context n) { return n.get_tensor("self", n.get_promoted_dtype()); });
  table.add_converter("prims.convert_element_type.default",
                      [](Context n) { return n.get_tensor("a", n.get_promoted_dtype()); });
  table.add_converter("as_strided", convert_as_strided);
  table.add_converter("cat", convert_cat);
  table.add_converter("constant_pad_nd", [](Context n) {
    return convert_pad(n, "pad", n.get_tensor("value", n.get_tensor().dtype()));
  });
  table.add_converter("copy", [](Context n) {
    return broadcast_to(n.get_tensor("src", n.get_promoted_dtype()), n.get_tensor().shape());
  });
  table.add_converter("diagonal diagonal_copy", convert_diagonal);
  table.add_converter("diagonal_scatter", convert_diagonal_scatter);
  table.add_converter("expand", convert_expand);
  table.add_converter("flip", convert_flip);
  table.add_converter("permute permute_copy", [](Context n) {
    return transpose(n.get_tensor(), map(n.get_ints("dims"), [&](int64_t axis) {
                       return normalize_axis(axis, n.get_tensor().rank());
                     }));
  });
  table.add_converter("reflection_pad1d reflection_pad2d reflection_pad3d",
                      [](Context n) { return convert_pad(n, "padding", PadMode::kReflect); });
  table.add_converter("repeat", convert_repeat);
  table.add_converter("replication_pad1d replication_pad2d replication_pad3d",
                      [](Context n) { return convert_pad(n, "padding", PadMode::kEdge); });
  table.add_converter("select.int", [](Context n) {
    return select_index(n.get_tensor(), n.get_axis(), get_select_index(n));
  });
  table.add_converter("select_scatter", convert_select_scatter);
  table.add_converter("slice.Tensor", [](Context n) { return convert_slice(n, n.get_tensor()); });
  table.add_converter("slice_scatter", convert_slice_scatter);
  table.add_converter("split_with_sizes", [](Context n) {
    return split(n.get_tensor(), n.get_axis(), n.get_shape("split_sizes"));
  });
  table.add_converter("squeeze squeeze.dim squeeze.dims", convert_squeeze);
  table.add_converter("unfold unfold_copy", convert_unfold);
  table.add_converter("unsqueeze", [](Context n) {
    return unsqueeze(n.get_tensor(), {normalize_axis(n.get_int("dim"), n.get_tensor().rank() + 1)});
  });
  table.add_converter("view view_copy _unsafe_view", convert_view);
}

}  // namespace tensmith::aten
