# The CUDA back end, libstarmoe_cuda.so. third_party/cuda.cmake decides whether it is built.
if(NOT STARMOE_BUILDS_CUDA)
  file(REMOVE ${PROJECT_BINARY_DIR}/libstarmoe_cuda.so) # The program would load an old one.
  return()
endif()
include(nvcc.cmake)

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
file(GLOB sources CONFIGURE_DEPENDS *.cc cutlass/*.cc)
list(FILTER sources EXCLUDE REGEX "/cudnn_[a-z_]+\\.cc$")
add_library(starmoe_cuda MODULE)
starmoe_add_unit(starmoe_cuda host_side.cc ${sources})
starmoe_add_unit(starmoe_cuda kernels.cu ${kernels})
target_link_libraries(starmoe_cuda
  PRIVATE starmoe_base CUDA::cublasLt CUDA::cudart_static ${CMAKE_DL_LIBS})
target_link_options(starmoe_cuda PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(starmoe_cuda PROPERTIES
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS starmoe_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/starmoe COMPONENT cuda)

set(fetched ${PROJECT_BINARY_DIR}/third_party)
find_path(STARMOE_CUDNN_INCLUDE_DIR cudnn_graph.h  # New in version 9.
  HINTS ${CUDNN_ROOT}/include ${CUDAToolkit_INCLUDE_DIRS})
find_library(STARMOE_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9
  HINTS ${CUDNN_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
set(STARMOE_CUDNN_FRONTEND ${fetched}/cudnn_frontend
  CACHE PATH "Where third_party/fetch_headers put cuDNN's frontend")
if(STARMOE_CUDNN_INCLUDE_DIR AND STARMOE_CUDNN_FRONTEND STREQUAL ${fetched}/cudnn_frontend)
  starmoe_fetch(cudnn_frontend)
endif()

if(NOT STARMOE_CUDNN_INCLUDE_DIR OR NOT STARMOE_CUDNN_LIBRARY OR NOT TARGET CUDA::nvrtc)
  set(attention "plain attention only, as cuDNN 9 (CUDNN_ROOT names it) or NVRTC was not found")
elseif(NOT EXISTS ${STARMOE_CUDNN_FRONTEND}/include/cudnn_frontend.h)
  set(attention "plain attention only, as third_party/fetch_headers has not got cudnn_frontend")
else()
  set(attention "cuDNN attention")
  add_library(starmoe_cudnn STATIC cudnn_attention.cc)
  target_include_directories(starmoe_cudnn SYSTEM
    PRIVATE ${STARMOE_CUDNN_FRONTEND}/include ${STARMOE_CUDNN_INCLUDE_DIR})
  target_compile_definitions(starmoe_cudnn
    PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB INTERFACE STARMOE_HAS_CUDNN)
  # Little time is spent in this code, but much in optimising it.
  target_compile_options(starmoe_cudnn PRIVATE -O1)
  target_link_libraries(starmoe_cudnn
    PUBLIC starmoe_base CUDA::cudart_static PRIVATE ${STARMOE_CUDNN_LIBRARY} ${CUDA_nvrtc_LIBRARY})
  target_link_libraries(starmoe_cuda PRIVATE starmoe_cudnn)
endif()

set(STARMOE_CUTLASS ${fetched}/cutlass
  CACHE PATH "Where third_party/fetch_headers put CUTLASS")
if(STARMOE_CUTLASS STREQUAL ${fetched}/cutlass)
  starmoe_fetch(cutlass)
endif()

# starmoe_cutlass_library(NAME SOURCE DEFINITION): part of the module, which gets the definition.
function(starmoe_cutlass_library name source definition)
  add_library(${name} OBJECT ${source})
  target_include_directories(${name} SYSTEM PRIVATE ${STARMOE_CUTLASS}/include)
  target_compile_definitions(${name} INTERFACE ${definition})
  target_compile_options(${name} PRIVATE --expt-relaxed-constexpr)
  target_link_libraries(${name} PRIVATE starmoe_base)
  target_link_libraries(starmoe_cuda PRIVATE ${name})
endfunction()

if(NOT EXISTS ${STARMOE_CUTLASS}/include/cutlass/cutlass.h)
  set(experts "experts one by one, as third_party/fetch_headers has not got cutlass")
else()
  set(experts "CUTLASS experts")
  starmoe_cutlass_library(starmoe_cutlass_sm80 cutlass/sm80.cu STARMOE_HAS_CUTLASS)
  if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)(90|all)"
     OR (CMAKE_CUDA_ARCHITECTURES STREQUAL native AND 90 IN_LIST STARMOE_GPUS_SEEN))
    string(APPEND experts " with Hopper's kernels")
    foreach(variant Tall Wide PingPong)
      foreach(pass Forward InputGradient WeightGradient)
        set(name starmoe_cutlass_${variant}${pass})
        starmoe_cutlass_library(${name} cutlass/sm90.cu STARMOE_HAS_CUTLASS_SM90)
        target_compile_definitions(${name} PRIVATE STARMOE_VARIANT=k${variant} STARMOE_PASS=k${pass})
        # Hopper's own instructions need 90a, which older CMakes do not accept as an architecture.
        set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF)
        target_compile_options(${name} PRIVATE -gencode=arch=compute_90a,code=sm_90a)
      endforeach()
    endforeach()
  endif()
endif()

find_library(STARMOE_NCCL_LIBRARY NAMES nccl libnccl.so.2
  HINTS ${NCCL_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
if(STARMOE_NCCL_INCLUDE_DIR AND STARMOE_NCCL_LIBRARY)
  set(transport NCCL)
  target_include_directories(starmoe_cuda SYSTEM PRIVATE ${STARMOE_NCCL_INCLUDE_DIR})
  target_link_libraries(starmoe_cuda PRIVATE ${STARMOE_NCCL_LIBRARY})
  target_compile_definitions(starmoe_cuda PRIVATE STARMOE_HAS_NCCL)
else()
  set(transport "one GPU only, as NCCL (NCCL_ROOT names it) was not found")
endif()
message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}, "
               "architectures ${CMAKE_CUDA_ARCHITECTURES}, ${attention}, ${experts}, ${transport}")
