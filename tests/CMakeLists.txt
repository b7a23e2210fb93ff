find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Every target from here down has this property, which tools/compile.cmake reads.
define_property(TARGET PROPERTY STARMOE_TEST_CODE INHERITED BRIEF_DOCS "Test code" FULL_DOCS "Test code")
set_directory_properties(PROPERTIES STARMOE_TEST_CODE ON)

# Its main() is used by the programs that have none of their own.
file(GLOB sources CONFIGURE_DEPENDS support/*.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(starmoe_test_support STATIC support/main.cc)
starmoe_add_unit(starmoe_test_support support.cc ${sources})
target_link_libraries(starmoe_test_support
  PUBLIC starmoe_recipes GTest::gmock rapidcheck LibArchive::LibArchive)
# Tests spend their time in the library, so optimising them would only slow the build. With -fPIC,
# programs can share the library's precompiled header.
target_compile_options(starmoe_test_support PUBLIC -O0 -fPIC)
target_precompile_headers(starmoe_test_support
  PRIVATE ${STARMOE_COMMON_HEADERS} <gmock/gmock.h>)
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/units/support.cc PROPERTY COMPILE_DEFINITIONS
  STARMOE_PROGRAM="$<TARGET_FILE:starmoe>" STARMOE_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

# starmoe_register(PROGRAM [ARGUMENT...]): tells CTest of the program's tests.
if(STARMOE_SANITIZE)
  include(sanitized.cmake)
  # Eigen allocates in this way in instrumented code, and the tests' own code must agree with it.
  target_compile_definitions(starmoe_test_support
    PUBLIC STARMOE_SANITIZED EIGEN_MALLOC_ALREADY_ALIGNED=0)
else()
  function(starmoe_register program)
    gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES ${ARGN})
  endfunction()
endif()

# starmoe_test_program(NAME [SOURCE...])
function(starmoe_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE starmoe_test_support)
  target_precompile_headers(${name} REUSE_FROM starmoe_test_support)
  set_target_properties(${name} PROPERTIES BUILD_RPATH $ORIGIN) # Where modules are looked for.
endfunction()

# starmoe_test(NAME FOLDER UNITS [ARGUMENT...]): one GoogleTest program of the folder's .cc
# files, in so many units. A file's name picks its unit, so adding one moves no other.
function(starmoe_test name folder units)
  starmoe_test_program(${name})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  foreach(source ${sources})
    cmake_path(GET source FILENAME file)
    string(MD5 hash ${file})
    string(SUBSTRING ${hash} 0 4 hash)
    math(EXPR unit "0x${hash} % ${units} + 1")
    list(APPEND unit_${unit} ${source})
  endforeach()
  foreach(unit RANGE 1 ${units})
    starmoe_add_unit(${name} ${name}_${unit}.cc ${unit_${unit}})
  endforeach()
  starmoe_register(${name} ${ARGN})
endfunction()

starmoe_test(starmoe_unit_tests unit 3)
starmoe_test(starmoe_conformance_tests conformance 1)
# Between them these run every instruction of the matmuls, and the code for no vectors at all.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT STARMOE_SANITIZE)
  foreach(isa AVX2_VNNI SSE41)
    add_test(NAME InstructionSet.${isa} COMMAND starmoe_conformance_tests --gtest_brief=1
      --gtest_filter=Every/Packed.*:Every/Int16.*:Every/CpuKernel.*)
    set_tests_properties(InstructionSet.${isa} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
  endforeach()
endif()
starmoe_test(starmoe_e2e_tests e2e 1)
add_dependencies(starmoe_e2e_tests starmoe)

if(TARGET gloo)
  starmoe_test(starmoe_distributed_tests distributed 1)
  add_dependencies(starmoe_distributed_tests starmoe)
  target_compile_definitions(starmoe_distributed_tests
    PRIVATE STARMOE_HAS_NCCL_DOUBLE=$<BOOL:${STARMOE_NCCL_INCLUDE_DIR}>)
endif()

if(TARGET starmoe_parquet)
  starmoe_test(starmoe_parquet_tests parquet 1)
  target_link_libraries(starmoe_parquet_tests PRIVATE starmoe_arrow)
  add_dependencies(starmoe_test_support starmoe_parquet)
endif()

add_subdirectory(fuzz)
if(STARMOE_SANITIZE)
  return()
endif()

add_subdirectory(cuda_host)
add_test(NAME Build.ChoosesTheGpusArchitecture
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/e2e/architectures_test.cmake)

# No command prints logits or pixels, which the comparisons with transformers and Pillow need.
foreach(name logits classifier_logits pixels)
  starmoe_test_program(starmoe_${name} parity/${name}.cc)
endforeach()

# tests/e2e/install_test builds it as an outsider would. Here it is only listed for clang-tidy.
add_executable(starmoe_example EXCLUDE_FROM_ALL compat/example/main.cc)
target_link_libraries(starmoe_example PRIVATE starmoe::starmoe starmoe_options)

# The callback as the guide of 0.1.0 shows it, which must go on compiling.
add_library(starmoe_guide_callback OBJECT compat/guide_callback.cc)
target_link_libraries(starmoe_guide_callback PRIVATE starmoe_recipes)

starmoe_test_program(starmoe_recipe_keys ${PROJECT_SOURCE_DIR}/tools/manual/recipe_keys.cc)
add_test(NAME Manual.RecipeKeysAreUpToDate WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND sh -c "\"$0\" | diff -u docs/recipe-keys.md -" $<TARGET_FILE:starmoe_recipe_keys>)
