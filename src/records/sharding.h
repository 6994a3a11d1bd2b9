// Splits a regular file at record boundaries, so that shards can be read independently.
//
// dmlc's InputSplit supports only its own dialect, and reports no offsets, which errors need.
#pragma once

#include "records/file.h"
#include "records/framing.h"

namespace tensmith::records {

bool is_compressed(File& file, Format format);

// The first record offset at or after `target` in an uncompressed file, or a value of at least the
// file size if there is none.
//
// Text and dmlc's RecordIO are self-synchronizing. A payload in the other formats may contain a
// valid header, so their frames are traversed from offset 0.
uint64_t find_record_start(File& file, Format format, uint64_t target);

}  // namespace tensmith::records
