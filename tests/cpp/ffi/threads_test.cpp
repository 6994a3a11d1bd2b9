// These are written for ThreadSanitizer, though they check their results too.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "capture_error.h"

namespace tensmith::ffi {
namespace {

constexpr int kThreads = 4;

// Each thread gets its own copy of `body`.
template <class Body>
void run_in_threads(Body body) {
  std::jthread threads[kThreads];
  for (int i = 0; i + 1 < kThreads; ++i) threads[i] = std::jthread(body, i);
  threads[kThreads - 1] = std::jthread(std::move(body), kThreads - 1);
}

TEST(Threads, FinalReleaseObservesAllWrites) {
  struct Counters {
    explicit Counters(std::atomic<int>& total) : total(total) {}
    ~Counters() {
      for (const int count : counts) total += count;
    }
    std::atomic<int>& total;
    int counts[kThreads] = {};
  };
  std::atomic<int> total;
  for (int round = 0; round < 200; ++round) {
    run_in_threads(
        [counters = make_ref<Counters>(total)](int thread) { ++counters->counts[thread]; });
  }
  EXPECT_EQ(total, 200 * kThreads);
}

TEST(Threads, ErrorsAndStreamsAreThreadLocal) {
  const Function fail([](int thread) { throw Error("ValueError", std::to_string(thread)); });
  run_in_threads([&](int thread) {
    const DLDevice gpu = device_from_name("cuda:0");
    for (int i = 0; i < 200; ++i) {
      EXPECT_EQ(current_stream(gpu), nullptr);
      const StreamScope scope(gpu, &thread);
      EXPECT_EQ(capture_error([&] { fail(thread); }), "ValueError: " + std::to_string(thread));
      EXPECT_EQ(current_stream(gpu), &thread);
    }
  });
}

TEST(Threads, ReplacesFunctionDuringConcurrentCalls) {
  run_in_threads([](int thread) {
    for (int i = 0; i < 500; ++i) {
      std::string text(64, static_cast<char>('a' + thread));
      register_function("threads.test", Function([text] { return text; }), true);
      EXPECT_EQ(get_function("threads.test")().as<std::string>().size(), 64);
    }
  });
  unregister_function("threads.test");
}

TEST(Threads, LoadsLibraryConcurrently) {
  run_in_threads([](int thread) {
    EXPECT_EQ(Module::load(EXAMPLE_LIBRARY).function("add")(thread, 1).as<int>(), thread + 1);
  });
}

}  // namespace
}  // namespace tensmith::ffi
