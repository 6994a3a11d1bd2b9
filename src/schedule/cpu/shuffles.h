// In-register permutations of several vectors.
#pragma once

#include "ir/loop/loop_builder.h"

namespace tensmith::schedule::cpu {

// Transposes a square matrix: rows.size() must equal the lane count.
void transpose_vectors(loop::Builder& builder, std::vector<loop::Value>& rows);

// Returns rows.size() vectors that hold lane 0 of every row, then lane 1, and so on.
std::vector<loop::Value> interleave_rows(loop::Builder& builder,
                                         const std::vector<loop::Value>& rows);

// Lane r of the result is the sum of row r's lanes. rows.size() is at most the lane count.
loop::Value sum_each_row(loop::Builder& builder, std::vector<loop::Value> rows);

}  // namespace tensmith::schedule::cpu
