# The Parquet reader, libstarmoe_parquet.so. Without Apache Arrow the program is built without it.
include(${PROJECT_SOURCE_DIR}/third_party/arrow.cmake)
if(NOT TARGET starmoe_arrow)
  message(STATUS "Parquet: not built, as Apache Arrow 21 or later was found neither as a CMake "
                 "package nor as the pyarrow of ${STARMOE_PYTHON} (STARMOE_PYTHON names another)")
  return()
endif()
message(STATUS "Parquet: Apache Arrow from ${STARMOE_ARROW_SOURCE}")

add_library(starmoe_parquet MODULE module.cc)
target_link_libraries(starmoe_parquet
  PRIVATE starmoe_options starmoe_arrow nlohmann_json::nlohmann_json)
set_target_properties(starmoe_parquet PROPERTIES
  CXX_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS starmoe_parquet LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/starmoe
  COMPONENT parquet)
