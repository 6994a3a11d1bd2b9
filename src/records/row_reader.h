#pragma once

#include <deque>

#include "records/reader.h"

namespace tensmith::records {

// Splits a text table into rows, so that batches of them can be parsed independently. A quoted cell
// may span lines. Rows of empty cells are kept, except at the end of the stream.
class RowReader {
 public:
  struct Batch {
    Buffer data;          // Each row ends in LF.
    Buffer ends;          // int64: the end offset of each row in `data`.
    Buffer line_numbers;  // int64: the first line of each row, counted from 1.
  };

  RowReader(int descriptor, const std::string& name, ReadOptions options);

  // The first lines with their terminators, which remain to be read.
  const std::deque<std::string>& peek_lines(size_t max_count, size_t max_bytes);

  // Skips `header_line_count` lines, and the rows that start before the byte offset `begin`.
  // Without a delimiter, each line is a row.
  void start_reading(size_t header_line_count, std::optional<char> delimiter, bool keep_blank_lines,
                     uint64_t begin);

  // Reads `count` rows, or the multiple of `group_size` that reaches `max_bytes`.
  Batch read_rows(size_t count, size_t max_bytes, size_t group_size);

  // These two describe the rows that have been returned or skipped.
  uint64_t row_count() const { return row_count_; }
  uint64_t end_offset() const { return end_offset_; }
  uint64_t file_offset() const { return reader_.file_offset(); }

 private:
  // Equal rows on consecutive lines. Spreadsheets may end a table with a million empty ones.
  struct RowRun {
    std::string text;
    uint64_t offset;
    uint64_t bytes_per_row;
    uint64_t line_number;
    uint64_t count;
  };

  bool append_line(std::string& text);
  std::optional<RowRun> read_row();
  bool ends_in_quoted_cell(std::string_view row, size_t start, bool is_quoted) const;
  // Whether there is a next row, which is then the first of `rows_`.
  bool fill_rows();
  void pop_row();

  std::string name_;
  uint64_t max_row_bytes_;
  Reader reader_;
  std::deque<std::string> peeked_lines_;
  std::deque<RowRun> rows_;
  std::optional<char> delimiter_;
  bool keep_blank_lines_ = false;
  uint64_t line_count_ = 0;
  uint64_t next_line_offset_ = 0;
  uint64_t row_count_ = 0;
  uint64_t end_offset_ = 0;
};

}  // namespace tensmith::records
