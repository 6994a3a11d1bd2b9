// Marshals C++ parameter types across the C ABI.
#pragma once

#include <tensmith/op/kernel.h>

#include <memory>
#include <string_view>

namespace tensmith::op::detail {

// Iterates over a call's inputs and attributes in the order of the parameters.
class Arguments {
 public:
  explicit Arguments(const TensmithOpCall& call) : call_(call) {}

  [[nodiscard]] bool has_inputs() const { return input_ < call_.input_count; }
  const DLTensor* read_input() { return call_.inputs[input_++]; }
  template <class Item>
  std::span<const Item> read_attribute() {
    const TensmithOpValue& value = call_.attributes[attribute_++];
    return {static_cast<const Item*>(value.items), static_cast<size_t>(value.count)};
  }

 private:
  const TensmithOpCall& call_;
  int64_t input_ = 0;
  int64_t attribute_ = 0;
};

// Inference sees a tensor as a Type, and a kernel sees it as an Input.
template <class View>
View make_view(const DLTensor& tensor) {
  if constexpr (std::is_same_v<View, Type>) {
    return {{tensor.dtype}, Shape(tensor.shape, tensor.shape + tensor.ndim)};
  } else {
    return View(tensor);
  }
}

template <class T>
struct Traits {
  static_assert(sizeof(T) == 0,
                "a parameter must be op::Type, std::optional<op::Type>, std::vector<op::Type>, "
                "bool, int64_t, double, std::string_view, std::span<const int64_t>, "
                "std::span<const double> or std::vector<std::string_view>");
};

template <>
struct Traits<Type> {
  static constexpr TensmithOpKind kKind = kTensmithOpTensor;
  template <class View>
  static View unpack(Arguments& reader) {
    return make_view<View>(*reader.read_input());
  }
};

template <>
struct Traits<std::optional<Type>> {
  static constexpr TensmithOpKind kKind = kTensmithOpOptionalTensor;
  template <class View>
  static std::optional<View> unpack(Arguments& reader) {
    const DLTensor* tensor = reader.read_input();
    return tensor == nullptr ? std::nullopt : std::optional(make_view<View>(*tensor));
  }
};

template <>
struct Traits<std::vector<Type>> {
  static constexpr TensmithOpKind kKind = kTensmithOpTensors;
  template <class View>
  static std::vector<View> unpack(Arguments& reader) {
    std::vector<View> views;
    while (reader.has_inputs()) views.push_back(make_view<View>(*reader.read_input()));
    return views;
  }
};

template <class T, class Stored, TensmithOpKind kAttributeKind>
struct ScalarTraits {
  static constexpr TensmithOpKind kKind = kAttributeKind;
  using Item = Stored;
  template <class>
  static T unpack(Arguments& reader) {
    return static_cast<T>(reader.read_attribute<Item>()[0]);
  }
};

template <class T, class Stored, TensmithOpKind kAttributeKind>
struct ListTraits {
  static constexpr TensmithOpKind kKind = kAttributeKind;
  using Item = Stored;
  template <class>
  static T unpack(Arguments& reader) {
    const std::span<const Item> items = reader.read_attribute<Item>();
    return T(items.begin(), items.end());
  }
};

template <>
struct Traits<bool> : ScalarTraits<bool, int64_t, kTensmithOpBool> {};
template <>
struct Traits<int64_t> : ScalarTraits<int64_t, int64_t, kTensmithOpInt> {};
template <>
struct Traits<double> : ScalarTraits<double, double, kTensmithOpFloat> {};
template <>
struct Traits<std::string_view> : ScalarTraits<std::string_view, const char*, kTensmithOpString> {};
template <>
struct Traits<std::span<const int64_t>>
    : ListTraits<std::span<const int64_t>, int64_t, kTensmithOpInts> {};
template <>
struct Traits<std::span<const double>>
    : ListTraits<std::span<const double>, double, kTensmithOpFloats> {};
template <>
struct Traits<std::vector<std::string_view>>
    : ListTraits<std::vector<std::string_view>, const char*, kTensmithOpStrings> {};

template <class T>
concept IsAttribute = Traits<T>::kKind >= kTensmithOpBool;

template <class T>
concept IsList = Traits<T>::kKind >= kTensmithOpInts;

// A parameter's name, and optional default.
struct ParameterBase {
  TensmithOpParameter parameter;
  std::shared_ptr<const void> storage{};

 protected:
  template <class Item>
  void set_default(std::vector<Item> items) {
    const auto owner = std::make_shared<std::pair<TensmithOpValue, std::vector<Item>>>();
    owner->second = std::move(items);
    owner->first = {static_cast<int64_t>(owner->second.size()),
                    static_cast<const void*>(owner->second.data())};
    parameter.default_value = &owner->first;
    storage = owner;
  }
};

// Written as "name", or for an attribute with a default as {"name", value}.
template <class T>
struct Parameter : ParameterBase {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Parameter(const char* name) : ParameterBase{{name, Traits<T>::kKind, nullptr}} {}

  template <IsAttribute U = T>
    requires(!IsList<U>)
  Parameter(const char* name, typename Traits<U>::Item value) : Parameter(name) {
    set_default(std::vector{value});
  }

  template <IsList U = T>
  Parameter(const char* name, std::initializer_list<typename Traits<U>::Item> items)
      : Parameter(name) {
    set_default(std::vector(items));
  }
};

}  // namespace tensmith::op::detail
