# The CUDA back end, run on the host. CONTRIBUTING.md explains how.
if(TARGET starmoe_cuda)
  add_subdirectory(device)
endif()

if(NOT STARMOE_HAS_CUDA_TOOLKIT OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  message(STATUS "CUDA on the host: not built, as it needs g++ and the CUDA toolkit's headers")
  return()
endif()
find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT Boost_FOUND)
  message(STATUS "CUDA on the host: not built, as Boost.Context was not found")
  return()
endif()

set(back_end ${PROJECT_SOURCE_DIR}/engine/cuda)
file(GLOB kernels CONFIGURE_DEPENDS ${back_end}/*.cu)
file(GLOB sources CONFIGURE_DEPENDS ${back_end}/*.cc ${back_end}/cutlass/*.cc)
file(GLOB shim CONFIGURE_DEPENDS shim/*.cc)
list(FILTER sources EXCLUDE REGEX "/cudnn_[a-z_]+\\.cc$")
if(NOT STARMOE_NCCL_INCLUDE_DIR)
  list(FILTER shim EXCLUDE REGEX "/nccl\\.cc$")
endif()
file(GLOB test_kernels CONFIGURE_DEPENDS *.cu)

# The thread sanitizer's calls go to shim/checker.cc; its library is never linked.
set(undefined -fsanitize=alignment,bounds,signed-integer-overflow,shift,integer-divide-by-zero)
set(instrumentation ${undefined} -fno-sanitize-recover=all -fsanitize=thread
  --param=tsan-instrument-func-entry-exit=0 -O2 -g1 -fno-strict-aliasing -Wno-unknown-pragmas)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/units/kernels.cc ${test_kernels}
  PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${instrumentation}" SKIP_PRECOMPILE_HEADERS ON)

add_library(starmoe_cuda_on_host OBJECT)
starmoe_add_unit(starmoe_cuda_on_host kernels.cc ${kernels})
starmoe_add_unit(starmoe_cuda_on_host host_side.cc ${sources})
starmoe_add_unit(starmoe_cuda_on_host shim.cc ${shim})
target_include_directories(starmoe_cuda_on_host PUBLIC shim/include)
target_include_directories(starmoe_cuda_on_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(starmoe_cuda_on_host PUBLIC starmoe_base Boost::context ${CMAKE_DL_LIBS})
target_compile_definitions(starmoe_cuda_on_host
  PUBLIC STARMOE_HAS_CUTLASS STARMOE_HAS_CUTLASS_SM90 STARMOE_HAS_CUDNN)
target_link_options(starmoe_cuda_on_host PUBLIC ${undefined})
if(STARMOE_NCCL_INCLUDE_DIR)
  target_include_directories(starmoe_cuda_on_host SYSTEM PUBLIC ${STARMOE_NCCL_INCLUDE_DIR})
  target_compile_definitions(starmoe_cuda_on_host PUBLIC STARMOE_HAS_NCCL)
endif()

# With LD_LIBRARY_PATH=build/cuda_host, the program loads this in place of the real module.
add_library(starmoe_cuda_host MODULE)
target_link_libraries(starmoe_cuda_host PRIVATE starmoe_cuda_on_host)
target_link_options(starmoe_cuda_host PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${back_end}/exports.map)
set_target_properties(starmoe_cuda_host PROPERTIES
  OUTPUT_NAME starmoe_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda_host)

starmoe_test(starmoe_cuda_host_tests . 1)
target_sources(starmoe_cuda_host_tests PRIVATE ${test_kernels})
target_link_libraries(starmoe_cuda_host_tests PRIVATE starmoe_cuda_on_host)
target_compile_definitions(starmoe_cuda_host_tests
  PRIVATE STARMOE_MODULE="$<TARGET_FILE:starmoe_cuda_host>")
add_dependencies(starmoe_cuda_host_tests starmoe_cuda_host)
add_dependencies(starmoe_e2e_tests starmoe_cuda_host)
