// Cooperative cancellation (Ctrl-C) of a compilation. Long-running code calls throw_if_cancelled.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

namespace tensmith {

// Applies to the thread that constructs it, until it is destroyed.
class Cancellation {
 public:
  // `check` cancels by throwing. It is polled every kCheckInterval, on this thread only.
  explicit Cancellation(void (*check)()) : check_(check) {}

  // Null if there is none.
  static Cancellation* get_current();

  // Makes a cancellation the current one of a worker thread.
  class Scope {
   public:
    explicit Scope(Cancellation* cancellation);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Cancellation* previous_;
  };

  // Returns whether `check` has thrown. Any thread may call it.
  bool poll() noexcept;

 private:
  friend void throw_if_cancelled();

  // A check takes Python's GIL, which another thread may hold for 5 ms.
  static constexpr auto kCheckInterval = std::chrono::milliseconds(100);

  void (*check_)();
  std::thread::id owner_thread_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_check_ =
      std::chrono::steady_clock::now() + kCheckInterval;
  std::atomic<bool> is_cancelled_ = false;
  std::exception_ptr exception_;
  Scope scope_{this};
};

// For callbacks from code that exceptions must not unwind through.
bool is_cancelled() noexcept;
// Throws what `check` threw, on every call from then on. It costs one read of the clock.
void throw_if_cancelled();

}  // namespace tensmith
