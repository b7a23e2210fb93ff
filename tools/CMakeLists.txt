# Everything but main(), so that other programs can add to it. Being shared, it spares them the
# packages that it was built against.
file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(starmoe_shared SHARED)
starmoe_add_unit(starmoe_shared commands.cc ${sources})
target_precompile_headers(starmoe_shared REUSE_FROM starmoe_base)
add_library(starmoe::starmoe ALIAS starmoe_shared)
# The linker keeps the first copy of each template, so the most optimised parts go first.
set(parts starmoe_data starmoe_routing starmoe_base starmoe_engine starmoe_layers starmoe_recipes)
list(TRANSFORM parts REPLACE ".+" "'$<TARGET_FILE:\\0>'" OUTPUT_VARIABLE archives)
target_link_options(starmoe_shared PRIVATE
  "SHELL:-Wl,--whole-archive $<JOIN:${archives}, > -Wl,--no-whole-archive"
  LINKER:-Bsymbolic-functions)
target_link_libraries(starmoe_shared
  PUBLIC absl::inlined_vector fmt::fmt PRIVATE starmoe_recipes CLI11::CLI11)
target_compile_features(starmoe_shared PUBLIC cxx_std_20)
# Modules are looked for beside it in the build folder, and in their own folder once installed.
set_target_properties(starmoe_shared PROPERTIES
  OUTPUT_NAME starmoe EXPORT_NAME starmoe SOVERSION ${PROJECT_VERSION}
  BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN/starmoe INSTALL_RPATH_USE_LINK_PATH ON)
foreach(module starmoe_cuda starmoe_parquet)
  if(TARGET ${module})
    add_dependencies(starmoe_shared ${module})
  endif()
endforeach()

add_executable(starmoe cli/main.cc)
target_link_libraries(starmoe PRIVATE starmoe_shared starmoe_options)
set_target_properties(starmoe PROPERTIES
  BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})

include(install.cmake)

if(STARMOE_PYTHON_PACKAGE)
  add_subdirectory(python)
endif()
