# Language level, warnings and output layout shared by every target.
include_guard(GLOBAL)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_program(TENSMITH_CCACHE ccache)
if(TENSMITH_CCACHE)
  set(CMAKE_C_COMPILER_LAUNCHER ${TENSMITH_CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${TENSMITH_CCACHE})
endif()

if(TENSMITH_TESTS)
  enable_testing()
endif()

# Stops the build with the line that installs what is missing.
function(tensmith_require found what packages)
  if(NOT found)
    message(FATAL_ERROR "tensmith needs ${what}. On Debian or Ubuntu, install it with:\n"
                        "  sudo apt-get install ${packages}\n")
  endif()
endfunction()
