# The Parquet reader, libstarmoe_parquet.so. Without Apache Arrow the program is built without it.
include(${PROJECT_SOURCE_DIR}/third_party/arrow.cmake)
if(NOT TARGET starmoe_arrow)
  message(STATUS "Parquet: not built, as Apache Arrow 21 or later was neither found nor fetched")
  return()
endif()
message(STATUS "Parquet: Apache Arrow from ${STARMOE_ARROW_SOURCE}")

add_library(starmoe_parquet MODULE module.cc)
target_link_libraries(starmoe_parquet
  PRIVATE starmoe_options starmoe_arrow nlohmann_json::nlohmann_json)
set_target_properties(starmoe_parquet PROPERTIES CXX_VISIBILITY_PRESET hidden
  BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)

set(modules ${CMAKE_INSTALL_LIBDIR}/starmoe)
install(TARGETS starmoe_parquet LIBRARY DESTINATION ${modules} COMPONENT parquet)
if(STARMOE_ARROW_IS_FETCHED) # An installation must outlive the build folder.
  install(FILES ${STARMOE_ARROW_LIBRARIES} DESTINATION ${modules} COMPONENT parquet)
  install(FILES ${STARMOE_ARROW_SOURCE}/LICENSE.txt ${STARMOE_ARROW_SOURCE}/NOTICE.txt
    DESTINATION share/doc/starmoe/arrow COMPONENT parquet)
  set_target_properties(starmoe_parquet PROPERTIES STARMOE_BRINGS_ARROW ON)
endif()
