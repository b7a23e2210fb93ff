file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(starmoe ${sources})
target_link_libraries(starmoe PRIVATE starmoe_recipes CLI11::CLI11)
# Where modules are looked for, in the build folder and once installed.
set_target_properties(starmoe PROPERTIES
  BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR}/starmoe)
if(TARGET starmoe_cuda)
  add_dependencies(starmoe starmoe_cuda)
endif()
if(TARGET starmoe_parquet)
  add_dependencies(starmoe starmoe_parquet)
endif()
install(TARGETS starmoe)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
