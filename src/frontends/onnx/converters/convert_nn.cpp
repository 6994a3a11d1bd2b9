// ONNX's matmul, convolution and pooling operators.
#include "frontends/onnx/converters/attributes.h"
#include "frontends/onnx/converters/delegation.h"
#include "ops/core/reductions.h"
#include "ops/linalg/determinant.h"
#include "ops/linalg/einsum.h"
#include "ops/linalg/matmul.h"
#include "ops/nn/conv_transpose.h"
#include "ops/vision/sampling.h"

namespace tensmith::onnx {
namespace {

enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

AutoPad get_auto_pad(Context node) {
  using enum AutoPad;
  return get_enum_attribute<AutoPad>(node, "auto_pad",
                                     {{"NOTSET", kNotSet},
                                      {"", kNotSet},
                                      {"VALID", kValid},
                                      {"SAME_UPPER", kSameUpper},
                                      {"SAME_LOWER", kSameLower}});
}

// Uses the `pads` attribute only if auto_pad is NOTSET.
Window get_explicit_window(Context node, Integers extents) {
  const size_t rank = extents.size();
  const bool has_explicit_pads = get_auto_pad(node) == AutoPad::kNotSet;
  const Integers pads =
      has_explicit_pads ? node.get_ints("pads", Integers(2 * rank)) : Integers(2 * rank);
  const auto middle = pads.begin() + pads.size() / 2;
  return {.extents = std::move(extents),
          .strides = node.get_ints("strides", Integers(rank, 1)),
          .dilations = node.get_ints("dilations", Integers(rank, 1)),
          .pads_before = Shape(pads.begin(), middle),
          .pads_after = Shape(middle, pads.end()),
          .ceil_mode = has_explicit_pads && node.get_bool("ceil_mode", false)};
}

Window get_window(Context node, Integers extents) {
  Window window = get_explicit_window(node, std::move(extents));
  const AutoPad pad_mode = get_auto_pad(node);
  if (pad_mode == AutoPad::kSameUpper || pad_mode == AutoPad::kSameLower) {
    window.set_same_padding(node.get_input(0), pad_mode == AutoPad::kSameUpper);
  }
  return window;
}

Window get_pool_window(Context node) {
  Window window = get_window(node, node.get_attribute<Integers>("kernel_shape"));
  window.allow_small_input = true;
  return window;
}

Value convert_average_pool(Context node) {
  const Value x = node.get_input(0);
  const Window window = get_pool_window(node);
  const bool count_include_pad = node.get_bool("count_include_pad", false);
  // Before opset 19, ONNX Runtime counts window elements outside a smaller input as padding.
  if (count_include_pad && !window.ceil_mode && node.opset() < 19) {
    const Value total = sum_pool(x, window);
    return total / get_element_count(Shape(window.extents.begin(), window.extents.end())).value();
  }
  return average_pool(x, window, count_include_pad);
}

Integers get_kernel_shape(Context node) {
  const Value weights = node.get_input(1);
  require_rank_at_least(weights, 3, "the weights");
  const Shape extents = subrange(weights.shape(), 2);
  if (!is_static(extents))
    throw_unsupported("the kernel shape must be static, got {}", to_string(extents));
  return map(extents, [](const SymInt& extent) { return extent.value(); });
}

Value convert_deform_conv(Context node) {
  return deformable_convolution(
      node.get_input(0), node.get_input(1), node.get_optional_input(3),
      get_window(node, get_kernel_shape(node)), node.get_int("group", 1),
      {node.get_input(2), node.get_optional_input(4), node.get_int("offset_group", 1)});
}

Value convert_conv_transpose(Context node) {
  const Value x = node.get_input(0);
  Window window = get_explicit_window(node, get_kernel_shape(node));
  Shape extents = compute_transposed_extents(x, window);
  const size_t rank = extents.size();
  const Integers output_padding = node.get_ints("output_padding", Integers(rank));
  // Some exporters include the batch and channel dimensions.
  const Integers output_shape = node.get_ints("output_shape", {});
  if (output_padding.size() != rank ||
      (!output_shape.empty() && output_shape.size() != rank && output_shape.size() != rank + 2)) {
    throw_invalid_input(
        "output_padding and output_shape must have one element for each of the {} spatial "
        "axes, got {} and {}",
        rank, output_padding.size(), output_shape.size());
  }
  const AutoPad pad_mode = get_auto_pad(node);
  const bool is_same = pad_mode == AutoPad::kSameUpper || pad_mode == AutoPad::kSameLower;
  for (size_t axis = 0; axis < rank; ++axis) {
    extents[axis] += output_padding[axis];
    if (output_shape.empty() && !is_same) continue;
    const SymInt cropped_extent = output_shape.empty()
                                      ? x.extent(axis + 2) * window.strides[axis]
                                      : output_shape[output_shape.size() - rank + axis];
    set_transposed_same_padding(window, axis, extents[axis], cropped_extent,
                                pad_mode == AutoPad::kSameUpper);
    extents[axis] = cropped_extent;
  }
  return conv_transpose(x, node.get_input(1), node.get_optional_input(2), window,
                        node.get_int("group", 1), extents);
}

Value convert_max_unpool(Context node) {
  const Value x = node.get_input(0);
  const Shape unpooled_extents = compute_transposed_extents(x, get_pool_window(node));
  const Shape shape = node.get_optional_input(2)
                          ? node.get_sizes(2)
                          : concatenate(subrange(x.shape(), 0, 2), unpooled_extents);
  return max_unpool(x, node.get_input(1), validate_shape(node.graph(), shape));
}

Value convert_col2im(Context node) {
  return col2im(node.get_input(0), get_explicit_window(node, node.get_ints(2)),
                validate_shape(node.graph(), node.get_sizes(1)));
}

Axes get_spatial_axes(Context node) { return iota_vector(2, node.get_input(0).rank()); }

// Computes sum_function(|x|^p)^(1/p).
Value compute_lp_norm(Context node, const std::function<Value(Value)>& sum_function) {
  const Value x = node.get_input(0);
  const auto order = static_cast<double>(node.get_int("p", 2));
  return power(sum_function(power(abs(x), create_scalar_like(x, order))),
               create_scalar_like(x, 1 / order));
}

}  // namespace

Value convert_gemm(Context node) {
  auto get_operand = [&](size_t input_index, const char* transpose_attribute) {
    const Value x = node.get_input(input_index);
    const bool is_transposed = node.get_bool(transpose_attribute, false) && x.rank() > 1;
    return is_transposed ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
  };
  if (node.get_input(1).rank() != 2) {
    throw_invalid_input("input 1 must have rank 2, got {}", to_string(node.get_input(1).type()));
  }
  const Value product =
      matmul(get_operand(0, "transA"), get_operand(1, "transB")) * node.get_float("alpha", 1);
  const Value addend = node.get_optional_input(2);
  const double beta = node.get_float("beta", 1);
  return addend && beta != 0 ? product + broadcast_to(addend * beta, product.shape()) : product;
}

Value convert_conv(Context node) {
  return convolution(node.get_input(0), node.get_input(1), node.get_optional_input(2),
                     get_window(node, get_kernel_shape(node)), node.get_int("group", 1));
}

Results convert_max_pool(Context node) {
  const Window window = get_pool_window(node);
  const Value max_values = max_pool(node.get_input(0), window);
  if (!node.is_output_used(1)) return max_values;
  return Values{max_values,
                max_pool_indices(node.get_input(0), window, node.get_bool("storage_order", false))};
}

void add_nn_converters(ConverterTable& table) {
  table["AveragePool"] = convert_average_pool;
  table["Col2Im"] = convert_col2im;
  table["Conv"] = convert_conv;
  table["ConvTranspose"] = convert_conv_transpose;
  table["DeformConv"] = convert_deform_conv;
  table["Det"] = [](Context n) { return determinant(n.get_input(0)); };
  table["Einsum"] = [](Context n) {
    return einsum(n.get_attribute<std::string>("equation"), n.get_inputs());
  };
  table["Gemm"] = convert_gemm;
  table["GlobalAveragePool"] = [](Context n) { return mean(n.get_input(0), get_spatial_axes(n)); };
  table["GlobalLpPool"] = [](Context n) {
    return compute_lp_norm(n, [&](Value x) { return sum(x, get_spatial_axes(n)); });
  };
  table["GlobalMaxPool"] = [](Context n) {
    return reduce(ScalarOp::kMax, n.get_input(0), get_spatial_axes(n));
  };
  table["LpPool"] = [](Context n) {
    return compute_lp_norm(n, [&](Value x) { return sum_pool(x, get_pool_window(n)); });
  };
  table["LRN"] = [](Context n) {
    return local_response_norm(n.get_input(0), n.get_attribute<int64_t>("size"),
                               n.get_float("alpha", 1e-4F), n.get_float("beta", 0.75),
                               n.get_float("bias", 1));
  };
  table["MatMul"] = [](Context n) { return matmul(n.get_input(0), n.get_input(1)); };
  table["MaxPool"] = convert_max_pool;
  table["MaxUnpool"] = convert_max_unpool;
}

}  // namespace tensmith::onnx
