# The Cython extension tensmith.ffi._core. The install prefix is the package directory.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
tensmith_require("${Python_FOUND}" "Python 3.10 or newer, with its headers" python3-dev)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import Cython, numpy; print(numpy.get_include())"
  OUTPUT_VARIABLE numpy_include_dir OUTPUT_STRIP_TRAILING_WHITESPACE
  RESULT_VARIABLE import_status ERROR_QUIET)
if(NOT import_status EQUAL 0)
  message(FATAL_ERROR "tensmith needs Cython and NumPy. Install them with:\n"
                      "  ${Python_EXECUTABLE} -m pip install 'cython>=3.0' 'numpy>=2.0'\n")
endif()

set(cython_dir ${CMAKE_CURRENT_SOURCE_DIR}/tensmith/ffi/binding)
file(GLOB cython_sources CONFIGURE_DEPENDS ${cython_dir}/*.p??)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/_core.c)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${Python_EXECUTABLE} -m cython --module-name tensmith.ffi._core -I . _core.pyx
          -o ${generated}
  WORKING_DIRECTORY ${cython_dir}
  DEPENDS ${cython_sources}
  VERBATIM)

Python_add_library(tensmith_python MODULE WITH_SOABI ${generated})
target_include_directories(tensmith_python SYSTEM PRIVATE ${numpy_include_dir})
target_compile_definitions(tensmith_python PRIVATE NPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION)
# CPython's headers need the first. The second saves a jump on each call into the interpreter.
target_compile_options(tensmith_python PRIVATE -fno-strict-aliasing -fno-plt)
target_link_libraries(tensmith_python PRIVATE tensmith::ffi)
set_target_properties(tensmith_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS tensmith_python LIBRARY DESTINATION ffi)

include(../cmake/BuiltWith.cmake)
