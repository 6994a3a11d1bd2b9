find_package(GTest)
tensmith_require("${GTest_FOUND}" GoogleTest libgtest-dev)

add_library(ffi_example_library MODULE ../../../apps/ffi_cpp/kernels.cpp)
target_link_libraries(ffi_example_library PRIVATE tensmith::ffi)

add_executable(ffi_tests
  containers_test.cpp
  function_test.cpp
  module_test.cpp
  tensor_test.cpp
  threads_test.cpp)
target_link_libraries(ffi_tests PRIVATE tensmith::ffi GTest::gtest_main Threads::Threads)
target_compile_definitions(ffi_tests PRIVATE EXAMPLE_LIBRARY="$<TARGET_FILE:ffi_example_library>")
add_dependencies(ffi_tests ffi_example_library)
add_test(NAME ffi COMMAND ffi_tests)
