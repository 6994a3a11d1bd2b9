// Fingerprints of the tensors that torch.compile compiles in as constants.
#pragma once

#include <tensmith/ffi/dlpack_abi.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "weight_tracking/write_watch.h"

namespace tensmith::weight_tracking {

// A tensor's memory is hashed again only if a WriteWatch cannot prove it unchanged. Not
// thread-safe.
class WeightTracker {
 public:
  struct Result {
    // One for each tensor: a hash of its dtype, shape, strides and bytes, but not of its address.
    std::vector<uint64_t> fingerprints;
    int64_t hashed_byte_count = 0;
    bool has_armed_watch = false;
  };

  explicit WeightTracker(int thread_count) : thread_count_(thread_count) {}

  Result compute_fingerprints(std::span<const DLTensor* const> tensors);

 private:
  using Bytes = std::span<const uint8_t>;

  struct Buffer {
    explicit Buffer(Bytes bytes);
    // Returns whether `content_hash` is current. If not, the caller must update it.
    bool validate_and_rearm(Result& result);

    Bytes bytes;
    // The pages at both ends also hold other allocations, so they are compared with a copy. The
    // head of a small buffer is all of it.
    Bytes head;
    Bytes tail;
    std::vector<uint8_t> edge_copy;
    std::optional<WriteWatch> watch;
    bool is_always_hashed = false;
    uint64_t content_hash = 0;
    uint64_t last_call = 0;
  };

  void hash_buffers(std::span<Buffer* const> buffers, int64_t byte_count) const;

  int thread_count_;
  uint64_t call_count_ = 0;
  std::map<std::pair<const uint8_t*, size_t>, Buffer> buffers_;
};

}  // namespace tensmith::weight_tracking
