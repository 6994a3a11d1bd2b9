// ONNX's Fourier transforms, window functions and mel filters.
#include "frontends/onnx/converters/attributes.h"
#include "ops/signal/fourier.h"
#include "ops/signal/spectral_tables.h"

namespace tensmith::onnx {
namespace {

template <typename T>
T get_single_element(const std::vector<T>& values, size_t input_index) {
  if (values.size() != 1)
    throw_invalid_input("input {} must have one element, got {}", input_index, values.size());
  return values[0];
}

SymInt get_size_input(Context node, size_t input_index) {
  return get_single_element(validate_shape(node.graph(), node.get_sizes(input_index)), input_index);
}

Value convert_dft(Context node) {
  const Value x = node.get_input(0);
  const int axis = node.get_optional_input(2)
                       ? normalize_axis(get_single_element(node.get_ints(2), 2), x.rank())
                       : node.get_axis(node.opset() < 20 ? 1 : -2);
  const bool inverse = node.get_bool("inverse", false);
  const bool onesided = node.get_bool("onesided", false);
  const SymInt default_length = inverse && onesided ? 2 * x.extent(axis) - 2 : x.extent(axis);
  return dft(x, axis, node.get_optional_input(1) ? get_size_input(node, 1) : default_length,
             inverse, onesided);
}

Value convert_stft(Context node) {
  // PyTorch exports a real signal without its last axis.
  const Value signal =
      node.get_input(0).rank() == 2 ? unsqueeze(node.get_input(0), {2}) : node.get_input(0);
  const Value window = node.get_optional_input(2);
  require_rank_at_least(signal, 2, "the signal");
  SymInt length = window ? get_element_count(window.shape()) : signal.extent(1);
  if (node.get_optional_input(3)) {
    const SymInt frame_length = get_size_input(node, 3);
    length = window ? require_equal(node.graph(), length, frame_length,
                                    "the length of window must equal frame_length")
                    : frame_length;
  }
  return stft(signal, window, length, get_size_input(node, 1), node.get_bool("onesided", true));
}

Value cast_to_output_dtype(Context node, Value result) {
  return cast(result, get_dtype_attribute(node, "output_datatype", ir::kFloat32));
}

Value convert_cosine_window(Context node, const std::vector<double>& coefficients) {
  return cast_to_output_dtype(
      node, create_cosine_window(node.graph(), get_size_input(node, 0), coefficients,
                                 node.get_bool("periodic", true)));
}

Value convert_hamming_window(Context node) {
  if (node.opset() < 29) return convert_cosine_window(node, {25.0 / 46, -21.0 / 46});
  return convert_cosine_window(node,
                               {node.get_float("alpha", 0.54F), -node.get_float("beta", 0.46F)});
}

}  // namespace

void add_signal_converters(ConverterTable& table) {
  table["BlackmanWindow"] = [](Context n) { return convert_cosine_window(n, {0.42, -0.5, 0.08}); };
  table["DFT"] = convert_dft;
  table["HammingWindow"] = convert_hamming_window;
  table["HannWindow"] = [](Context n) { return convert_cosine_window(n, {0.5, -0.5}); };
  table["MelWeightMatrix"] = [](Context n) {
    return cast_to_output_dtype(
        n, create_mel_filterbank(get_size_input(n, 0), get_size_input(n, 1), n.get_input(2),
                                 n.get_input(3), n.get_input(4)));
  };
  table["STFT"] = convert_stft;
}

}  // namespace tensmith::onnx
