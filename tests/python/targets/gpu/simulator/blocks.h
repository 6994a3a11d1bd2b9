// Runs a kernel's blocks on the calling thread. It is part of driver.cpp.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#define SIMULATED_DRIVER
#include "device_language.h"

namespace simulator {

inline constexpr size_t kMaxArguments = 96;
using Arguments = std::array<int64_t, kMaxArguments>;

class Blocks {
 public:
  static Blocks& instance() {
    static Blocks blocks;
    return blocks;
  }

  void run(void* kernel, unsigned blocks, unsigned threads, const Arguments& arguments) {
    kernel_ = kernel;
    arguments_ = arguments;
    stacks_.resize(std::max(stacks_.size(), threads * kStackBytes));
    fibers_.resize(threads);
    for (Fiber& fiber : fibers_) getcontext(&fiber.context);
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();
  }

  void barrier() { pause(State::kAtBarrier); }

  const char* exchange(const void* value, size_t bytes) {
    // Double-buffered, since a lane may write again before the others have read.
    char* slots = slots_[threadIdx.x / kWarp][fibers_[threadIdx.x].exchange_count++ % 2];
    std::memcpy(slots + threadIdx.x % kWarp * kWarpSlotBytes, value, bytes);
    pause(State::kAtWarpSync);
    return slots;
  }

 private:
  static constexpr unsigned kWarp = 32;
  static constexpr size_t kStackBytes = size_t{96} << 10U;
  enum class State { kReady, kAtWarpSync, kAtBarrier, kDone };
  struct Fiber {
    ucontext_t context;
    State state;
    unsigned exchange_count;
  };

  static void require(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "the simulated GPU requires that %s\n", rule);
    std::abort();
  }

  // Every argument is 64 bits wide, and the callee ignores extra arguments.
  template <size_t... I>
  void call(std::index_sequence<I...> /*positions*/) {
    reinterpret_cast<void (*)(decltype(int64_t{I})...)>(kernel_)(arguments_[I]...);
  }
  static void start() {
    instance().call(std::make_index_sequence<kMaxArguments>());
    instance().pause(State::kDone);
  }
  void pause(State state) {
    fibers_[threadIdx.x].state = state;
    swapcontext(&fibers_[threadIdx.x].context, &scheduler_);
  }

  // Each warp runs until its next barrier, and odd blocks run their warps in reverse order,
  // to expose a missing barrier.
  void run_block() {
    const auto threads = static_cast<unsigned>(fibers_.size());
    require(threads % kWarp == 0, "the block size is a multiple of the warp size");
    for (unsigned i = 0; i < threads; ++i) {
      fibers_[i].context.uc_stack = {&stacks_[i * kStackBytes], 0, kStackBytes};
      fibers_[i].exchange_count = 0;
      makecontext(&fibers_[i].context, start, 0);
    }
    do {
      for (unsigned i = 0; i < threads; i += kWarp)
        run_warp(blockIdx.x % 2 == 0 ? i : threads - kWarp - i);
      for (const Fiber& fiber : fibers_)
        require(fiber.state == fibers_[0].state, "all threads of a block reach each barrier");
    } while (fibers_[0].state != State::kDone);
  }

  void run_warp(unsigned first) {
    do {
      for (threadIdx.x = first; threadIdx.x < first + kWarp; ++threadIdx.x) {
        swapcontext(&scheduler_, &fibers_[threadIdx.x].context);
        require(fibers_[threadIdx.x].state == fibers_[first].state, "all lanes of a warp converge");
      }
    } while (fibers_[first].state == State::kAtWarpSync);
  }

  void* kernel_ = nullptr;
  Arguments arguments_{};
  ucontext_t scheduler_{};
  std::vector<Fiber> fibers_;
  std::vector<char> stacks_;
  alignas(16) char slots_[kWarp][2][kWarp * kWarpSlotBytes] = {};
};

}  // namespace simulator
