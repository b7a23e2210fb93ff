# The CUDA module links this part too.
starmoe_library(starmoe_base base backend)
target_include_directories(starmoe_base SYSTEM PRIVATE ${xxhash_INCLUDE_DIR})
target_link_libraries(starmoe_base PRIVATE OpenMP::OpenMP_CXX absl::function_ref)

starmoe_library(starmoe_engine config cpu reference tensor ops comm selftest params optim io train)
target_link_libraries(starmoe_engine
  PUBLIC starmoe_base OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json absl::strings
  PRIVATE absl::flat_hash_map external::dnnl hwy::hwy yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})

# The vector code needs a fixed width, and older x86 sets would only lengthen the build.
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cc)
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

if(TARGET gloo)
  target_link_libraries(starmoe_engine PRIVATE gloo)
  set_property(SOURCE cpu/gloo.cc APPEND PROPERTY COMPILE_DEFINITIONS STARMOE_HAS_GLOO)
else()
  message(STATUS "Gloo was not found, so this build cannot run several ranks on CPUs")
endif()

add_subdirectory(cuda)
