#include "records/row_reader.h"

#include "records/cells.h"
#include "records/errors.h"

namespace tensmith::records {
namespace {

ReadOptions to_table_line_options(ReadOptions options) {
  options.format = Format::kTableLines;
  return options;
}

}  // namespace

RowReader::RowReader(int descriptor, const std::string& name, ReadOptions options)
    : name_(name),
      max_row_bytes_(options.max_record_bytes),
      reader_(descriptor, name, to_table_line_options(options), /*prefetch=*/true, std::nullopt) {}

const std::deque<std::string>& RowReader::peek_lines(size_t max_count, size_t max_bytes) {
  while (peeked_lines_.size() < max_count && reader_.get_offset() < max_bytes) {
    const auto lines = reader_.peek_records();
    if (lines.empty()) break;
    peeked_lines_.emplace_back(lines.front().payload);
    reader_.consume_records(1);
  }
  return peeked_lines_;
}

void RowReader::start_reading(size_t header_line_count, std::optional<char> delimiter,
                              bool keep_blank_lines, uint64_t begin) {
  delimiter_ = delimiter;
  keep_blank_lines_ = keep_blank_lines;
  std::string header;
  for (size_t i = 0; i < header_line_count; ++i) append_line(header);
  end_offset_ = begin;
  while (begin > 0 && fill_rows() && rows_.front().offset < begin) pop_row();
}

RowReader::Batch RowReader::read_rows(size_t count, size_t max_bytes, size_t group_size) {
  Batch batch;
  for (size_t i = 0; i < count; ++i) {
    if ((batch.data.size() >= max_bytes && i % group_size == 0) || !fill_rows()) break;
    batch.data.append(rows_.front().text);
    batch.data.append_value('\n');
    batch.ends.append_value<int64_t>(batch.data.size());
    batch.line_numbers.append_value<int64_t>(rows_.front().line_number);
    pop_row();
  }
  return batch;
}

bool RowReader::append_line(std::string& text) {
  const size_t old_size = text.size();
  if (!peeked_lines_.empty()) {
    text += peeked_lines_.front();
    peeked_lines_.pop_front();
  } else if (const auto lines = reader_.peek_records(); !lines.empty()) {
    text += lines.front().payload;
    reader_.consume_records(1);
  } else {
    return false;
  }
  ++line_count_;
  next_line_offset_ += text.size() - old_size;
  return true;
}

std::optional<RowReader::RowRun> RowReader::read_row() {
  RowRun row{"", next_line_offset_, 0, line_count_ + 1, 1};
  if (!append_line(row.text)) return std::nullopt;
  if (row.text.starts_with(kByteOrderMark)) row.text.erase(0, kByteOrderMark.size());
  for (size_t start = 0; delimiter_ && ends_in_quoted_cell(row.text, start, start > 0);) {
    start = row.text.size();
    if (start > max_row_bytes_ || !append_line(row.text)) {
      throw_bad_input("{}, row {} (line {}): a quoted cell has no closing quote", name_,
                      row_count_ + 1, row.line_number);
    }
  }
  while (row.text.ends_with('\n') || row.text.ends_with('\r')) row.text.pop_back();
  row.bytes_per_row = next_line_offset_ - row.offset;
  return row;
}

bool RowReader::ends_in_quoted_cell(std::string_view row, size_t start, bool is_quoted) const {
  for (size_t i = row.find('"', start); i != std::string_view::npos; i = row.find('"', i + 1)) {
    if (is_quoted) {
      is_quoted = row.substr(i + 1).starts_with('"');
      i += is_quoted ? 1 : 0;
    } else {
      // A quote inside an unquoted cell, as in 5" disk, is an ordinary character.
      size_t cell_start = i;
      while (cell_start > 0 && row[cell_start - 1] == ' ' && delimiter_ != ' ') --cell_start;
      is_quoted = cell_start == 0 || row[cell_start - 1] == delimiter_;
    }
  }
  return is_quoted;
}

bool RowReader::fill_rows() {
  if (!rows_.empty()) return true;
  auto is_padding = [&](char c) { return c == ' ' || (c == '\t' && delimiter_ != '\t'); };
  auto is_markup = [&](char c) { return is_padding(c) || c == delimiter_ || c == '"'; };
  while (std::optional<RowRun> row = read_row()) {
    if (!keep_blank_lines_ && std::ranges::all_of(row->text, is_padding)) continue;
    // CSV writers quote an empty cell that is alone in its row, to tell it from a blank line.
    const bool is_empty =
        delimiter_ && row->text != R"("")" && std::ranges::all_of(row->text, is_markup);
    RowRun* last = rows_.empty() ? nullptr : &rows_.back();
    if (last != nullptr && last->text == row->text && last->bytes_per_row == row->bytes_per_row &&
        last->line_number + last->count == row->line_number) {
      ++last->count;
    } else {
      rows_.push_back(std::move(*row));
    }
    if (!is_empty) return true;
  }
  rows_.clear();
  return false;
}

void RowReader::pop_row() {
  RowRun& run = rows_.front();
  ++row_count_;
  ++run.line_number;
  end_offset_ = run.offset += run.bytes_per_row;
  if (--run.count == 0) rows_.pop_front();
}

}  // namespace tensmith::records
