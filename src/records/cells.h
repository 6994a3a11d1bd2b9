// Converts the text cells of a table to the elements of features.
#pragma once

#include <functional>

#include "records/column.h"

namespace tensmith::records {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// The values are those of the table in python/tensmith/batch/columns.py. kUnknown accepts both
// marks, except where one could be a thousands separator.
enum class DecimalMark { kPoint, kComma, kUnknown };

// The cells are trimmed and unquoted. The delimiter ' ' matches any number of spaces.
void split_cells(std::string_view row, char delimiter, std::vector<std::string_view>& cells);

// The prefix of an error message, for a row index and a cell index in that row.
using DescribeCell = std::function<std::string(size_t row, size_t cell)>;

// In both functions, a cell holds a number or a list of numbers in brackets. An empty cell is NaN
// for a floating-point feature. Anything else throws BadInput.

// Each row of the feature takes the next `cells_per_row` cells.
Column parse_cells(const Feature& feature, std::span<const std::string_view> cells,
                   size_t cells_per_row, DecimalMark mark, const DescribeCell& describe);

// The features take the cells of each row in order. At most one of them is ragged.
std::vector<Column> parse_rows(std::span<const Feature> features,
                               std::span<const std::string_view> rows, char delimiter,
                               DecimalMark mark, const DescribeCell& describe);

}  // namespace tensmith::records
