// A stream is a work queue with a dedicated thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>

struct TensmithEvent {
  std::shared_future<std::chrono::steady_clock::time_point> time;
};

struct TensmithStream {
 public:
  void enqueue(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    has_work_.notify_one();
  }

  TensmithEvent record_event() {
    const auto promise = std::make_shared<std::promise<std::chrono::steady_clock::time_point>>();
    TensmithEvent event{promise->get_future()};
    enqueue([promise] { promise->set_value(std::chrono::steady_clock::now()); });
    return event;
  }

 private:
  // Drains the queue even after a stop request.
  void run_worker_loop(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_work_.wait(lock, stop, [&] { return !queue_.empty(); })) {
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<std::function<void()>> queue_;
  std::jthread thread_{[this](const std::stop_token& stop) { run_worker_loop(stop); }};
};
