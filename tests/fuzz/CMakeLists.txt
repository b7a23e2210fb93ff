add_library(starmoe_fuzz_readers STATIC)
starmoe_add_unit(starmoe_fuzz_readers readers.cc readers.cc mutation.cc)
target_link_libraries(starmoe_fuzz_readers PUBLIC starmoe_test_support)
target_precompile_headers(starmoe_fuzz_readers REUSE_FROM starmoe_test_support)

starmoe_test_program(starmoe_mutation_tests mutation_test.cc)
target_link_libraries(starmoe_mutation_tests PRIVATE starmoe_fuzz_readers)
starmoe_register(starmoe_mutation_tests)

# Compiled in every build, so that it cannot rot. Only the script `run` has libFuzzer to link it to.
add_library(starmoe_fuzz_entry OBJECT entry.cc)
target_link_libraries(starmoe_fuzz_entry PUBLIC starmoe_fuzz_readers)
target_precompile_headers(starmoe_fuzz_entry REUSE_FROM starmoe_test_support)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(starmoe_fuzz)
  target_link_libraries(starmoe_fuzz PRIVATE starmoe_fuzz_entry -fsanitize=fuzzer)
endif()
