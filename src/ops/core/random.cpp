#include "ops/core/random.h"

#include <cmath>
#include <numbers>

#include "ir/sym/random_seed.h"
#include "ops/core/elementwise.h"
#include "ops/core/interpolation.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// Output number `counter` of the SplitMix64 generator (Steele, Lea and Flood) seeded with `key`.
Value generate_random_bits(Value key, Value counter) {
  auto create_uint64 = [&](uint64_t bits) {
    return create_scalar(key.graph(), Scalar{ir::kUInt64, bits});
  };
  auto xor_shift = [](Value x, int shift) {
    return apply_binary(ScalarOp::kXor, x, apply_binary(ScalarOp::kShiftRight, x, shift));
  };
  Value bits = key + (cast(counter, ir::kUInt64) + 1) * create_uint64(0x9E3779B97F4A7C15U);
  bits = xor_shift(bits, 30) * create_uint64(0xBF58476D1CE4E5B9U);
  bits = xor_shift(bits, 27) * create_uint64(0x94D049BB133111EBU);
  return xor_shift(bits, 31);
}

}  // namespace

Value derive_key(Value key, Value stream_id) { return generate_random_bits(key, stream_id); }

Value draw_random_key(Graph& graph) {
  // The node count distinguishes the keys of one graph, and the source node those of different
  // bodies.
  const uint64_t stream = hash_combine(std::hash<std::string>()(graph.source_node()), graph.size());
  const Value seed = cast(create_sizes(graph, {ir::get_random_seed_variable()}, {}), ir::kUInt64);
  return derive_key(seed, create_scalar(graph, Scalar{ir::kUInt64, stream}));
}

Value random_uniform(Value key, const Shape& shape, DType dtype) {
  const Value counter =
      iota(key.graph(), shape, [&](const Index& i) { return ravel_index(i, shape); });
  // One bit fewer than the type holds, so that the middle of each interval is exact.
  const bool is_float64 = dtype == ir::kFloat64;
  const int bits = is_float64 ? 52 : 23;
  const Value interval =
      cast(apply_binary(ScalarOp::kShiftRight, generate_random_bits(key, counter), 64 - bits),
           is_float64 ? ir::kInt64 : ir::kInt32);
  return (cast(interval, dtype) + 0.5) * std::ldexp(1.0, -bits);
}

// Box and Muller's transform.
Value random_normal(Value key, const Shape& shape, DType dtype) {
  auto draw_uniform = [&](int stream) {
    return random_uniform(derive_key(key, create_scalar_like(key, stream)), shape, dtype);
  };
  return sqrt(-2 * log(draw_uniform(0))) *
         apply_op(ScalarOp::kCos, {draw_uniform(1) * (2 * std::numbers::pi)});
}

Value random_bernoulli(Value key, Value probability) {
  probability = promote_to_float(probability);
  return random_uniform(key, probability.shape(), probability.dtype()) < probability;
}

// The Gumbel-max trick.
Value random_categorical(Value key, Value logits, const SymInt& count) {
  if (logits.rank() != 2)
    throw_invalid_input("the logits must have 2 dimensions, got {}", to_string(logits.type()));
  require_nonnegative(key.graph(), count,
                      "the sample count must not be negative, got " + to_string(count));
  logits = unsqueeze(promote_to_float(logits), {1});
  const Value uniform =
      random_uniform(key, {logits.extent(0), count, logits.extent(2)}, logits.dtype());
  return squeeze(arg_reduce(ScalarOp::kMax, logits - log(-log(uniform)), 2, false), {2});
}

}  // namespace tensmith::ops
