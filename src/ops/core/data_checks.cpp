#include "ops/core/data_checks.h"

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::ops {
namespace {

void require_all_false(Value flags, const std::string& message) {
  const Value count = sum(cast(flags, ir::kInt64), iota_vector(0, flags.rank()));
  flags.graph().add_shape_assert(read_integer(reshape(count, {})), message);
}

bool is_nonzero_constant(Value x) {
  while (x.node().is_unpadded_view()) x = x.get_operand(0);
  const auto* constant = x.node().as<ir::Constant>();
  if (constant == nullptr) return false;
  for (size_t offset = 0; offset < constant->bytes; offset += x.dtype().get_byte_size()) {
    if (Scalar::load(x.dtype(), constant->data.get() + offset).bits == 0) return false;
  }
  return true;
}

}  // namespace

void require_in_range(Value x, const SymInt& low, const SymInt& high, const std::string& message) {
  Graph& graph = x.graph();
  x = cast(x, ir::kInt64);
  require_all_false((x < create_sizes(graph, {low}, {})) | (x > create_sizes(graph, {high}, {})),
                    message);
}

void require_nonzero_divisor(Value divisor) {
  if (!divisor.dtype().is_integer() || is_nonzero_constant(divisor)) return;
  require_all_false(equal(divisor, 0), "integer division by zero: the divisor contains 0");
}

}  // namespace tensmith::ops
