cmake_minimum_required(VERSION 3.22)
project(custom_cpu LANGUAGES CXX)

find_package(tensmith REQUIRED)
find_package(Threads REQUIRED)

add_library(device OBJECT src/device.cpp src/backend.cpp)
set_target_properties(device PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_link_libraries(device PUBLIC tensmith::ffi Threads::Threads)

add_library(tensmith_device_custom_cpu MODULE)
target_link_libraries(tensmith_device_custom_cpu PRIVATE device)
install(TARGETS tensmith_device_custom_cpu LIBRARY DESTINATION lib)

enable_testing()
add_executable(streams_test tests/streams_test.cpp)
target_link_libraries(streams_test PRIVATE device)
add_test(NAME streams COMMAND streams_test)
set_tests_properties(streams PROPERTIES TIMEOUT 60)
