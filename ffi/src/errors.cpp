// Error objects and the thread's error slot. Nothing here throws, since Error is built on it.
#include <atomic>
#include <span>

#include "allocation.h"

namespace tensmith::ffi {
namespace {

using detail::to_text;
using detail::to_view;

TensmithErrorObject out_of_memory{
    {1, kTensmithError, 0, nullptr}, {"MemoryError", 11}, {"out of memory", 13}};

thread_local Object raised;
std::atomic<int (*)()> interrupt_check;

void destroy_error(TensmithObject* object) {
  tensmith_ffi_release(reinterpret_cast<TensmithErrorObject*>(object)->cause);
  std::free(object);
}

size_t compute_frame_bytes(const TensmithFrame& frame) {
  return sizeof frame + std::strlen(frame.file) + value_or(frame.function, "").size() + 2;
}

// A copy of `source` with the `outer` frames added, or null if allocation fails.
TensmithObject* copy_error(const TensmithErrorObject& source,
                           std::span<const TensmithFrame> outer) {
  const std::span inner(source.frames, source.frame_count);
  size_t bytes = sizeof source + source.kind.size + source.message.size + 2;
  for (const auto frames : {inner, outer}) {
    for (const TensmithFrame& frame : frames) bytes += compute_frame_bytes(frame);
  }
  auto* error = static_cast<TensmithErrorObject*>(std::malloc(bytes));
  if (error == nullptr) return nullptr;

  TrailingStorage tail(error);
  auto* next = tail.reserve<TensmithFrame>(inner.size() + outer.size());
  *error = {.header = {1, kTensmithError, 0, destroy_error},
            .kind = tail.copy_string(to_view(source.kind)),
            .message = tail.copy_string(to_view(source.message)),
            .frames = next,
            .frame_count = inner.size() + outer.size(),
            .cause = tensmith_ffi_retain(source.cause)};
  for (const auto frames : {inner, outer}) {
    for (const TensmithFrame& frame : frames) {
      *next++ = {tail.copy_string(frame.file).data,
                 tail.copy_string(value_or(frame.function, "")).data, frame.line};
    }
  }
  return &error->header;
}

}  // namespace

TENSMITH_FFI_API TensmithObject* tensmith_ffi_error_create(TensmithText kind, TensmithText message,
                                                           TensmithObject* cause) {
  TensmithObject* error = copy_error({.kind = kind, .message = message, .cause = cause}, {});
  return error != nullptr ? error : tensmith_ffi_retain(&out_of_memory.header);
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_error_with_frame(TensmithObject* error,
                                                               const TensmithFrame* frame) {
  if (frame->file == nullptr) return tensmith_ffi_retain(error);
  TensmithObject* extended = copy_error(*reinterpret_cast<TensmithErrorObject*>(error), {frame, 1});
  return extended != nullptr ? extended : tensmith_ffi_retain(error);
}

TENSMITH_FFI_API int tensmith_ffi_raise(const char* kind, const char* message) {
  raised = Object(Adopt{tensmith_ffi_error_create(to_text(value_or(kind, "RuntimeError")),
                                                  to_text(value_or(message, "")), nullptr)});
  return -1;
}

TENSMITH_FFI_API int tensmith_ffi_raise_error(TensmithObject* error) {
  raised = Object(Adopt{tensmith_ffi_retain(error)});
  return -1;
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_take_error() {
  if (!raised) tensmith_ffi_raise("RuntimeError", "a function failed without raising an error");
  return raised.release();
}

TENSMITH_FFI_API int tensmith_ffi_check_interrupt() {
  const auto callback = interrupt_check.load(std::memory_order_acquire);
  return callback != nullptr ? callback() : 0;
}

TENSMITH_FFI_API void tensmith_ffi_set_interrupt_check(int (*check)()) {
  interrupt_check.store(check, std::memory_order_release);
}

}  // namespace tensmith::ffi
