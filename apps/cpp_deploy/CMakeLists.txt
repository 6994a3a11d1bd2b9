#   cmake -S apps/cpp_deploy -B build/deploy -Dtensmith_DIR="$(tensmith config --cmake-dir)"
#   cmake --build build/deploy
cmake_minimum_required(VERSION 3.22)
project(cpp_deploy LANGUAGES CXX)

find_package(tensmith REQUIRED)

add_executable(run_model main.cpp tensor_files.cpp)
target_link_libraries(run_model PRIVATE tensmith::runtime)
