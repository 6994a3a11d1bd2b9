#include "schedule/cpu/shuffles.h"

#include <bit>

#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

using loop::Value;

// Exchanges the vector index with one bit of the lane index.
std::pair<Value, Value> emit_butterfly_shuffle(loop::Builder& builder, Value first, Value second,
                                               int bit) {
  const int size = first.type.lanes;
  const auto low = map(iota_vector(0, size),
                       [&](int lane) { return (lane & bit) != 0 ? size + lane - bit : lane; });
  const auto high = map(low, [&](int lane) { return lane + bit; });
  return {builder.shuffle(first, second, low), builder.shuffle(first, second, high)};
}

// The elements at `positions` in the concatenation of `vectors`.
Value gather_lanes(loop::Builder& builder, const std::vector<Value>& vectors,
                   const std::vector<int>& positions) {
  const int size = vectors[0].type.lanes;
  const int first = positions[0] / size;
  Value result = vectors[first];
  std::vector<int> lanes = map(positions, [&](int position) { return position % size; });
  for (int source = 0; source < std::ssize(vectors); ++source) {
    auto is_in_source = [&](int position) { return position / size == source; };
    if (source == first || std::ranges::none_of(positions, is_in_source)) continue;
    for (int lane = 0; lane < size; ++lane) {
      if (is_in_source(positions[lane])) lanes[lane] = size + positions[lane] % size;
    }
    result = builder.shuffle(result, vectors[source], lanes);
    lanes = iota_vector(0, size);
  }
  return result;
}

}  // namespace

void transpose_vectors(loop::Builder& builder, std::vector<Value>& rows) {
  for (int bit = 1; bit < std::ssize(rows); bit *= 2) {
    for (int row = 0; row < std::ssize(rows); ++row) {
      if ((row & bit) == 0)
        std::tie(rows[row], rows[row + bit]) =
            emit_butterfly_shuffle(builder, rows[row], rows[row + bit], bit);
    }
  }
}

std::vector<Value> interleave_rows(loop::Builder& builder, const std::vector<Value>& rows) {
  const int count = static_cast<int>(rows.size());
  if (count == 1) return rows;
  const int size = rows[0].type.lanes;
  const int upper = static_cast<int>(std::bit_floor(rows.size() - 1));
  const auto halves = concatenate(interleave_rows(builder, subrange(rows, 0, upper)),
                                  interleave_rows(builder, subrange(rows, upper)));
  return map(iota_vector(0, count), [&](int vector) {
    return gather_lanes(
        builder, halves, map(iota_vector(vector * size, (vector + 1) * size), [&](int i) {
          const int column = i / count;
          const int row = i % count;
          return row < upper ? column * upper + row
                             : upper * size + column * (count - upper) + row - upper;
        }));
  });
}

Value sum_each_row(loop::Builder& builder, std::vector<Value> rows) {
  for (int bit = 1; bit < rows[0].type.lanes; bit *= 2) {
    std::vector<Value> sums;
    for (size_t row = 0; row < rows.size(); row += 2) {
      const auto [low, high] =
          emit_butterfly_shuffle(builder, rows[row], rows[std::min(row + 1, rows.size() - 1)], bit);
      sums.push_back(builder.compute(ir::ScalarOp::kAdd, {low, high}));
    }
    rows = std::move(sums);
  }
  return rows[0];
}

}  // namespace tensmith::schedule::cpu
