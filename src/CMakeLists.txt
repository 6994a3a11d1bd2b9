# The compiler: one static library for each layer. tools/check_includes.py checks their layering.
include(../3rdparty/fmt.cmake)
include(../3rdparty/llvm.cmake)
include(../3rdparty/onnx.cmake)
include(../cmake/EmbeddedRuntime.cmake)

# tensmith_layer(NAME "DIRECTORY;..." LINK_LIBRARIES...)
function(tensmith_layer name directories)
  list(TRANSFORM directories APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${directories})
  add_library(tensmith_${name} STATIC ${sources})
  target_include_directories(tensmith_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  # Compiling a model spends its time in LLVM and in generated code; -O1 halves our own build.
  target_compile_options(tensmith_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(tensmith_${name} ${ARGN})
endfunction()

tensmith_layer(ir "support;ir;target" PUBLIC fmt::fmt)
tensmith_layer(ops ops PUBLIC tensmith_ir tensmith::runtime)
tensmith_layer(passes passes PUBLIC tensmith_ops)
tensmith_layer(frontends frontends PUBLIC tensmith_passes PRIVATE tensmith_onnx_proto)
tensmith_layer(schedule schedule PUBLIC tensmith_ir)
tensmith_layer(codegen codegen PUBLIC tensmith_ir PRIVATE tensmith_llvm tensmith_cuda_headers)
tensmith_layer(analysis analysis PUBLIC tensmith_ir)
tensmith_layer(weight_tracking weight_tracking
  PUBLIC tensmith_ir tensmith::runtime PRIVATE tensmith_llvm)
tensmith_layer(driver driver PUBLIC tensmith_passes tensmith_schedule tensmith_codegen)
target_include_directories(tensmith_codegen PRIVATE ${PROJECT_SOURCE_DIR}/include)
tensmith_embed_runtime(codegen/embedded_runtime.cpp)

add_library(tensmith SHARED
  exports/compiler.cpp exports/kernel_language.cpp exports/weight_tracker.cpp)
target_link_libraries(tensmith PRIVATE
  tensmith_analysis tensmith_driver tensmith_frontends tensmith_weight_tracking)
# Hiding LLVM lets another copy of it live in the same process.
target_link_options(tensmith PRIVATE
  "LINKER:--exclude-libs,ALL,--gc-sections,--as-needed,--no-undefined"
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/ffi/c_symbols_only.map")

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld TENSMITH_LINKS_WITH_LLD)
if(TENSMITH_LINKS_WITH_LLD)
  target_link_options(tensmith PRIVATE -fuse-ld=lld)
endif()

install(TARGETS tensmith LIBRARY DESTINATION lib)
