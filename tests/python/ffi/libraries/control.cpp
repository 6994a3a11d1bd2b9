// Callbacks, errors, threads and classes.
#include <tensmith/ffi.h>

#include <atomic>
#include <chrono>
#include <thread>

using namespace tensmith::ffi;
using namespace std::chrono_literals;

namespace {

struct Counter {
  explicit Counter(int64_t start) : count(start) { ++alive; }
  Counter(const Counter& other) : count(other.count), label(other.label) { ++alive; }
  ~Counter() { --alive; }
  int64_t add(int64_t step) { return count += step; }

  static inline std::atomic<int> alive;
  int64_t count;
  std::string label;
  const int version = 3;
};

// Calls back from a worker thread until it is destroyed, or the callback fails.
class Ticker {
 public:
  explicit Ticker(const Function& tick)
      : thread_([tick](const std::stop_token& stop) {
          try {
            while (!stop.stop_requested()) tick();
          } catch (const Error&) {
            return;
          }
        }) {}

 private:
  std::jthread thread_;
};

Array run_in_threads(const Function& body, int count) {
  std::vector<Any> results(count);
  std::vector<std::exception_ptr> errors(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      try {
        results[i] = body(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    });
  }
  threads.clear();
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return Array(results);
}

void throw_error(std::string_view kind, std::string_view message) { throw Error(kind, message); }

}  // namespace

TENSMITH_EXPORT(apply, [](const Function& f, const Any& x) { return f(x); });
TENSMITH_EXPORT(lend, [](const Function& f, const DLTensor* x) { return f(x); });
TENSMITH_EXPORT(lend_writable, [](const Function& f, DLTensor* x) { return f(x); });
TENSMITH_EXPORT(run_in_threads, run_in_threads);
TENSMITH_EXPORT(make_adder, [](int a) { return Function([a](int b) { return a + b; }); });
TENSMITH_EXPORT(call_registered,
                [](std::string_view name, int x) { return get_function(name)(x); });
TENSMITH_EXPORT(fail, throw_error);
TENSMITH_EXPORT(get_item, [](const std::vector<int>& items, size_t i) { return items.at(i); });
TENSMITH_EXPORT(catch_error, [](const Function& f) -> std::pair<std::string, std::string> {
  try {
    f();
  } catch (const Error& error) {
    return {error.kind(), error.message()};
  }
  return {};
});
TENSMITH_EXPORT(wait_for_interrupt, [] {
  for (int i = 0; i < 30'000; ++i) {
    check_interrupt();
    std::this_thread::sleep_for(1ms);
  }
});
TENSMITH_EXPORT(call_c_function, [](void* f) { return reinterpret_cast<int (*)()>(f)(); });
TENSMITH_EXPORT(call_c_holding_gil, [](void* f) { return reinterpret_cast<int (*)()>(f)(); },
                {.brief = true});
// The ticker is destroyed, and its thread joined, after Python has finalized.
TENSMITH_EXPORT(tick_until_exit, [](const Function& tick) { static const Ticker ticker(tick); });

TENSMITH_EXPORT(Ticker, Class<Ticker>().constructor<const Function&>());
TENSMITH_EXPORT(Counter, Class<Counter>()
                             .constructor<int64_t>()
                             .field("count", &Counter::count)
                             .field("label", &Counter::label)
                             .field("version", &Counter::version)
                             .method("add", &Counter::add, {.doc = "Adds a step."})
                             .method("copy", [](const Counter& self) { return self; })
                             .method("__len__", [](const Counter& self) { return self.count; }));
TENSMITH_EXPORT(count_live_counters, [] { return Counter::alive.load(); });
TENSMITH_EXPORT(reset, [](Counter& counter) { counter.count = 0; });
TENSMITH_EXPORT(select_larger, [](const Ref<Counter>& a, const Ref<Counter>& b) {
  return a->count > b->count ? a : b;
});
