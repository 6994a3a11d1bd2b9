#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <mutex>

#include "capture_error.h"

namespace tensmith::ffi {
namespace {

double scale(double x, int factor) noexcept { return x * factor; }

struct Point {
  [[nodiscard]] int sum() const { return x + y; }
  int x;
  int y;
};

TEST(Function, WrapsFunctionsAndLambdas) {
  EXPECT_EQ(Function(scale)(1.5, 2).as<double>(), 3);
  EXPECT_TRUE(Function([] {})().is_none());
  const Function next([count = std::make_unique<int>(0)]() mutable { return ++*count; });
  next();
  EXPECT_EQ(next().as<int>(), 2);
}

TEST(Function, AdaptsToStandardParameterTypes) {
  const Function twice([](const std::function<int(int)>& f, int x) { return f(f(x)); });
  EXPECT_EQ(twice(std::function([](int x) { return 3 * x; }), 2).as<int>(), 18);
  const Function length([](const char* text) { return std::string(text).size(); });
  EXPECT_EQ(length(std::string_view("abcdef", 3)).as<int>(), 3);
  const Function rank([](const DLTensor& x) { return x.ndim; });
  EXPECT_EQ(rank(Tensor::empty({1, 1}, dtype_of<bool>())).as<int>(), 2);
}

TEST(Function, TakesPackedArguments) {
  const Function last([](std::span<const AnyView> arguments) -> Any { return arguments.back(); },
                      {.brief = true, .name = "last"});
  EXPECT_EQ(last(1, std::vector{2}, "three").as<std::string>(), "three");
  EXPECT_EQ(last.signature(), "(...) -> Any");
  EXPECT_EQ(last.name(), "last");
  EXPECT_TRUE(last.is_brief());
}

TEST(Function, ReportsFirstInvalidArgument) {
  const Function f(scale, {.name = "scale"});
  EXPECT_EQ(capture_error([&] { f("a", "b"); }),
            "TypeError: scale(float, int) -> float: argument 1: expected float, got str");
  EXPECT_EQ(capture_error([&] { f(); }),
            "TypeError: scale(float, int) -> float: expected 2 arguments, got 0");
  EXPECT_EQ(capture_error_kind([] { Function()(); }), "ValueError");
}

TEST(Function, ReleasesItsCapturesWithItsLastReference) {
  const auto captured = std::make_shared<int>();
  Any holder = Function([captured] {});
  EXPECT_EQ(captured.use_count(), 2);
  holder = nullptr;
  EXPECT_EQ(captured.use_count(), 1);
}

TEST(Function, TranslatesExceptions) {
  const auto get_translated_kind = [](const auto& thrown) {
    return capture_error_kind(Function([thrown] { throw std::decay_t<decltype(thrown)>(thrown); }));
  };
  EXPECT_EQ(get_translated_kind(std::bad_alloc()), "MemoryError");
  EXPECT_EQ(get_translated_kind(std::invalid_argument("")), "ValueError");
  EXPECT_EQ(get_translated_kind(std::out_of_range("")), "IndexError");
  EXPECT_EQ(get_translated_kind(std::system_error(EIO, std::generic_category())), "OSError");
  EXPECT_EQ(get_translated_kind(std::logic_error("")), "RuntimeError");
  EXPECT_EQ(get_translated_kind(42), "RuntimeError");
}

TEST(Function, AppendsFrameToTraceback) {
  const Function inner([] { throw Error("KeyError", "k"); }, {.name = "inner"});
  const Function outer([&] { inner(); }, {.name = "outer"});
  TensmithValue result{};
  ASSERT_EQ(tensmith_ffi_call(outer.handle(), nullptr, 0, &result), -1);
  const Error error(Adopt{tensmith_ffi_take_error()});
  const auto& body = *reinterpret_cast<TensmithErrorObject*>(error.handle());
  ASSERT_EQ(body.frame_count, 3);
  EXPECT_STREQ(body.frames[0].file, __FILE__);
  EXPECT_STREQ(body.frames[1].function, "inner");
  EXPECT_STREQ(body.frames[2].function, "outer");
  EXPECT_STREQ(error.what(), "k");
}

TEST(Function, ReportsFailureWithoutRaisedError) {
  const TensmithFunctionInfo info{
      [](void*, const TensmithValue*, int32_t, TensmithValue*) { return -1; }};
  EXPECT_EQ(capture_error(Function(checked(tensmith_ffi_function_create(&info, 0, nullptr)))),
            "RuntimeError: a function failed without raising an error");
}

TEST(Registry, RejectsDuplicateNameUnlessReplacing) {
  register_function("registry.test", Function([] { return 1; }));
  const Function two([] { return 2; });
  EXPECT_EQ(capture_error_kind([&] { register_function("registry.test", two); }), "ValueError");
  EXPECT_EQ(get_function("registry.test")().as<int>(), 1);
  register_function("registry.test", two, true);
  EXPECT_EQ(get_function("registry.test")().as<int>(), 2);
  unregister_function("registry.test");
  EXPECT_EQ(capture_error_kind([] { get_function("registry.test"); }), "ValueError");
  EXPECT_EQ(capture_error_kind([] { register_function("registry.test", Function()); }),
            "TypeError");
}

TEST(Class, InstancesPassByReference) {
  const Ref<Point> point = make_ref<Point>(1, 2);
  const Function flip([](Point& p) { std::swap(p.x, p.y); }, {.name = "flip"});
  flip(point);
  EXPECT_EQ(point->x, 2);
  EXPECT_EQ(capture_error([&] { flip(make_ref<std::mutex>()); }),
            "TypeError: flip(Point) -> None: argument 1: expected Point, got mutex");
  EXPECT_EQ(Function([] { return Point{3, 4}; })().as<Ref<Point>>()->sum(), 7);
}

TEST(Class, ListsItsMembers) {
  const Object defined = Class<Point>()
                             .constructor<int, int>()
                             .field("x", &Point::x)
                             .method("sum", &Point::sum)
                             .define();
  const Map members(
      Adopt{tensmith_ffi_retain(reinterpret_cast<TensmithClass*>(defined.handle())->members)});
  const Any point = members.at("__init__").as<Function>()(1, 2);
  members.at("x").as<Array>()[1].as<Function>()(point, 10);
  EXPECT_EQ(members.at("sum").as<Function>()(point).as<int>(), 12);
}

}  // namespace
}  // namespace tensmith::ffi
