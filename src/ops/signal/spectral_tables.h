// Window functions and mel filterbanks, in float64.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// The sum over k of coefficients[k] * cos(2 pi k i / period), as Hann's, Hamming's and Blackman's
// windows are. The period is `length` if `periodic`, and otherwise one less.
Value create_cosine_window(Graph& graph, const SymInt& length,
                           const std::vector<double>& coefficients, bool periodic);

// [bin of a one-sided DFT of `length`, band]: triangular filters, evenly spaced on the mel scale,
// with vertices at integer bins. The three frequencies are scalars, in hertz.
Value create_mel_filterbank(const SymInt& bands, const SymInt& length, Value sample_rate,
                            Value lower_edge_hertz, Value upper_edge_hertz);

}  // namespace tensmith::ops
