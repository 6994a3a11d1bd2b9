// ATen's three FFT operators, to which all of torch.fft and torch.stft decompose. Complex tensors
// are in the interleaved form of complex_nodes.h.
#include "frontends/aten/converter.h"
#include "ops/core/interpolation.h"
#include "ops/signal/fourier.h"

namespace tensmith::aten {
namespace {

// In the order of the argument "dim", of which a real transform takes the last.
Axes get_transformed_axes(Context node, int signal_rank) {
  return map(node.get_ints("dim"), [&](int64_t axis) { return normalize_axis(axis, signal_rank); });
}

Value transform_complex_axes(Value z, const Axes& axes, bool is_inverse) {
  for (const int axis : axes) z = dft(z, axis, z.extent(axis), is_inverse, false);
  return z;
}

// `lengths` are those of the signal. dft has already divided an inverse by them.
Value apply_normalization(Context node, Value z, const Shape& lengths, bool is_inverse) {
  constexpr int64_t kUnscaled = 0;
  constexpr int64_t kOrthonormal = 1;
  const int64_t mode = node.get_int("normalization");
  if (mode != kOrthonormal && (mode == kUnscaled) != is_inverse) return z;
  const Value length = cast_size(node.graph(), get_element_count(lengths), z.dtype());
  const Value factor = mode == kOrthonormal ? sqrt(length) : length;
  return is_inverse ? z * factor : z / factor;
}

Value convert_complex_to_complex(Context node) {
  const Value z = node.get_operand();
  const Axes axes = get_transformed_axes(node, z.rank() - 1);
  const bool is_inverse = !node.get_bool("forward");
  return apply_normalization(node, transform_complex_axes(z, axes, is_inverse),
                             select_indices(z.shape(), axes), is_inverse);
}

Value convert_real_to_complex(Context node) {
  const Value x = node.get_operand();
  const Axes axes = get_transformed_axes(node, x.rank());
  if (axes.empty()) throw_invalid_input("dim must contain at least one axis");
  const Value spectrum = dft(unsqueeze(x, {x.rank()}), axes.back(), x.extent(axes.back()), false,
                             node.get_bool("onesided"));
  return apply_normalization(
      node, transform_complex_axes(spectrum, subrange(axes, 0, axes.size() - 1), false),
      select_indices(x.shape(), axes), false);
}

Value convert_complex_to_real(Context node) {
  const Value z = node.get_operand();
  const Axes axes = get_transformed_axes(node, z.rank() - 1);
  if (axes.empty()) throw_invalid_input("dim must contain at least one axis");
  const Value x = dft(transform_complex_axes(z, subrange(axes, 0, axes.size() - 1), true),
                      axes.back(), node.get_shape("last_dim_size")[0], true, true);
  return apply_normalization(node, squeeze(x, {x.rank() - 1}), select_indices(x.shape(), axes),
                             true);
}

}  // namespace

void add_fourier_converters(ConverterTable& table) {
  table.add_converter("_fft_c2c", convert_complex_to_complex);
  table.add_converter("_fft_c2r", convert_complex_to_real);
  table.add_converter("_fft_r2c", convert_real_to_complex);
  // The imaginary part of a conjugate view.
  table.add_converter("_neg_view", [](Context n) { return -n.get_operand(); });
}

}  // namespace tensmith::aten
