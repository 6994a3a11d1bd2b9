#include "records/cells.h"

#include <cmath>

#include "records/errors.h"

namespace tensmith::records {
namespace {

constexpr size_t kMaxQuotedLength = 40;

bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string_view trim_whitespace(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view strip_quotes(std::string_view text) {
  const bool is_quoted = text.size() >= 2 && text.front() == '"' && text.back() == '"';
  return is_quoted ? trim_whitespace(text.substr(1, text.size() - 2)) : text;
}

// As in 1,234 and -12.500.
bool may_group_thousands(std::string_view text, size_t separator_index) {
  const size_t start = text.front() == '-' || text.front() == '+' ? 1 : 0;
  const std::string_view fraction = text.substr(separator_index + 1);
  return separator_index > start && separator_index - start <= 3 && text[start] != '0' &&
         fraction.size() == 3 && std::ranges::all_of(fraction, is_digit);
}

bool is_last_value_infinite(const Column& column) {
  return dispatch_element_type(column.feature().element_type, [&]<class T>(std::type_identity<T>) {
    const T value = load_unaligned<T>(column.values.data() + column.values.size() - sizeof(T));
    if constexpr (std::is_same_v<T, double>) return std::isinf(value);
    return std::isinf(static_cast<float>(value));
  });
}

void add_scalar(Column& column, std::string_view text) {
  const Feature& feature = column.feature();
  if (text.empty() && feature.element_type <= ElementType::kUint64) {
    throw_bad_input(
        "the cell is empty, and the input '{}' is not floating-point, so it cannot be NaN",
        feature.key);
  }
  column.add_number(text.empty() ? "nan" : text);
  if (is_last_value_infinite(column) && text.find_first_of("iI") == std::string_view::npos) {
    throw_bad_input("{} is out of range for the dtype of the input '{}'",
                    text.substr(0, kMaxQuotedLength), feature.key);
  }
}

void add_list(Column& column, std::string_view text) {
  constexpr std::string_view kSeparators = "[], \t\r\n";
  size_t start = text.find_first_not_of(kSeparators);
  while (start != std::string_view::npos) {
    const size_t end = text.find_first_of(kSeparators, start);
    const std::string_view item = text.substr(start, end - start);
    add_scalar(column, item == "null" ? "" : strip_quotes(item));
    start = text.find_first_not_of(kSeparators, end);
  }
}

void add_cell(Column& column, std::string_view text, DecimalMark mark) {
  if (text.starts_with('[') && text.ends_with(']')) return add_list(column, text);
  const size_t index =
      std::ranges::find_if(text, [](char c) { return c == '.' || c == ','; }) - text.begin();
  if (index == text.size() || (mark == DecimalMark::kPoint && text[index] == '.'))
    return add_scalar(column, text);

  const std::string_view quoted = text.substr(0, kMaxQuotedLength);
  if (text.find_first_not_of("0123456789+-.,eE") != std::string_view::npos)
    throw_bad_input("'{}' is not a number", quoted);
  if (text.find_first_of(".,", index + 1) != std::string_view::npos)
    throw_bad_input("'{}' is not a number; write numbers without thousands separators", quoted);
  if (mark == DecimalMark::kUnknown && may_group_thousands(text, index)) {
    throw_bad_input(
        "'{}' is ambiguous: '{}' may separate thousands; if it does not, pass --decimal {}", quoted,
        text[index], text[index] == ',' ? "comma" : "point");
  }
  if (mark == (text[index] == ',' ? DecimalMark::kPoint : DecimalMark::kComma)) {
    throw_bad_input(
        "'{}' is not a number with a decimal {}; remove thousands separators, or pass --decimal",
        quoted, mark == DecimalMark::kComma ? "comma" : "point");
  }
  std::string normalized(text);
  normalized[index] = '.';
  add_scalar(column, normalized);
}

}  // namespace

void split_cells(std::string_view row, char delimiter, std::vector<std::string_view>& cells) {
  cells.clear();
  for (;;) {
    const size_t closing_quote = row.starts_with('"') ? row.find('"', 1) : 0;
    const size_t end = row.find(delimiter, closing_quote);
    const std::string_view cell = trim_whitespace(row.substr(0, end));
    if (!cell.empty() || delimiter != ' ') cells.push_back(strip_quotes(cell));
    if (end == std::string_view::npos) return;
    row.remove_prefix(end + 1);
  }
}

Column parse_cells(const Feature& feature, std::span<const std::string_view> cells,
                   size_t cells_per_row, DecimalMark mark, const DescribeCell& describe) {
  const size_t row_count = cells.size() / cells_per_row;
  // One empty cell may represent an entire list.
  const size_t values_per_empty_cell = cells_per_row == 1 ? feature.count : 1;
  Column column(feature, row_count);
  size_t index = 0;
  try {
    for (; index < cells.size(); ++index) {
      const std::string_view text = trim_whitespace(cells[index]);
      for (size_t i = text.empty() ? values_per_empty_cell : 1; i > 0; --i)
        add_cell(column, text, mark);
      if (cells_per_row == 1 && column.row_size() == 1 && feature.count > 1) {
        throw_bad_input(
            "the input '{0}' requires {1} values; list its columns with --feature {0}=A,B,...",
            feature.key, feature.count);
      }
      if ((index + 1) % cells_per_row == 0) column.end_row();
    }
  } catch (const BadInput& error) {
    throw_bad_input("{}: {}", describe(index / cells_per_row, index % cells_per_row), error.what());
  }
  return column;
}

std::vector<Column> parse_rows(std::span<const Feature> features,
                               std::span<const std::string_view> rows, char delimiter,
                               DecimalMark mark, const DescribeCell& describe) {
  std::vector<Column> columns;
  columns.reserve(features.size());
  size_t fixed_count = 0;
  for (const Feature& feature : features) {
    columns.emplace_back(feature, rows.size());
    fixed_count += feature.is_ragged ? 0 : feature.count;
  }
  const bool has_ragged = std::ranges::any_of(features, &Feature::is_ragged);
  std::vector<std::string_view> cells;
  for (size_t row = 0; row < rows.size(); ++row) {
    split_cells(rows[row], delimiter, cells);
    // Spreadsheets pad rows with empty cells.
    while (cells.size() > fixed_count && cells.back().empty()) cells.pop_back();
    size_t index = std::min(cells.size(), fixed_count);
    try {
      if (has_ragged ? cells.size() < fixed_count : cells.size() != fixed_count) {
        throw_bad_input("the row has {} cells, but the model's inputs require {}{}", cells.size(),
                        fixed_count, has_ragged ? " or more" : "");
      }
      size_t next_index = 0;
      for (Column& column : columns) {
        const Feature& feature = column.feature();
        for (size_t i = feature.is_ragged ? cells.size() - fixed_count : feature.count; i > 0;
             --i) {
          index = next_index++;
          add_cell(column, cells[index], mark);
        }
        column.end_row();
      }
    } catch (const BadInput& error) {
      throw_bad_input("{}: {}", describe(row, index), error.what());
    }
  }
  return columns;
}

}  // namespace tensmith::records
