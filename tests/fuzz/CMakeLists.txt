# libFuzzer's programs for the readers of files. `./dev fuzz` builds them with sanitizers.
function(tensmith_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

tensmith_fuzzer(onnx tensmith_frontends)
tensmith_fuzzer(records tensmith_records_core)
tensmith_fuzzer(library tensmith::runtime)
