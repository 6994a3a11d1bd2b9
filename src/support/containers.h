// Container and string utilities that C++20 lacks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tensmith {

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <typename... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

template <typename Range, typename Function>
auto map(const Range& items, Function function) {
  std::vector<std::decay_t<decltype(function(*std::begin(items)))>> mapped;
  mapped.reserve(std::size(items));
  for (const auto& item : items) mapped.push_back(function(item));
  return mapped;
}

template <typename Range, typename Function = std::identity>
std::string join(const Range& items, std::string_view separator, Function format_item = {}) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += format_item(item);
    first = false;
  }
  return text;
}

// Indents each line of `text` by two spaces.
inline std::string indent_lines(std::string_view text) {
  std::string result;
  for (const char character : text) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += character;
  }
  return result;
}

template <typename Range, typename T>
bool contains(const Range& items, const T& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

template <typename T>
std::vector<T> subrange(const std::vector<T>& items, size_t begin, size_t end) {
  return {items.begin() + begin, items.begin() + end};
}

template <typename T>
std::vector<T> subrange(const std::vector<T>& items, size_t begin) {
  return subrange(items, begin, items.size());
}

template <typename T, typename... Rest>
std::vector<T> concatenate(std::vector<T> first, const Rest&... rest) {
  (first.insert(first.end(), rest.begin(), rest.end()), ...);
  return first;
}

template <typename T>
std::vector<T> select_indices(const std::vector<T>& items, const std::vector<int>& indices) {
  return map(indices, [&](int index) { return items[index]; });
}

// begin, begin + 1, ..., end - 1
inline std::vector<int> iota_vector(int begin, int end) {
  std::vector<int> values(std::max(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

inline size_t hash_combine(size_t seed, size_t value) {
  return (seed ^ value) * 0x9E3779B97F4A7C15U + (seed >> 29U);
}

}  // namespace tensmith
