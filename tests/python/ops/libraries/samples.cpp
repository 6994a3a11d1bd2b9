// Ops that cover all of <tensmith/op.h>, and one with a selectable contract violation.
#include <tensmith/op.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <set>
#include <thread>

namespace {

namespace op = tensmith::op;
using op::Context;
using op::Input;
using op::Output;
using op::Type;
using Words = std::vector<std::string_view>;

std::string format_attributes(bool flag, int64_t count, double rate, std::string_view mode,
                              std::span<const int64_t> ints, std::span<const double> floats,
                              const Words& words, int64_t required) {
  std::string text;
  auto add = [&](double number) {
    char digits[32];
    text.append(digits, std::snprintf(digits, sizeof digits, "%.17g|", number));
  };
  for (const double number : {flag ? 1.0 : 0.0, static_cast<double>(count), rate}) add(number);
  (text += mode) += "|";
  for (const int64_t number : ints) add(static_cast<double>(number));
  for (const double number : floats) add(number);
  for (const std::string_view word : words) (text += word) += "|";
  return text + std::to_string(required);
}

Type infer_echo(const Type& /*x*/, bool flag, int64_t count, double rate, std::string_view mode,
                std::span<const int64_t> ints, std::span<const double> floats, const Words& words,
                int64_t required) {
  const std::string text =
      format_attributes(flag, count, rate, mode, ints, floats, words, required);
  return {op::kUInt8, {std::ssize(text)}};
}

void echo(const Context& /*context*/, Input /*x*/, bool flag, int64_t count, double rate,
          std::string_view mode, std::span<const int64_t> ints, std::span<const double> floats,
          const Words& words, int64_t required, Output text) {
  format_attributes(flag, count, rate, mode, ints, floats, words, required)
      .copy(static_cast<char*>(text.bytes()), text.size());
}

std::array<Type, 2> infer_join(const std::optional<Type>& head, std::vector<Type> parts) {
  if (head) parts.insert(parts.begin(), *head);
  op::require(!parts.empty(), "there is nothing to join");
  op::Size total = 0;
  for (const Type& part : parts) {
    op::require_type(part, {parts[0].dtype, {part.extent(0), parts[0].extent(1)}},
                     "the parts must be matrices of one type and width");
    total = total + part.extent(0);
  }
  return {Type{parts[0].dtype, {total, parts[0].extent(1)}}, Type{op::kInt64, {std::ssize(parts)}}};
}

void join(const Context& /*context*/, std::optional<Input> head, std::vector<Input> parts,
          Output joined, Output heights) {
  if (head) parts.insert(parts.begin(), *head);
  auto* to = static_cast<char*>(joined.bytes());
  auto* height = heights.data<int64_t>();
  for (const Input& part : parts) {
    const int64_t bytes = part.size() * part.dtype().bytes();
    to = std::copy_n(static_cast<const char*>(part.bytes()), bytes, to);
    *height++ = part.extent(0);
  }
}

Type infer_windows(const Type& x, int64_t size, int64_t stride) {
  op::require_at_most(size, x.extent(0), "the window is too long");
  return {x.dtype, {(x.extent(0) - size) / stride + 1, size}};
}

void copy_windows(const Context& /*context*/, Input x, int64_t size, int64_t stride, Output y) {
  for (int64_t i = 0; i < y.extent(0); ++i)
    std::copy_n(x.data<float>() + i * stride, size, y.data<float>() + i * size);
}

std::array<Type, 3> infer_cut(const Type& x, int64_t at) {
  const op::Size front = op::min(x.extent(0), at);
  return {Type{x.dtype, {front}}, Type{x.dtype, {op::max(x.extent(0) - at, 0)}}, Type{x.dtype, {}}};
}

void cut(const Context& context, Input x, int64_t /*at*/, Output front, Output back, Output total) {
  auto* copy = context.allocate<float>(x.size());
  std::copy_n(x.data<float>(), x.size(), copy);
  std::copy_n(copy, front.size(), front.data<float>());
  std::copy_n(copy + front.size(), back.size(), back.data<float>());
  *total.data<float>() = 0;
  for (int64_t i = 0; i < x.size(); ++i) *total.data<float>() += copy[i];
}

void take(const Context& context, Input table, Input indices, Output y) {
  context.parallel_for(y.size(), 10000, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t index = indices.data<int64_t>()[i];
      if (index < 0 || index >= table.size()) throw std::out_of_range("an index is out of range");
      y.data<float>()[i] = table.data<float>()[index];
    }
  });
}

// Each task waits until every thread has arrived, or until the timeout.
void count_threads(const Context& context, Input /*x*/, Output count) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  std::mutex mutex;
  std::set<std::thread::id> seen;
  auto have_all_arrived = [&] {
    const std::lock_guard lock(mutex);
    seen.insert(std::this_thread::get_id());
    return std::ssize(seen) >= context.threads() || std::chrono::steady_clock::now() > deadline;
  };
  context.parallel_for(64, 100000, [&](int64_t, int64_t) {
    context.parallel_for(2, 100000, [&](int64_t, int64_t) {
      while (!have_all_arrived()) std::this_thread::yield();
    });
  });
  *count.data<int64_t>() = std::ssize(seen);
}

Type infer_faulty(const Type& x, std::string_view fault) {
  if (fault == "guesses") return {x.dtype, {x.extent(0).known().value_or(5)}};
  if (fault == "counts") return {x.dtype, {x.extent(0).code() + 1}};
  if (fault == "shrinks") return {x.dtype, {x.extent(0) - 100}};
  if (fault == "divides") return {x.dtype, {x.extent(0) / 0}};
  return x;
}

void run_faulty(const Context& context, Input x, std::string_view fault, Output y) {
  static float calls = 0;
  const float* from = x.data<float>();
  auto* to = y.data<float>();
  const int64_t count = std::min(x.size(), y.size());
  std::copy_n(from, fault == "skips" || (fault == "tail" && count > 5) ? count - 1 : count, to);
  if (fault == "overruns") to[count] = 1;
  if (fault == "scratch") context.allocate<float>(4)[4] = 1;
  if (fault == "peeks") to[0] += from[-1];
  if (fault == "mutates") const_cast<float*>(from)[0] += 1;
  if (fault == "remembers") to[0] = ++calls;
  if (fault == "threads") to[0] += static_cast<float>(context.threads());
  if (fault == "misreads") to[0] = static_cast<float>(*x.data<int32_t>());
  if (fault == "throws") throw 7;
  if (fault == "allocates")
    context.parallel_for(1, 1, [&](int64_t, int64_t) { *context.allocate<float>(1) = 0; });
}

}  // namespace

TENSMITH_OPS(library) {
  library.define("samples::echo", infer_echo)
      .doc("Spells its \"attributes\".\n\n  Even \\ and \"\"\" stay text.\"")
      .parameters("x", {"flag", true}, {"count", -3}, {"rate", 1e-5}, {"mode", "it's \"a\""},
                  {"ints", {7}}, {"floats", {0.5, __builtin_inf()}}, {"words", {"a b", ""}},
                  "lambda")
      .outputs("text")
      .kernel("cpu", echo);
  library.define("samples::join", infer_join)
      .parameters("head", "parts")
      .outputs("joined", "heights")
      .kernel("cpu", join);
  library.define("samples::windows", infer_windows)
      .parameters("x", "size", {"stride", 1})
      .outputs("y")
      .kernel("cpu", copy_windows);
  library.define("samples::cut", infer_cut)
      .parameters("x", "at")
      .outputs("front", "back", "total")
      .kernel("cpu", cut);
  library
      .define(
          "com.example::Take",
          [](const Type& table, const Type& indices) { return Type{table.dtype, indices.shape}; })
      .parameters("table", "indices")
      .outputs("y")
      .kernel("cpu", take);
  library.define("samples::count_threads", [](const Type&) { return Type{op::kInt64, {}}; })
      .parameters("x")
      .outputs("count")
      .kernel("cpu", count_threads);
  library.define("samples::faulty", infer_faulty)
      .parameters("x", "fault")
      .outputs("y")
      .kernel("cpu", run_faulty);
}
