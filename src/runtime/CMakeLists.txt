find_package(Threads REQUIRED)
include(../../3rdparty/cuda.cmake)
include(../../3rdparty/opencl.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/runtime/(embedded/[^/]*|devices/[^/]*/[^/]*_table.cpp)$")
set(loader_sources ../../ffi/src/library_file.cpp ../../ffi/src/library_image.cpp)
add_library(tensmith_runtime SHARED ${sources} ${loader_sources})
add_library(tensmith::runtime ALIAS tensmith_runtime)
set_target_properties(tensmith_runtime PROPERTIES EXPORT_NAME runtime)
target_include_directories(tensmith_runtime
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/ffi/src)
target_link_libraries(tensmith_runtime PUBLIC tensmith::ffi PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# nodelete: the handlers that it registers for fork must stay mapped.
target_link_options(tensmith_runtime PRIVATE "LINKER:-z,nodelete" "LINKER:-Bsymbolic-functions"
  "LINKER:--gc-sections,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/symbols.map")

foreach(device cuda opencl)
  if(TARGET tensmith_${device}_headers)
    string(TOUPPER TENSMITH_HAS_${device} definition)
    set_property(SOURCE devices/device_registry.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${definition})
    target_sources(tensmith_runtime PRIVATE devices/${device}/${device}_table.cpp)
    target_link_libraries(tensmith_runtime PRIVATE tensmith_${device}_headers)
  endif()
endforeach()

# Load-time code, driver wrappers and custom-op dispatch are optimized for size.
file(GLOB cold_sources CONFIGURE_DEPENDS custom_ops/*.cpp devices/cuda/*.cpp devices/opencl/*.cpp
  exports/*_exports.cpp loader/library*.cpp)
set_source_files_properties(${cold_sources} ${loader_sources} devices/conformance.cpp
  devices/device.cpp devices/device_registry.cpp devices/driver_support.cpp exports/inspect.cpp
  loader/plugins.cpp model/resident_model.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
# The roofline probe must be optimized, with FMA contraction, in every build type.
set_source_files_properties(exports/roofline_probe.cpp
  PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

install(TARGETS tensmith_runtime EXPORT tensmith LIBRARY DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include)
