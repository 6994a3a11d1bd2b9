# tensmith_add_op_library(TARGET NAME name SOURCES ... [CUDA_SOURCES ...])
#
# Builds libNAME.so, a library of custom ops, and installs it in lib/. It links to nothing of
# tensmith's. Where there is a CUDA compiler, the CUDA sources are built too, and
# TENSMITH_WITH_CUDA is defined; that needs no GPU.
include_guard(GLOBAL)

set(TENSMITH_CUDA AUTO CACHE STRING "Whether to build CUDA sources: AUTO, ON or OFF")
get_filename_component(prefix ${CMAKE_CURRENT_LIST_DIR}/../../.. ABSOLUTE)
set(TENSMITH_PREFIX ${prefix} CACHE INTERNAL "")
unset(prefix)

# A macro, since a language cannot be enabled inside a function.
macro(tensmith_add_op_library target)
  cmake_parse_arguments(tensmith_op "" NAME "SOURCES;CUDA_SOURCES" ${ARGN})
  add_library(${target} MODULE ${tensmith_op_SOURCES})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${tensmith_op_NAME} CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${target} SYSTEM PRIVATE ${TENSMITH_PREFIX}/include)
  set_property(TARGET ${target} PROPERTY CXX_STANDARD 20)
  target_link_options(${target} PRIVATE "LINKER:--no-undefined,--exclude-libs,ALL"
    "LINKER:--version-script=${TENSMITH_PREFIX}/lib/c_symbols_only.map")
  install(TARGETS ${target} LIBRARY DESTINATION lib)

  if(tensmith_op_CUDA_SOURCES AND TENSMITH_CUDA)
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
        # Turing to Hopper, and PTX that the driver compiles for anything newer.
        set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
      endif()
      enable_language(CUDA)
      target_sources(${target} PRIVATE ${tensmith_op_CUDA_SOURCES})
      set_property(TARGET ${target} PROPERTY CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
      target_compile_definitions(${target} PRIVATE TENSMITH_WITH_CUDA)
      # CUDA_STANDARD knows C++20 only from CMake 3.25.2 on.
      target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
    elseif(TENSMITH_CUDA STREQUAL AUTO)
      message(STATUS "There is no CUDA compiler, so ${tensmith_op_NAME} gets no CUDA kernels")
    else()
      message(FATAL_ERROR "TENSMITH_CUDA is on, but there is no nvcc; put it on PATH or in CUDACXX")
    endif()
  endif()
endmacro()
