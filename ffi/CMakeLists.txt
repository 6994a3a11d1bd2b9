cmake_minimum_required(VERSION 3.22)
project(tensmith_ffi LANGUAGES C CXX)

option(TENSMITH_TESTS "Build the C++ tests" OFF)

include(../cmake/Settings.cmake)
include(../3rdparty/dlpack.cmake)
find_package(Threads REQUIRED)

add_library(tensmith_ffi SHARED
  src/errors.cpp
  src/functions.cpp
  src/library_file.cpp
  src/library_image.cpp
  src/map.cpp
  src/modules.cpp
  src/names.cpp
  src/streams.cpp
  src/tensors.cpp
  src/tvm_bridge.cpp
  src/tvm_runtime.cpp
  src/values.cpp)
add_library(tensmith::ffi ALIAS tensmith_ffi)
set_target_properties(tensmith_ffi PROPERTIES EXPORT_NAME ffi)
target_compile_features(tensmith_ffi PUBLIC cxx_std_20)
target_include_directories(tensmith_ffi PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:include>)
target_include_directories(tensmith_ffi SYSTEM PUBLIC $<BUILD_INTERFACE:${DLPACK_INCLUDE_DIR}>)
target_link_libraries(tensmith_ffi PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# nodelete: objects and thread-local slots point at this library's code.
target_link_options(tensmith_ffi PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/c_symbols_only.map"
  "LINKER:-z,nodelete"
  "LINKER:-Bsymbolic-functions")
# A user's MODULE library is loaded and never linked against, so it needs no C++ symbols either.
set(is_module "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>")
set(hide_symbols "LINKER:--version-script=$<INSTALL_PREFIX>/lib/c_symbols_only.map")
target_link_options(tensmith_ffi INTERFACE "$<INSTALL_INTERFACE:$<${is_module}:${hide_symbols}>>")

install(TARGETS tensmith_ffi EXPORT tensmith LIBRARY DESTINATION lib)
install(FILES c_symbols_only.map DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
install(FILES ${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION include/dlpack)
install(FILES ../3rdparty/dlpack.NOTICE DESTINATION include/dlpack RENAME NOTICE)

if(TENSMITH_TESTS)
  add_subdirectory(../tests/cpp/ffi tests)
endif()
