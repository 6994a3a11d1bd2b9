// A short DFT is one matmul. A long one is factored into short ones (Cooley-Tukey), and one that
// cannot be factored becomes a convolution of a length that can (Bluestein). This file uses the
// planar layout [..., component, element], so that loads are contiguous.
#include "ops/signal/fourier.h"

#include <cmath>
#include <numbers>

#include "ops/core/elementwise.h"
#include "ops/core/interpolation.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

constexpr int64_t kMaxDirectLength = 256;
// A smaller radix needs less arithmetic, but each factor is a pass over memory.
constexpr int64_t kPreferredFactor = 64;

// Factors of about equal size, or none if a prime factor exceeds kMaxDirectLength.
Shape factorize_length(int64_t length) {
  if (length <= kMaxDirectLength) return {length};
  std::vector<int64_t> primes;
  int64_t remaining = length;
  for (int64_t prime = 2; prime <= kMaxDirectLength; ++prime) {
    for (; remaining % prime == 0; remaining /= prime) primes.push_back(prime);
  }
  if (remaining != 1) return {};
  std::ranges::reverse(primes);
  for (size_t count = 2;; ++count) {
    std::vector<int64_t> factors(count, 1);
    for (const int64_t prime : primes) *std::ranges::min_element(factors) *= prime;
    if (std::ranges::max(factors) <= std::max(kPreferredFactor, primes[0])) {
      return {factors.begin(), factors.end()};
    }
  }
}

// Small factors whose product is at least `min_length`.
Shape factorize_padded_length(Graph& graph, const SymInt& min_length) {
  if (min_length.is_constant()) {
    // Rounding up to three significant bits leaves only small primes.
    int64_t unit = 1;
    while (unit < min_length.value() / 8) unit *= 2;
    return factorize_length((ceil_div(min_length, unit) * unit).value());
  }
  // The number of passes is fixed, so their length grows: for a million elements it is 128.
  const Value size = cast_size(graph, min_length, ir::kFloat64);
  const SymInt root =
      read_integer(cast(power(size, create_scalar_like(size, 1.0 / 3)), ir::kInt64));
  const SymInt radix = require_size(graph, root, "the DFT length must not be negative") + 1;
  return {max(ceil_div(min_length, radix * radix), 1), radix, radix};
}

// Truncates or zero-pads the last axis.
Value resize_last_axis(Value z, const SymInt& length) {
  if (is_provably_nonnegative(z.extent(-1) - length)) return narrow(z, z.rank() - 1, 0, length);
  Shape after(z.rank());
  after.back() = length - z.extent(-1);
  return pad(z, Shape(z.rank()), after, create_scalar_like(z, 0));
}

Value multiply_planar_complex(Value z, Value w) {
  if (z.extent(-2) == 1) return z * w;
  auto get_component = [&](int index) { return narrow(w, w.rank() - 2, index, 1); };
  const Value signs = iota(z.graph(), {2, 1}, [](const Index& i) { return 2 * i[0] - 1; });
  return z * get_component(0) +
         narrow(z, z.rank() - 2, 1, 2, -1) * (get_component(1) * cast(signs, z.dtype()));
}

// A real signal's DC and Nyquist bins are real. Rounding errors there would flip their phases.
Value zero_dc_and_nyquist_imaginary(Value spectrum, const SymInt& length) {
  const Shape shape = subrange(spectrum.shape(), spectrum.rank() - 2);
  const Value retained = iota(spectrum.graph(), shape, [&](const Index& i) {
    return 1 - i[0] + floor_mod(2 * i[1], length);
  });
  return where(retained > 0, spectrum, 0);
}

class DftBuilder {
 public:
  // `direction` is 1 for the forward transform and -1 for the inverse, which is not scaled here.
  DftBuilder(Value z, int direction)
      : graph_(z.graph()), dtype_(z.dtype()), direction_(direction) {}

  // The first `component_count` components of the first `bins` bins. `z` has at most `length`
  // elements.
  Value build_transform(Value z, const SymInt& length, const SymInt& bins,
                        int component_count) const {
    const Shape factors = length.is_constant() ? factorize_length(length.value()) : Shape();
    if (factors.size() == 1) return build_direct_dft(z, length, bins, component_count);
    const Value all =
        factors.empty() ? build_bluestein(z, length, bins) : build_cooley_tukey(z, factors, bins);
    return narrow(z.extent(-2) == 1 ? zero_dc_and_nyquist_imaginary(all, length) : all,
                  all.rank() - 2, 0, component_count);
  }

 private:
  using Angle = std::function<SymInt(const Index&)>;

  // cos(2 pi (direction * steps / period + quadrants / 4)). Range reduction is in integers, so that
  // it is accurate and the zeros are exact.
  Value compute_cosines(const Shape& shape, const SymInt& period, const Angle& steps,
                        const Angle& quadrants) const {
    const Value reduced = iota(graph_, shape, [&](const Index& i) {
      return floor_mod(4 * direction_ * steps(i) + quadrants(i) * period, 4 * period);
    });
    const Value angle = cast(reduced, ir::kFloat64) / cast_size(graph_, period, ir::kFloat64);
    const Value cosine = apply_op(ScalarOp::kCos, {angle * (std::numbers::pi / 2)});
    return cast(where(equal(abs(angle - 2), 1), 0, cosine), dtype_);
  }

  // exp(-2 pi i direction steps / period), with the components on axis -2.
  Value compute_twiddle_factors(const Shape& shape, const SymInt& period,
                                const Angle& steps) const {
    return compute_cosines(shape, period, steps, [](const Index& i) { return i[i.size() - 2]; });
  }

  Value build_direct_dft(Value z, const SymInt& length, const SymInt& bins,
                         int component_count) const {
    const Shape reduction_shape = subrange(z.shape(), z.rank() - 2);
    const Value matrix = compute_cosines(
        concatenate(reduction_shape, Shape{component_count, bins}), length,
        [](const Index& i) { return i[1] * i[3]; }, [](const Index& i) { return i[2] - i[0]; });
    const Shape rows = subrange(z.shape(), 0, z.rank() - 2);
    const Shape columns = {component_count * bins};
    const Value product = graph_.add(ir::Contraction{.reduction_rank = 2},
                                     {z, reshape(matrix, concatenate(reduction_shape, columns))},
                                     {dtype_, concatenate(rows, columns)});
    return reshape(product, concatenate(rows, Shape{component_count, bins}));
  }

  // Element a * remaining + b contributes to bin c + first * d. One matmul maps a to c, followed by
  // a DFT from b to d for each c.
  Value build_cooley_tukey(Value z, const Shape& factors, const SymInt& bins) const {
    const SymInt length = get_element_count(factors);
    if (factors.size() == 1) return build_direct_dft(z, length, bins, 2);
    const SymInt& first = factors[0];
    const SymInt remaining = get_element_count(subrange(factors, 1));
    const int leading_rank = z.rank() - 2;
    const Value split =
        reshape(resize_last_axis(z, length),
                concatenate(subrange(z.shape(), 0, leading_rank + 1), Shape{first, remaining}));
    const Value twiddled = multiply_planar_complex(
        build_direct_dft(move_axis(split, leading_rank + 2, leading_rank), first, first, 2),
        compute_twiddle_factors({remaining, 2, first}, length,
                                [](const Index& i) { return i[0] * i[2]; }));
    const Axes lead_axes = iota_vector(0, leading_rank);
    const SymInt remaining_bins = bins == length ? remaining : ceil_div(bins, first);
    const Value transformed = build_cooley_tukey(
        transpose(twiddled,
                  concatenate(lead_axes, Axes{leading_rank + 2, leading_rank + 1, leading_rank})),
        subrange(factors, 1), remaining_bins);
    const Value merged = reshape(
        move_axis(transformed, leading_rank, leading_rank + 2),
        concatenate(subrange(z.shape(), 0, leading_rank), Shape{2, remaining_bins * first}));
    return narrow(merged, leading_rank + 1, 0, bins);
  }

  // Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between two chirps.
  Value build_bluestein(Value z, const SymInt& length, const SymInt& bins) const {
    const Shape factors = factorize_padded_length(graph_, length + bins - 1);
    const SymInt period = get_element_count(factors);
    auto compute_chirp = [&](const SymInt& count) {
      return compute_twiddle_factors({2, count}, 2 * length,
                                     [](const Index& i) { return i[1] * i[1]; });
    };
    const Value filter = compute_twiddle_factors({1, 2, period}, 2 * length, [&](const Index& i) {
      const SymInt lag = i[2] - period * clamp(i[2] - bins + 1, 0, 1);
      return -lag * lag;
    });
    const Value spectrum = multiply_planar_complex(
        build_cooley_tukey(multiply_planar_complex(z, compute_chirp(z.extent(-1))), factors,
                           period),
        build_cooley_tukey(filter, factors, period) / cast_size(graph_, period, dtype_));
    return multiply_planar_complex(
        DftBuilder(z, -direction_).build_cooley_tukey(spectrum, factors, bins),
        compute_chirp(bins));
  }

  Graph& graph_;
  DType dtype_;
  int direction_;
};

}  // namespace

Value dft(Value x, int axis, const SymInt& length, bool inverse, bool onesided) {
  Graph& graph = x.graph();
  if (axis >= x.rank() - 1 || (x.extent(-1) != 1 && x.extent(-1) != 2) || x.dtype().is_integer()) {
    throw_invalid_input(
        "cannot compute the DFT along axis {} of {}: expected a floating-point input with a last "
        "extent of 1 or 2, and an axis before the last",
        axis, to_string(x.type()));
  }
  require_nonnegative(graph, length - 1,
                      fmt::format("the DFT length must be positive, got {}", to_string(length)));
  const SymInt half = floor_div(length, 2) + 1;
  const bool has_real_output = inverse && onesided;
  // The new leading axis is the M axis that a matmul requires.
  Value z = unsqueeze(move_axis(promote_to_float(x), axis, x.rank() - 1), {0});
  z = narrow(z, x.rank(), 0, min(z.extent(-1), has_real_output ? half : length));
  if (has_real_output) {
    // Each bin except DC and Nyquist also represents its conjugate.
    const Value multiplicity = iota(graph, {z.extent(-1)}, [&](const Index& i) {
      return 1 + min(min(i[0], length - 2 * i[0]), 1);
    });
    z = z * cast(multiplicity, z.dtype());
  }
  z = DftBuilder(z, inverse ? -1 : 1)
          .build_transform(z, length, onesided && !inverse ? half : length,
                           has_real_output ? 1 : 2);
  if (inverse) z = z / cast_size(graph, length, z.dtype());
  return cast(move_axis(squeeze(z, {0}), x.rank() - 1, axis), x.dtype());
}

Value stft(Value signal, Value window, const SymInt& length, const SymInt& step, bool onesided) {
  Graph& graph = signal.graph();
  if (signal.rank() != 3) {
    throw_invalid_input("the signal must have 3 dimensions, got {}", to_string(signal.type()));
  }
  require_nonnegative(graph, min(step, length) - 1,
                      fmt::format("frame_step and frame_length must be positive, got {} and {}",
                                  to_string(step), to_string(length)));
  const SymInt last_start = signal.extent(1) - length;
  require_nonnegative(graph, last_start,
                      fmt::format("frame_length {} must not exceed axis 1 of the signal {}",
                                  to_string(length), to_string(signal.type())));
  const Shape shape = {signal.extent(0), floor_div(last_start, step) + 1, length, signal.extent(2)};
  Value frames = view(promote_to_float(signal), shape,
                      [&](const Index& i) { return Index{i[0], i[1] * step + i[2], i[3]}; });
  if (window) frames = frames * reshape(promote_to_float(window), {length, 1});
  return cast(dft(frames, 2, length, false, onesided), signal.dtype());
}

}  // namespace tensmith::ops
