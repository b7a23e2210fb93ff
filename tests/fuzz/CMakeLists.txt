add_library(starmoe_fuzz_readers STATIC readers.cc mutation.cc)
target_link_libraries(starmoe_fuzz_readers PUBLIC starmoe_test_support)

add_executable(starmoe_mutation_tests mutation_test.cc)
target_link_libraries(starmoe_mutation_tests PRIVATE starmoe_fuzz_readers GTest::gtest_main)
gtest_discover_tests(starmoe_mutation_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# Compiled in every build, so that it cannot rot. Only the script `run` has libFuzzer to link it to.
add_library(starmoe_fuzz_entry OBJECT entry.cc)
target_link_libraries(starmoe_fuzz_entry PUBLIC starmoe_fuzz_readers)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(starmoe_fuzz)
  target_link_libraries(starmoe_fuzz PRIVATE starmoe_fuzz_entry -fsanitize=fuzzer)
endif()
