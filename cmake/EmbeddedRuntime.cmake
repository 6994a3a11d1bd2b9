# Compiles the runtime's core and src/runtime/embedded into one object for each architecture, and
# lets `source` include them. The compiler links one into each model.
function(tensmith_embed_runtime source)
  find_program(TENSMITH_CLANG NAMES clang-19 clang-20 clang)
  tensmith_require("${TENSMITH_CLANG}" "clang, for the runtime inside each model" clang-19)

  set(root ${PROJECT_SOURCE_DIR})
  set(directory ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  file(GLOB parts CONFIGURE_DEPENDS ${root}/src/runtime/core/*.cpp ${root}/src/runtime/embedded/*.cpp)
  list(TRANSFORM parts REPLACE ".+" "#include \"\\0\"\n")
  list(JOIN parts "" whole)
  file(CONFIGURE OUTPUT ${directory}/runtime.cpp CONTENT "${whole}" @ONLY)
  configure_file(${root}/src/runtime/embedded/c_types.h ${directory}/c_types.h COPYONLY)
  # A copy, because the directory that it is in may hold this system's headers too.
  configure_file(${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h ${directory}/dlpack/dlpack.h COPYONLY)

  set(contents ${directory}/c_types.h)
  foreach(architecture x86_64 aarch64)
    set(object ${directory}/${architecture}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${TENSMITH_CLANG} --target=${architecture}-linux-gnu -std=c++20 -O2 -fPIC
              -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti -fno-stack-protector -fno-addrsig
              -fvisibility=hidden -Wall -Wextra -Wno-missing-field-initializers
              $<$<STREQUAL:${architecture},aarch64>:-mno-outline-atomics>
              -I${root}/src -I${root}/include -I${root}/ffi/include -I${root}/ffi/src -I${directory}
              -MD -MF ${object}.d -c ${directory}/runtime.cpp -o ${object}
      DEPENDS ${directory}/runtime.cpp
      DEPFILE ${object}.d
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND contents ${object})
  endforeach()
  set_source_files_properties(${source} PROPERTIES
    OBJECT_DEPENDS "${contents}" COMPILE_DEFINITIONS TENSMITH_EMBEDDED_DIRECTORY="${directory}")
endfunction()
