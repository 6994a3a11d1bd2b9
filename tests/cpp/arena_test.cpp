#include "runtime/core/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

namespace tensmith::runtime {
namespace {

// Holds `arena_count` arenas at once. Each must be used by this thread only.
void check_exclusive_use(ArenaCache& cache, size_t arena_count, size_t bytes, char marker) {
  std::vector<Arena*> arenas(arena_count);
  std::vector<std::span<char>> buffers;
  for (Arena*& arena : arenas) {
    arena = cache.acquire();
    buffers.emplace_back(static_cast<char*>(arena->allocate(bytes)), bytes);
    std::ranges::fill(buffers.back(), marker);
  }
  std::this_thread::yield();
  for (const std::span<char> buffer : buffers)
    EXPECT_EQ(std::ranges::count(buffer, marker), std::ssize(buffer));
  for (Arena* arena : arenas) cache.release(arena);
}

TEST(Arena, ReusesOnlyReleasedBlocks) {
  for (const size_t bytes : {100, 3 << 20}) {
    Arena arena;
    void* const first = arena.allocate(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(first) % kCacheLineBytes, 0U);
    EXPECT_NE(arena.allocate(bytes), first);
    arena.release(first);
    EXPECT_EQ(arena.allocate(bytes), first);
  }
}

TEST(ArenaCache, GivesEachArenaToOneThreadAtATime) {
  ArenaCache cache;
  std::vector<std::jthread> callers;
  for (char marker = 1; marker <= 4; ++marker) {
    callers.emplace_back([&cache, marker] {
      // Increasing sizes make one thread replace blocks that another allocated.
      for (size_t bytes = 1; bytes < 500; ++bytes) check_exclusive_use(cache, 1, bytes, marker);
      // More arenas than the cache has slots.
      for (int i = 0; i < 20; ++i) check_exclusive_use(cache, 100, 64, marker);
    });
  }
}

}  // namespace
}  // namespace tensmith::runtime
