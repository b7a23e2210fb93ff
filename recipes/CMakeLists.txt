# Each task has a folder of its own under tasks/.
file(GLOB task_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tasks/*/*.cc)
list(TRANSFORM task_sources REPLACE "/[^/]+$" "" OUTPUT_VARIABLE task_folders)
list(REMOVE_DUPLICATES task_folders)
starmoe_library(starmoe_recipes
  tasks ${task_folders} model probe callbacks recipe runner run selftest bench study report
  routes shrink)
target_link_libraries(starmoe_recipes PUBLIC starmoe_layers starmoe_data)
target_compile_definitions(starmoe_recipes PRIVATE STARMOE_VERSION="${PROJECT_VERSION}")
target_precompile_headers(starmoe_recipes REUSE_FROM starmoe_base)

# The program finds these in share/starmoe, beside itself or beside its bin folder.
set(share ${PROJECT_BINARY_DIR}/share/starmoe)
foreach(kind recipes studies probes edition-1/recipes edition-1/studies)
  file(GLOB configs CONFIGURE_DEPENDS configs/${kind}/*.yaml)
  file(MAKE_DIRECTORY ${share}/${kind})
  foreach(config ${configs})
    configure_file(${config} ${share}/${kind}/ COPYONLY)
  endforeach()
endforeach()
include(${PROJECT_SOURCE_DIR}/third_party/fortunes.cmake)
starmoe_bundle_fortunes(${share}/text)
install(DIRECTORY ${share} DESTINATION share)
