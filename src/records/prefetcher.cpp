#include "records/prefetcher.h"

#include <dmlc/threadediter.h>
#include <unistd.h>

namespace tensmith::records {

constexpr size_t kPrefetchDepth = 4;

Prefetcher::Prefetcher(std::function<void(Chunk&)> fill)
    : chunks_(std::make_unique<dmlc::ThreadedIter<Chunk>>(kPrefetchDepth)), owner_pid_(getpid()) {
  chunks_->Init([fill = std::move(fill), is_eof = false](Chunk** chunk) mutable {
    if (is_eof) return false;
    if (*chunk == nullptr) *chunk = new Chunk;
    fill(**chunk);
    is_eof = (*chunk)->is_last;
    return true;
  });
}

Prefetcher::~Prefetcher() {
  if (!is_owned_by_current_process()) std::ignore = chunks_.release();
}

const Chunk& Prefetcher::pop_chunk() {
  if (!chunks_->Next()) throw std::logic_error("pop_chunk was called after the last chunk");
  return chunks_->Value();
}

bool Prefetcher::is_owned_by_current_process() const { return owner_pid_ == getpid(); }

}  // namespace tensmith::records
