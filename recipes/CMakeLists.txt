starmoe_library(starmoe_recipes tasks eval probe callbacks run bench study report)
target_link_libraries(starmoe_recipes PUBLIC starmoe_layers starmoe_data)
set_source_files_properties(run/installation.cc PROPERTIES
  COMPILE_DEFINITIONS STARMOE_VERSION="${PROJECT_VERSION}")

# The program finds these in share/starmoe, beside itself or beside its bin folder.
set(share ${PROJECT_BINARY_DIR}/share/starmoe)
foreach(kind recipes studies probes)
  file(GLOB configs CONFIGURE_DEPENDS configs/${kind}/*.yaml)
  file(MAKE_DIRECTORY ${share}/${kind})
  foreach(config ${configs})
    configure_file(${config} ${share}/${kind}/ COPYONLY)
  endforeach()
endforeach()
include(${PROJECT_SOURCE_DIR}/third_party/fortunes.cmake)
starmoe_bundle_fortunes(${share}/text)
install(DIRECTORY ${share} DESTINATION share)
