// Tensor.view(dtype). Between types of different widths, the last axis grows or shrinks, and the
// smaller elements are the little-endian bit fields of the larger ones.
#include "frontends/aten/converter.h"

namespace tensmith::aten {
namespace {

DType get_unsigned_dtype(DType dtype) { return {DType::Kind::kUInt, dtype.bits}; }

Value split_elements(Value x, DType dtype) {
  const int64_t field_count = x.dtype().bits / dtype.bits;
  const Value words = unsqueeze(bit_cast(x, get_unsigned_dtype(x.dtype())), {x.rank()});
  const Value shifts =
      iota(x.graph(), {field_count}, [&](const Index& i) { return i[0] * dtype.bits; });
  const Value fields = apply_binary(ScalarOp::kShiftRight, words, cast(shifts, words.dtype()));
  return bit_cast(cast(fields, get_unsigned_dtype(dtype)), dtype);
}

Value join_elements(Value x, DType dtype) {
  const int field_count = dtype.bits / x.dtype().bits;
  const Value fields =
      reshape(cast(bit_cast(x, get_unsigned_dtype(x.dtype())), get_unsigned_dtype(dtype)),
              concatenate(subrange(x.shape(), 0, x.rank() - 1),
                          Shape{floor_div(x.extent(-1), field_count), field_count}));
  Value words = select_index(fields, x.rank(), 0);
  for (int i = 1; i < field_count; ++i)
    words = words | apply_binary(ScalarOp::kShiftLeft, select_index(fields, x.rank(), i),
                                 i * x.dtype().bits);
  return bit_cast(words, dtype);
}

// Keeps the first `kept_rank` axes and flattens the others, then splits off `last_extent` if not 1.
Value reshape_tail(Value x, int kept_rank, int64_t last_extent) {
  const SymInt count = get_element_count(subrange(x.shape(), kept_rank));
  const Shape tail =
      last_extent == 1 ? Shape{count} : Shape{floor_div(count, last_extent), last_extent};
  return reshape(x, concatenate(subrange(x.shape(), 0, kept_rank), tail));
}

Value convert_view_dtype(Context node) {
  const Type& result_type = node.get_result_type(0);
  // Complex tensors have one more axis, for the two parts.
  const int rank = static_cast<int>(result_type.shape.size()) - (result_type.is_complex ? 1 : 0);
  const int kept_rank = std::max(rank - 1, 0);
  const DType dtype = node.get_promoted_dtype();
  Value x = reshape_tail(node.get_tensor(), kept_rank, 1);
  if (x.dtype().bits == dtype.bits) {
    x = bit_cast(x, dtype);
  } else {
    x = x.dtype().bits > dtype.bits ? split_elements(x, dtype) : join_elements(x, dtype);
  }
  if (!result_type.is_complex) return reshape_tail(x, kept_rank, 1);
  return rank == 0 ? x : reshape_tail(x, kept_rank, 2);
}

}  // namespace

void add_bitcast_converters(ConverterTable& table) {
  table.add_converter("view.dtype view_copy.dtype", [](Context n) {
    return n.is_result_used(0) ? convert_view_dtype(n) : Value();
  });
}

}  // namespace tensmith::aten
