cmake_minimum_required(VERSION 3.22)
project(tensmith VERSION 0.1.0 LANGUAGES C CXX)

option(TENSMITH_COMPILER "Build the compiler, which needs LLVM" ON)
option(TENSMITH_PYTHON "Build the Python binding" OFF)
option(TENSMITH_TESTS "Build the C++ tests" OFF)

include(cmake/Settings.cmake)

add_subdirectory(ffi)
add_subdirectory(src/runtime)
if(TENSMITH_COMPILER)
  add_subdirectory(src)
  if(TENSMITH_TESTS)
    add_subdirectory(tests/cpp)
  endif()
endif()
if(TENSMITH_PYTHON)
  add_subdirectory(python)
endif()

install(EXPORT tensmith NAMESPACE tensmith:: FILE tensmithTargets.cmake DESTINATION lib/cmake/tensmith)
install(FILES cmake/tensmithConfig.cmake DESTINATION lib/cmake/tensmith)
