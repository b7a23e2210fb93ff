find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

starmoe_library(starmoe_test_support support)
target_link_libraries(starmoe_test_support
  PUBLIC starmoe_recipes GTest::gmock rapidcheck LibArchive::LibArchive)
# Tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(starmoe_test_support PUBLIC -O0)

# starmoe_test(NAME FOLDER): one GoogleTest program of the folder's .cc files.
function(starmoe_test name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE starmoe_test_support GTest::gtest_main)
  set_target_properties(${name} PROPERTIES BUILD_RPATH $ORIGIN) # Where modules are looked for.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES ${ARGN})
endfunction()

starmoe_test(starmoe_unit_tests unit)
starmoe_test(starmoe_conformance_tests conformance)
target_link_libraries(starmoe_conformance_tests PRIVATE hwy::hwy)
starmoe_test(starmoe_e2e_tests e2e)
add_dependencies(starmoe_e2e_tests starmoe)
target_compile_definitions(starmoe_test_support PRIVATE
  STARMOE_PROGRAM="$<TARGET_FILE:starmoe>" STARMOE_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

if(TARGET gloo)
  starmoe_test(starmoe_distributed_tests distributed)
  add_dependencies(starmoe_distributed_tests starmoe)
  target_compile_definitions(starmoe_distributed_tests
    PRIVATE STARMOE_HAS_NCCL_DOUBLE=$<BOOL:${STARMOE_NCCL_INCLUDE_DIR}>)
endif()

if(TARGET starmoe_parquet)
  starmoe_test(starmoe_parquet_tests parquet)
  target_link_libraries(starmoe_parquet_tests PRIVATE starmoe_arrow)
  add_dependencies(starmoe_test_support starmoe_parquet)
endif()

add_subdirectory(cuda_host)
if(TARGET starmoe_cuda_host)
  add_dependencies(starmoe_test_support starmoe_cuda_host)
endif()

# No command prints logits, which the comparisons with transformers need.
add_executable(starmoe_logits parity/logits.cc)
target_link_libraries(starmoe_logits PRIVATE starmoe_recipes)
add_executable(starmoe_classifier_logits parity/classifier_logits.cc)
target_link_libraries(starmoe_classifier_logits PRIVATE starmoe_recipes)

# Nor pixels, for those with Pillow.
add_executable(starmoe_pixels parity/pixels.cc)
target_link_libraries(starmoe_pixels PRIVATE starmoe_data)

# tests/e2e/install_test builds it as an outsider would. Here it is checked as the other code is.
add_executable(starmoe_example compat/example/main.cc)
target_link_libraries(starmoe_example PRIVATE starmoe::starmoe starmoe_options)

add_executable(starmoe_recipe_keys ${PROJECT_SOURCE_DIR}/tools/manual/recipe_keys.cc)
target_link_libraries(starmoe_recipe_keys PRIVATE starmoe_recipes)
add_test(NAME Manual.RecipeKeysAreUpToDate WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND sh -c "\"$0\" | diff -u docs/recipe-keys.md -" $<TARGET_FILE:starmoe_recipe_keys>)

add_subdirectory(fuzz)
