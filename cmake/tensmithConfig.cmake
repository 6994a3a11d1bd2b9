# find_package(tensmith) defines tensmith::runtime, tensmith::ffi and tensmith_add_op_library.
include(${CMAKE_CURRENT_LIST_DIR}/tensmithTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/TensmithOps.cmake)
