# Tests of what nvcc built, against NVIDIA's real libraries. Those that need a GPU skip without one.
include(${PROJECT_SOURCE_DIR}/engine/cuda/nvcc.cmake)

set(runtime device.cc graphs.cc runtime.cc)
list(TRANSFORM runtime PREPEND ${PROJECT_SOURCE_DIR}/engine/cuda/)
add_library(starmoe_intrinsics STATIC ../intrinsics.cu)
starmoe_add_unit(starmoe_intrinsics runtime.cc ${runtime})
target_link_libraries(starmoe_intrinsics PUBLIC starmoe_base CUDA::cudart_static)

starmoe_test(starmoe_cuda_device_tests . 1 TEST_PREFIX device. PROPERTIES ENVIRONMENT STARMOE_NO_SKIPS=)
starmoe_add_unit(starmoe_cuda_device_tests shared_tests.cc ../intrinsics_test.cc ../module_test.cc)
target_link_libraries(starmoe_cuda_device_tests PRIVATE starmoe_intrinsics ${CMAKE_DL_LIBS})
if(TARGET starmoe_cudnn)
  target_link_libraries(starmoe_cuda_device_tests PRIVATE starmoe_cudnn)
endif()
target_compile_definitions(starmoe_cuda_device_tests
  PRIVATE STARMOE_MODULE="$<TARGET_FILE:starmoe_cuda>")
add_dependencies(starmoe_cuda_device_tests starmoe_cuda)
