// Discrete Fourier transforms. The last axis holds the real component and, if its extent is 2, the
// imaginary one.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Truncates or zero-pads `axis` to `length`, and transforms it. The inverse divides by `length`.
// With `onesided` the signal is real and the spectrum holds its first length / 2 + 1 bins.
Value dft(Value x, int axis, const SymInt& length, bool inverse, bool onesided);

// [n, sample, part] to [n, frame, bin, part]. `window` is a vector of `length`, or empty.
Value stft(Value signal, Value window, const SymInt& length, const SymInt& step, bool onesided);

}  // namespace tensmith::ops
