#include "weight_tracking/weight_tracker.h"

#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <utility>

#include "support/errors.h"
#include "support/parallel_jobs.h"

namespace tensmith::weight_tracking {
namespace {

uint64_t compute_checksum(std::span<const uint8_t> bytes) {
  return llvm::xxh3_64bits(llvm::ArrayRef(bytes.data(), bytes.size()));
}

// Comparing fewer pages is faster than a system call.
constexpr size_t kMinWatchedPages = 8;
constexpr size_t kChunkBytes = size_t{1} << 20U;
// Amortizes the creation of a thread.
constexpr int64_t kMinBytesPerThread = int64_t{4} << 20U;
// Modules of one class share a graph, so consecutive calls can pass different weights.
constexpr size_t kMaxBuffersPerTensor = 4;

uint64_t hash_words(std::span<const uint64_t> words) {
  return compute_checksum({reinterpret_cast<const uint8_t*>(words.data()), words.size_bytes()});
}

// From the first element to the last, gaps included.
std::span<const uint8_t> get_byte_range(const DLTensor& tensor) {
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost) {
    throw_invalid_input("a tracked weight must be in host memory, got device type {}",
                        static_cast<int>(tensor.device.device_type));
  }
  int64_t last_offset = 0;
  int64_t row_major_stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 0) return {};
    const int64_t stride = tensor.strides != nullptr ? tensor.strides[axis] : row_major_stride;
    if (stride < 0)
      throw_invalid_input("a tracked weight must not have negative strides, got {}", stride);
    last_offset += (tensor.shape[axis] - 1) * stride;
    row_major_stride *= tensor.shape[axis];
  }
  const size_t element_bytes = (tensor.dtype.bits * tensor.dtype.lanes + 7) / 8;
  return {static_cast<const uint8_t*>(tensor.data) + tensor.byte_offset,
          (last_offset + 1) * element_bytes};
}

}  // namespace

WeightTracker::Buffer::Buffer(Bytes bytes) : bytes(bytes), head(bytes) {
  const size_t page_size = WriteWatch::get_page_size();
  if (bytes.size() < kMinWatchedPages * page_size) return;
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  // The head is never empty, so it also reveals memory that an allocator discarded and reused.
  head = bytes.first(page_size - address % page_size);
  tail = bytes.last((address + bytes.size()) % page_size);
  watch.emplace(address + head.size(), address + bytes.size() - tail.size());
}

bool WeightTracker::Buffer::validate_and_rearm(Result& result) {
  if (is_always_hashed) return false;
  const bool are_edges_equal =
      edge_copy.size() == head.size() + tail.size() &&
      std::equal(head.data(), head.data() + head.size(), edge_copy.data()) &&
      std::equal(tail.data(), tail.data() + tail.size(), edge_copy.data() + head.size());
  if (are_edges_equal && (!watch || watch->is_unchanged())) return true;
  // Copying and arming precede hashing, so that a concurrent write is seen in the next call.
  edge_copy.assign(head.begin(), head.end());
  edge_copy.insert(edge_copy.end(), tail.begin(), tail.end());
  if (watch) {
    is_always_hashed = !watch->arm();
    result.has_armed_watch |= !is_always_hashed;
  }
  return false;
}

void WeightTracker::hash_buffers(std::span<Buffer* const> buffers, int64_t byte_count) const {
  std::vector<Bytes> chunks;
  for (const Buffer* buffer : buffers) {
    for (size_t offset = 0; offset < buffer->bytes.size(); offset += kChunkBytes) {
      chunks.push_back(
          buffer->bytes.subspan(offset, std::min(kChunkBytes, buffer->bytes.size() - offset)));
    }
  }
  std::vector<uint64_t> hashes(chunks.size());
  run_parallel_jobs(chunks.size(),
                    std::min<int64_t>(thread_count_, byte_count / kMinBytesPerThread),
                    [&](size_t index) { hashes[index] = compute_checksum(chunks[index]); });
  std::span<const uint64_t> remaining = hashes;
  for (Buffer* buffer : buffers) {
    const size_t chunk_count = (buffer->bytes.size() + kChunkBytes - 1) / kChunkBytes;
    buffer->content_hash = hash_words(remaining.first(chunk_count));
    remaining = remaining.subspan(chunk_count);
  }
}

WeightTracker::Result WeightTracker::compute_fingerprints(
    std::span<const DLTensor* const> tensors) try {
  ++call_count_;
  Result result;
  std::vector<Buffer*> buffers;
  std::vector<Buffer*> outdated;
  buffers.reserve(tensors.size());
  for (const DLTensor* tensor : tensors) {
    const Bytes bytes = get_byte_range(*tensor);
    Buffer& buffer = buffers_.try_emplace({bytes.data(), bytes.size()}, bytes).first->second;
    buffers.push_back(&buffer);
    const bool is_duplicate = std::exchange(buffer.last_call, call_count_) == call_count_;
    if (is_duplicate || buffer.validate_and_rearm(result)) continue;
    outdated.push_back(&buffer);
    result.hashed_byte_count += std::ssize(bytes);
  }
  hash_buffers(outdated, result.hashed_byte_count);

  std::vector<uint64_t> words;
  result.fingerprints.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const DLTensor& tensor = *tensors[i];
    words.assign({buffers[i]->content_hash, tensor.dtype.code, tensor.dtype.bits,
                  static_cast<uint64_t>(tensor.ndim)});
    words.insert(words.end(), tensor.shape, tensor.shape + tensor.ndim);
    if (tensor.strides != nullptr) {
      words.insert(words.end(), tensor.strides, tensor.strides + tensor.ndim);
    }
    result.fingerprints.push_back(hash_words(words));
  }
  if (buffers_.size() > kMaxBuffersPerTensor * tensors.size()) {
    std::erase_if(buffers_,
                  [&](const auto& entry) { return entry.second.last_call != call_count_; });
  }
  return result;
} catch (...) {
  buffers_.clear();  // A watch may have been armed without its hash being updated.
  throw;
}

}  // namespace tensmith::weight_tracking
