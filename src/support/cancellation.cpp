#include "support/cancellation.h"

#include <utility>

namespace tensmith {
namespace {

thread_local Cancellation* current_cancellation = nullptr;

}  // namespace

Cancellation* Cancellation::get_current() { return current_cancellation; }

Cancellation::Scope::Scope(Cancellation* cancellation)
    : previous_(std::exchange(current_cancellation, cancellation)) {}

Cancellation::Scope::~Scope() { current_cancellation = previous_; }

bool Cancellation::poll() noexcept {
  if (is_cancelled_ || std::this_thread::get_id() != owner_thread_ ||
      std::chrono::steady_clock::now() < next_check_)
    return is_cancelled_;
  try {
    check_();
  } catch (...) {
    exception_ = std::current_exception();
    is_cancelled_ = true;
  }
  next_check_ = std::chrono::steady_clock::now() + kCheckInterval;
  return is_cancelled_;
}

bool is_cancelled() noexcept {
  return current_cancellation != nullptr && current_cancellation->poll();
}

void throw_if_cancelled() {
  if (is_cancelled()) std::rethrow_exception(current_cancellation->exception_);
}

}  // namespace tensmith
