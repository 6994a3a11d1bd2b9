find_package(GTest)
tensmith_require("${GTest_FOUND}" GoogleTest "libgtest-dev libgmock-dev")
find_package(Threads REQUIRED)

# The runtime library hides its core, so the tests compile their own copy.
file(GLOB core CONFIGURE_DEPENDS ../../src/runtime/core/*.cpp)
add_library(runtime_core OBJECT ${core} ../../src/runtime/loader/shared_pools.cpp)
target_include_directories(runtime_core PUBLIC ../../include ../../src ../../ffi/src)
target_link_libraries(runtime_core PUBLIC tensmith::ffi Threads::Threads)
target_compile_options(runtime_core PUBLIC -O0)

# Separate, so that .ci/sanitizers need not build the runtime library.
add_executable(concurrency_tests arena_test.cpp thread_pool_test.cpp)
target_link_libraries(concurrency_tests PRIVATE runtime_core GTest::gtest_main)
add_test(NAME concurrency COMMAND concurrency_tests)

set(aarch64_headers /usr/aarch64-linux-gnu/include)
if(TENSMITH_CLANG AND EXISTS ${aarch64_headers}/signal.h)
  add_test(NAME system_aarch64 COMMAND ${TENSMITH_CLANG} --target=aarch64-linux-gnu -std=c++20
    -fsyntax-only -nostdlibinc -isystem ${aarch64_headers} -I${PROJECT_SOURCE_DIR}/src
    ${CMAKE_CURRENT_SOURCE_DIR}/system_test.cpp)
endif()

add_executable(runtime_tests cpu_test.cpp model_test.cpp system_test.cpp)
target_link_libraries(runtime_tests PRIVATE runtime_core tensmith::runtime GTest::gmock_main)
target_compile_definitions(runtime_tests PRIVATE MODELS_DIRECTORY="${CMAKE_CURRENT_BINARY_DIR}")
foreach(model format_1 newer_format newer_host)
  add_library(${model} MODULE format_1_model.c)
  add_dependencies(runtime_tests ${model})
endforeach()
target_compile_definitions(newer_format PRIVATE FORMAT_VERSION=1000)
target_compile_definitions(newer_host PRIVATE HOST_BYTES=8000)
add_test(NAME runtime COMMAND runtime_tests)

if(TENSMITH_COMPILER)
  add_executable(compiler_tests ir_test.cpp passes_test.cpp sym_int_test.cpp)
  target_compile_options(compiler_tests PRIVATE -O0)
  target_link_libraries(compiler_tests PRIVATE tensmith_passes GTest::gmock_main)
  add_test(NAME compiler COMMAND compiler_tests)
endif()

if(TENSMITH_RECORDS)
  add_executable(records_tests records_test.cpp)
  target_compile_options(records_tests PRIVATE -O0)
  target_link_libraries(records_tests PRIVATE tensmith_records_core GTest::gtest_main)
  add_test(NAME records COMMAND records_tests)
endif()
