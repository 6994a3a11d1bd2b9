#include "runtime/core/arena.h"

#include "runtime/core/system.h"

namespace tensmith::runtime {

struct Arena::Block : HeapObject {
  static constexpr size_t kHugePageBytes = size_t{2} << 20U;

  // Huge pages reduce TLB misses, and their cache lines map evenly to the L2 sets.
  explicit Block(size_t min_bytes) {
    if (min_bytes < kHugePageBytes / 8) {
      bytes = min_bytes;
      memory = allocate_aligned(min_bytes);
      return;
    }
    bytes = (min_bytes / kHugePageBytes + 1) * kHugePageBytes;
    void* const start = libc::mmap(nullptr, bytes + kHugePageBytes, libc::kProtReadWrite,
                                   libc::kMapPrivateAnonymous, -1, 0);
    if (reinterpret_cast<intptr_t>(start) == -1) return;
    mapping = start;
    memory = static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
    libc::madvise(memory, bytes, libc::kMadvHugepage);
  }

  ~Block() {
    if (mapping != nullptr) {
      libc::munmap(mapping, bytes + kHugePageBytes);
    } else {
      __builtin_free(memory);
    }
  }

  void* memory = nullptr;
  void* mapping = nullptr;
  size_t bytes;
  bool in_use = true;
  Block* next = nullptr;
};

Arena::~Arena() {
  while (const Block* block = blocks_) {
    blocks_ = block->next;
    delete block;
  }
}

void* Arena::allocate(size_t bytes) {
  Block** undersized = nullptr;
  for (Block** link = &blocks_; *link != nullptr; link = &(*link)->next) {
    Block& block = **link;
    if (block.in_use) continue;
    if (block.bytes >= bytes) {
      block.in_use = true;
      return block.memory;
    }
    undersized = link;
  }
  // Grows an undersized block by at least 25%, so that growing requests do not accumulate blocks.
  if (undersized != nullptr) {
    const Block* old = *undersized;
    if (bytes < old->bytes + old->bytes / 4) bytes = old->bytes + old->bytes / 4;
    *undersized = old->next;
    delete old;
  }
  auto* block = new Block(bytes);
  if (block == nullptr || block->memory == nullptr) {
    delete block;
    return nullptr;
  }
  Block** link = &blocks_;
  while (*link != nullptr && (*link)->bytes <= block->bytes) link = &(*link)->next;
  block->next = *link;
  *link = block;
  return block->memory;
}

void Arena::release(void* memory) {
  Block* block = blocks_;
  while (block->memory != memory) block = block->next;
  block->in_use = false;
}

void Arena::release_all() {
  for (Block* block = blocks_; block != nullptr; block = block->next) block->in_use = false;
}

ArenaCache::~ArenaCache() {
  for (const auto& slot : idle_) delete slot.load();
}

Arena* ArenaCache::acquire() {
  for (auto& slot : idle_) {
    if (slot.load<kRelaxed>() == nullptr) continue;
    if (Arena* arena = slot.exchange(nullptr)) return arena;
  }
  return new Arena;
}

void ArenaCache::release(Arena* arena) {
  arena->release_all();
  for (auto& slot : idle_) {
    arena = slot.exchange(arena);
    if (arena == nullptr) return;
  }
  delete arena;
}

}  // namespace tensmith::runtime
