#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "capture_error.h"

namespace tensmith::ffi {
namespace {

TEST(Module, FunctionsOutliveModule) {
  const Function integrate = Module::load(EXAMPLE_LIBRARY).function("integrate");
  const Function line([](double x) { return 2 * x; });
  EXPECT_DOUBLE_EQ(integrate(line, 0, 1, 4).as<double>(), 1);
  EXPECT_EQ(capture_error([&] { integrate(line, 0, 1, 0); }),
            "ValueError: steps must be at least 1");
}

TEST(Module, ListsItsExports) {
  const Module module = Module::load(EXAMPLE_LIBRARY);
  EXPECT_EQ(module.exports().size(), 4);
  EXPECT_TRUE(module.function("add").is_brief());
  EXPECT_EQ(capture_error_kind([&] { return module.function("absent"); }), "AttributeError");
}

TEST(Module, RejectsTruncatedFile) {
  namespace fs = std::filesystem;
  const fs::path path = fs::temp_directory_path() / ("cut-" + std::to_string(getpid()) + ".so");
  fs::copy_file(EXAMPLE_LIBRARY, path, fs::copy_options::overwrite_existing);
  for (uintmax_t size = fs::file_size(path) - 1; size > 0; size = size * 3 / 4) {
    fs::resize_file(path, size);
    EXPECT_EQ(capture_error_kind([&] { Module::load(path); }), "OSError") << size;
  }
  fs::remove(path);
  EXPECT_EQ(capture_error_kind([&] { Module::load(path); }), "FileNotFoundError");
}

}  // namespace
}  // namespace tensmith::ffi
