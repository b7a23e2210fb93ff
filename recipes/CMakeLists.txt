starmoe_library(starmoe_recipes tasks eval callbacks run)
target_link_libraries(starmoe_recipes PUBLIC starmoe_layers starmoe_data)
set_source_files_properties(run/installation.cc PROPERTIES
  COMPILE_DEFINITIONS STARMOE_VERSION="${PROJECT_VERSION}")

# The program finds these in share/starmoe, beside itself or beside its bin folder.
set(share ${PROJECT_BINARY_DIR}/share/starmoe)
file(GLOB recipes CONFIGURE_DEPENDS configs/*.yaml)
file(MAKE_DIRECTORY ${share}/recipes)
foreach(recipe ${recipes})
  configure_file(${recipe} ${share}/recipes/ COPYONLY)
endforeach()
include(${PROJECT_SOURCE_DIR}/third_party/fortunes.cmake)
starmoe_bundle_fortunes(${share}/text)
install(DIRECTORY ${share} DESTINATION share)
