// Immutable reference-counted containers, and conversions to and from standard containers.
#pragma once

#include <tensmith/ffi/any.h>

#include <initializer_list>
#include <optional>
#include <tuple>
#include <vector>

namespace tensmith::ffi {

class Bytes : public Object {
 public:
  using Object::Object;
  Bytes() : Bytes(std::string_view()) {}
  explicit Bytes(std::string_view data)
      : Object(checked(tensmith_ffi_string_create(kTensmithBytes, data.data(), data.size()))) {}

  [[nodiscard]] std::string_view view() const {
    return detail::to_view(body<TensmithString>().text);
  }
  [[nodiscard]] const char* data() const { return view().data(); }
  [[nodiscard]] size_t size() const { return view().size(); }

  static std::string type_name() { return "bytes"; }
  static Bytes from_value(const TensmithValue& value) {
    if (value.type == kTensmithBytesView) return Bytes(detail::get_text(value));
    return Bytes(detail::retain_object(value, kTensmithBytes, "bytes"));
  }
};

class Array : public Object {
 public:
  using Object::Object;
  Array() : Array(std::span<const AnyView>()) {}
  Array(std::initializer_list<Any> items) : Array(items.begin(), items.size()) {}
  explicit Array(std::span<const AnyView> items) : Array(items.data(), items.size()) {}
  explicit Array(std::span<const Any> items) : Array(items.data(), items.size()) {}

  [[nodiscard]] std::span<const AnyView> items() const {
    return detail::as_views(body<TensmithArray>().items, body<TensmithArray>().size);
  }
  [[nodiscard]] size_t size() const { return items().size(); }
  [[nodiscard]] auto begin() const { return items().begin(); }
  [[nodiscard]] auto end() const { return items().end(); }
  AnyView operator[](size_t index) const {
    if (index >= size()) {
      detail::fail("IndexError", "index " + std::to_string(index) +
                                     " is out of range for an array of size " +
                                     std::to_string(size()));
    }
    return items()[index];
  }

  static std::string type_name() { return "list[Any]"; }
  static Array from_value(const TensmithValue& value);

 private:
  Array(const AnyView* items, size_t size)
      : Object(checked(tensmith_ffi_array_create(detail::as_values(items), size))) {}
};

class Shape : public Object {
 public:
  using Object::Object;
  Shape() : Shape(std::span<const int64_t>()) {}
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes)
      : Object(checked(tensmith_ffi_shape_create(sizes.data(), sizes.size()))) {}

  [[nodiscard]] size_t size() const { return body<TensmithShape>().rank; }
  [[nodiscard]] const int64_t* begin() const { return body<TensmithShape>().sizes; }
  [[nodiscard]] const int64_t* end() const { return begin() + size(); }
  int64_t operator[](size_t axis) const { return begin()[axis]; }

  static std::string type_name() { return "Shape"; }
  static Shape from_value(const TensmithValue& value);
};

// Keeps the order of insertion. Scalars, text, shapes and arrays are keys by value; other objects
// by identity.
class Map : public Object {
 public:
  struct Entry {
    AnyView key;
    AnyView value;
  };
  struct OwnedEntry {
    Any key;
    Any value;
  };

  using Object::Object;
  Map() : Map(std::span<const OwnedEntry>()) {}
  Map(std::initializer_list<OwnedEntry> entries)
      : Map(std::span(entries.begin(), entries.size())) {}
  explicit Map(std::span<const OwnedEntry> entries)
      : Object(checked(tensmith_ffi_map_create(
            reinterpret_cast<const TensmithValue*>(entries.data()), entries.size()))) {}

  [[nodiscard]] size_t size() const { return body<TensmithMap>().size; }
  [[nodiscard]] const Entry* begin() const {
    return reinterpret_cast<const Entry*>(body<TensmithMap>().items);
  }
  [[nodiscard]] const Entry* end() const { return begin() + size(); }

  [[nodiscard]] std::optional<AnyView> find(AnyView key) const {
    const TensmithValue* entry_value = tensmith_ffi_map_find(handle(), &key.value());
    if (entry_value == nullptr) return std::nullopt;
    return AnyView(*entry_value);
  }
  [[nodiscard]] AnyView at(AnyView key) const {
    if (const auto entry_value = find(key)) return *entry_value;
    detail::fail("KeyError", key.is_string() ? key.as<std::string>()
                                             : std::string("no such ") + key.type_name() + " key");
  }

  static std::string type_name() { return "dict[Any, Any]"; }
  static Map from_value(const TensmithValue& value) {
    return Map(detail::retain_object(value, kTensmithMap, "dict"));
  }
};

namespace detail {

// Converts one container item, and prefixes errors with its label and index.
template <class T>
T convert_item(const AnyView& element, const char* label, size_t index) {
  try {
    return element.as<T>();
  } catch (const Error& error) {
    fail(error.kind(), label + std::to_string(index) + ": " + error.message());
  }
}

template <class Range>
TensmithValue own_items(const Range& range) {
  std::vector<Any> items;
  items.reserve(range.size());
  // The cast turns std::vector<bool>'s proxy into a bool.
  for (const auto& item : range) {
    items.emplace_back(static_cast<const typename Range::value_type&>(item));
  }
  return make_object_value(Array(items).release());
}

inline std::string join_names(std::initializer_list<std::string> names) {
  std::string joined;
  for (const std::string& name : names) joined += (joined.empty() ? "" : ", ") + name;
  return joined;
}

template <class Tuple, class... Items>
struct ConvertTuple {
  static std::string name() {
    return "tuple[" + (sizeof...(Items) == 0 ? "()" : join_names({Convert<Items>::name()...})) +
           "]";
  }
  static Tuple from(const TensmithValue& value) {
    const Array array = Array::from_value(value);
    if (array.size() != sizeof...(Items)) {
      fail("ValueError", "expected " + std::to_string(sizeof...(Items)) + " items, got " +
                             std::to_string(array.size()));
    }
    return from_items(array, std::index_sequence_for<Items...>());
  }
  static TensmithValue own(const Tuple& x) {
    Array array = std::apply([](const auto&... items) { return Array{Any(items)...}; }, x);
    array.handle()->flags |= kTensmithTuple;
    return make_object_value(array.release());
  }

 private:
  template <size_t... kIndex>
  static Tuple from_items(const Array& array, std::index_sequence<kIndex...>) {
    return Tuple{convert_item<Items>(array[kIndex], "item ", kIndex)...};
  }
};

}  // namespace detail

template <class T>
struct Convert<std::vector<T>> {
  static std::string name() { return "list[" + Convert<T>::name() + "]"; }
  static std::vector<T> from(const TensmithValue& value) {
    const Array array = Array::from_value(value);
    std::vector<T> items;
    items.reserve(array.size());
    for (const AnyView& item : array) {
      items.push_back(detail::convert_item<T>(item, "item ", items.size()));
    }
    return items;
  }
  static TensmithValue own(const std::vector<T>& x) { return detail::own_items(x); }
};

template <class T>
struct Convert<std::optional<T>> {
  static std::string name() { return Convert<T>::name() + " | None"; }
  static std::optional<T> from(const TensmithValue& value) {
    if (value.type == kTensmithNone) return std::nullopt;
    return Convert<T>::from(value);
  }
  static TensmithValue own(const std::optional<T>& x) {
    return x ? Any(*x).release() : TensmithValue{};
  }
};

template <class... Items>
struct Convert<std::tuple<Items...>> : detail::ConvertTuple<std::tuple<Items...>, Items...> {};

template <class A, class B>
struct Convert<std::pair<A, B>> : detail::ConvertTuple<std::pair<A, B>, A, B> {};

// std::map, std::unordered_map and similar types, without including them.
template <class T>
  requires requires { typename T::mapped_type; }
struct Convert<T> {
  using Key = typename T::key_type;
  using Value = typename T::mapped_type;
  static std::string name() {
    return "dict[" + Convert<Key>::name() + ", " + Convert<Value>::name() + "]";
  }
  static T from(const TensmithValue& value) {
    T map;
    size_t index = 0;
    for (const Map::Entry& entry : Map::from_value(value)) {
      Key key = detail::convert_item<Key>(entry.key, "key ", index);
      map.emplace(std::move(key), detail::convert_item<Value>(entry.value, "value ", index));
      ++index;
    }
    return map;
  }
  static TensmithValue own(const T& x) {
    std::vector<Map::OwnedEntry> entries;
    entries.reserve(x.size());
    for (const auto& [key, value] : x) entries.push_back({key, value});
    return detail::make_object_value(Map(entries).release());
  }
};

inline Array Array::from_value(const TensmithValue& value) {
  if (value.type != kTensmithShape)
    return Array(detail::retain_object(value, kTensmithArray, "list"));
  const Shape shape = Shape::from_value(value);
  return Array(std::vector<Any>(shape.begin(), shape.end()));
}

inline Shape Shape::from_value(const TensmithValue& value) {
  if (value.type != kTensmithArray)
    return Shape(detail::retain_object(value, kTensmithShape, "Shape"));
  return Shape(Convert<std::vector<int64_t>>::from(value));
}

}  // namespace tensmith::ffi
