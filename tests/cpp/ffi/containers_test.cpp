#include <gtest/gtest.h>

#include <map>
#include <random>
#include <unordered_map>

#include "capture_error.h"

namespace tensmith::ffi {
namespace {

template <class T>
void expect_round_trip(const T& value) {
  EXPECT_EQ(Any(value).as<T>(), value);
}

TEST(Any, RoundTripsEachValueType) {
  enum class Mode : uint8_t { kOn = 3 };
  int pointee = 0;
  expect_round_trip(true);
  expect_round_trip(INT64_MIN);
  expect_round_trip(0.25F);
  expect_round_trip(Mode::kOn);
  expect_round_trip(static_cast<void*>(&pointee));
  expect_round_trip(std::string("a\0b", 3));
  expect_round_trip(std::optional<int>());
  expect_round_trip(std::vector<bool>{true, false});
  expect_round_trip(std::tuple<int, std::string, std::vector<double>>{1, "two", {3.0}});
  expect_round_trip(std::unordered_map<std::string, std::pair<int, int>>{{"a", {1, 2}}});
  EXPECT_EQ(Any(Bytes("abc")).as<Bytes>().view(), "abc");
  EXPECT_TRUE(Any(nullptr).is_none());
  EXPECT_TRUE(Any(Tensor()).is_none());
}

TEST(Any, CopiesStringFromNonOwningView) {
  std::string text(100, 'x');
  const AnyView view = text;
  const Any owner = view;
  text[0] = 'y';
  EXPECT_EQ(view.as<std::string_view>()[0], 'y');
  EXPECT_EQ(owner.as<std::string_view>()[0], 'x');
}

TEST(Any, RejectsTypeMismatchAndOverflow) {
  EXPECT_EQ(capture_error([] { return Any(1.5).as<int>(); }), "TypeError: expected int, got float");
  EXPECT_EQ(capture_error([] { return Any(1).as<bool>(); }), "TypeError: expected bool, got int");
  EXPECT_EQ(capture_error([] { return Any(-1).as<size_t>(); }),
            "OverflowError: -1 does not fit uint64");
  EXPECT_EQ(capture_error_kind([] { return Any(UINT64_MAX); }), "OverflowError");
  DLTensor borrowed{};
  EXPECT_EQ(capture_error_kind([&] { return Any(&borrowed); }), "TypeError");
}

TEST(Array, OwnsItsItems) {
  const Bytes item("abc");
  {
    const Array array{1, "two", item};
    EXPECT_EQ(item.handle()->references, 2);
    EXPECT_EQ(array[1].as<std::string>(), "two");
    EXPECT_EQ(capture_error_kind([&] { return array[3]; }), "IndexError");
  }
  EXPECT_EQ(item.handle()->references, 1);
  EXPECT_EQ(Array().size(), 0);
}

TEST(Array, ReleasesItemsOnConstructionFailure) {
  const Bytes item("abc");
  DLTensor borrowed{};
  const AnyView items[] = {item, &borrowed};
  EXPECT_EQ(capture_error_kind([&] { return Array(items); }), "TypeError");
  EXPECT_EQ(item.handle()->references, 1);
}

TEST(Shape, ConvertsToAndFromArrays) {
  EXPECT_EQ(Any(Array{2, 3}).as<Shape>()[1], 3);
  EXPECT_EQ(Any(Shape{2, 3}).as<std::vector<int>>(), (std::vector{2, 3}));
}

TEST(Map, ComparesKeysByTypeAndValue) {
  const Map map{{1, "int"},
                {true, "bool"},
                {"1", "str"},
                {Bytes("1"), "bytes"},
                {Array{1, "a"}, "array"},
                {Shape{1}, "shape"},
                {dtype_of<float>(), "dtype"},
                {1, "later"}};
  EXPECT_EQ(map.size(), 7);
  EXPECT_EQ(map.begin()->value.as<std::string>(), "later");
  EXPECT_EQ(map.at("1").as<std::string>(), "str");
  EXPECT_EQ(map.at(Array{1, "a"}).as<std::string>(), "array");
  EXPECT_EQ(map.at(Shape{1}).as<std::string>(), "shape");
  EXPECT_EQ(map.at(dtype_of<float>()).as<std::string>(), "dtype");
  EXPECT_EQ(capture_error([&] { return map.at("absent"); }), "KeyError: absent");
}

TEST(Map, MatchesStdMapOnRandomKeys) {
  std::mt19937 random(1);
  std::map<std::string, int> expected;
  std::vector<Map::OwnedEntry> entries;
  for (int i = 0; i < 2000; ++i) {
    const std::string key = std::to_string(random() % 500);
    expected[key] = i;
    entries.push_back({key, i});
  }
  EXPECT_EQ(Any(Map(entries)).as<decltype(expected)>(), expected);
}

}  // namespace
}  // namespace tensmith::ffi
