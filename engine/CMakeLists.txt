# The CUDA module links this part too.
starmoe_library(starmoe_base base backend)
target_include_directories(starmoe_base SYSTEM PRIVATE ${xxhash_INCLUDE_DIR})
target_link_libraries(starmoe_base PRIVATE absl::function_ref)
target_precompile_headers(starmoe_base PRIVATE ${STARMOE_COMMON_HEADERS})

starmoe_library(starmoe_engine cpu reference tensor ops params optim io hub pytorch train config comm selftest)
target_link_libraries(starmoe_engine
  PUBLIC starmoe_base nlohmann_json::nlohmann_json absl::strings
  PRIVATE absl::flat_hash_map external::dnnl hwy::hwy yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS}
          CURL::libcurl OpenSSL::Crypto LibArchive::LibArchive)
target_precompile_headers(starmoe_engine REUSE_FROM starmoe_base)

# The vector code needs a fixed width, and older x86 sets would only lengthen the build. The
# sanitizers get the one set that every test machine runs.
set(unused_targets HWY_SSSE3 HWY_SSE4 HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128 HWY_RVV)
if(STARMOE_SANITIZE)
  list(APPEND unused_targets HWY_AVX3 HWY_AVX3_DL)
endif()
list(JOIN unused_targets | unused_targets)
target_compile_definitions(starmoe_engine PRIVATE "HWY_DISABLED_TARGETS=(${unused_targets})")

if(TARGET gloo)
  target_link_libraries(starmoe_engine PRIVATE gloo)
  target_compile_definitions(starmoe_engine PRIVATE STARMOE_HAS_GLOO)
else()
  message(STATUS "Gloo was not found, so this build cannot run several ranks on CPUs")
endif()

add_subdirectory(cuda)
