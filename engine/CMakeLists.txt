# The CUDA module links this part too.
starmoe_library(starmoe_base base backend)
target_include_directories(starmoe_base SYSTEM PRIVATE ${xxhash_INCLUDE_DIR})

starmoe_library(starmoe_engine config cpu reference tensor ops params optim io train)
target_link_libraries(starmoe_engine
  PUBLIC starmoe_base OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json absl::strings
  PRIVATE external::dnnl hwy::hwy yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
