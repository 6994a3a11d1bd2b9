# Record streams. Neither the runtime nor the compiler depends on them.
include(../../3rdparty/dmlc.cmake)
include(../../3rdparty/fmt.cmake)
include(../../3rdparty/zlib.cmake)
find_package(Threads REQUIRED)

add_library(tensmith_records_core STATIC
  cells.cpp column.cpp decoder.cpp encoder.cpp file.cpp framing.cpp input_stream.cpp
  prefetcher.cpp reader.cpp row_reader.cpp scanner.cpp sharding.cpp ../runtime/core/crc32c.cpp)
# dmlc-core 0.5's threadediter.h includes code that C++20 forbids.
set_source_files_properties(prefetcher.cpp PROPERTIES COMPILE_OPTIONS -std=c++17)
target_include_directories(tensmith_records_core PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tensmith_records_core
  PUBLIC tensmith::ffi fmt::fmt dmlc::dmlc PRIVATE ZLIB::ZLIB Threads::Threads)

add_library(tensmith_records SHARED batch_exports.cpp exports.cpp)
target_compile_options(tensmith_records PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tensmith_records PRIVATE tensmith_records_core)
target_link_options(tensmith_records PRIVATE
  "LINKER:--as-needed,--no-undefined"
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/ffi/c_symbols_only.map")

install(TARGETS tensmith_records LIBRARY DESTINATION lib)
