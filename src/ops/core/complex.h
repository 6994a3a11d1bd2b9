// Complex arithmetic on real tensors.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// The two parts have the same float type, and broadcast against each other.
struct Complex {
  Value real;
  Value imaginary;
};

// Converts from and to the interleaved form, in which a last axis of extent 2 holds the parts.
Complex split_complex(Value interleaved);
Value interleave_complex(const Complex& z);

Complex add_complex(const Complex& lhs, const Complex& rhs);
Complex multiply_complex(const Complex& lhs, const Complex& rhs);
Complex divide_complex(const Complex& dividend, const Complex& divisor);
Complex make_polar(Value magnitude, Value angle);
// The absolute value, without overflow or underflow of the squares.
Value compute_magnitude(const Complex& z);
// The principal square root.
Complex compute_square_root(const Complex& z);

}  // namespace tensmith::ops
