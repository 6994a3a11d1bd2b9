cmake_minimum_required(VERSION 3.22)
project(mamba_ops LANGUAGES CXX)

find_package(tensmith REQUIRED)

tensmith_add_op_library(ops NAME mamba_ops SOURCES src/ops.cpp src/cpu.cpp CUDA_SOURCES src/cuda.cu)
# These let the compiler vectorise loops that hold selections and marked sums. NaNs still count.
set_source_files_properties(src/cpu.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-math-errno;-fno-trapping-math;-ffp-contract=fast")

enable_testing()
add_executable(ops_test tests/ops_test.cpp)
target_link_libraries(ops_test PRIVATE tensmith::runtime)
add_test(NAME ops COMMAND ops_test $<TARGET_FILE:ops>)
