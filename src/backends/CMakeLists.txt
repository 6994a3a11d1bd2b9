# Backends for vendors' libraries. Each is built if its headers are found.
function(tensmith_backend name)
  add_library(tensmith_backend_${name} MODULE ${name}.cpp)
  target_include_directories(tensmith_backend_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(tensmith_backend_${name} PRIVATE tensmith::ffi ${ARGN})
  target_link_options(tensmith_backend_${name} PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/ffi/c_symbols_only.map")
  install(TARGETS tensmith_backend_${name} LIBRARY DESTINATION lib)
endfunction()

# These open NVIDIA's library only when a model needs it.
function(tensmith_cuda_backend name header)
  set(places HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
  find_path(TENSMITH_${name}_HEADERS ${header} ${places})
  find_path(TENSMITH_CUDA_HEADERS cuda_runtime_api.h ${places})
  if(NOT TENSMITH_${name}_HEADERS OR NOT TENSMITH_CUDA_HEADERS)
    message(STATUS "The ${name} backend is left out: ${header} was not found")
    return()
  endif()
  tensmith_backend(${name} ${CMAKE_DL_LIBS})
  target_include_directories(tensmith_backend_${name} SYSTEM PRIVATE
    ${TENSMITH_${name}_HEADERS} ${TENSMITH_CUDA_HEADERS} ${TENSMITH_CUDA_HEADERS}/cccl)
endfunction()

tensmith_cuda_backend(cublas cublasLt.h)
tensmith_cuda_backend(cudnn cudnn.h)

# oneDNN is linked, so that the packager gathers it into the wheel.
option(TENSMITH_DNNL "Build the oneDNN backend if oneDNN is installed" ${TENSMITH_COMPILER})
if(TENSMITH_DNNL)
  include(../../3rdparty/dnnl.cmake)
  if(TARGET tensmith_dnnl)
    tensmith_backend(dnnl tensmith_dnnl)
  else()
    message(STATUS "The dnnl backend is left out: it needs libdnnl-dev")
  endif()
endif()
