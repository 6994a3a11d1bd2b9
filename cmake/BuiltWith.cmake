# Installs the versions that tensmith.version reports. One that this build lacks is empty.
if(TENSMITH_COMPILER)
  get_directory_property(llvm_version DIRECTORY ${PROJECT_SOURCE_DIR}/src DEFINITION LLVM_PACKAGE_VERSION)
endif()
file(CONFIGURE OUTPUT built_with.json CONTENT [[{"llvm": "@llvm_version@", "cuda": "@cuda_version@"}]])
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/built_with.json DESTINATION lib)
