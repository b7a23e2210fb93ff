# The Python package. It is laid out in build/python, and its component is what a wheel holds.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
starmoe_add_unit(_core binding.cc ${sources})
target_link_libraries(_core
  PRIVATE starmoe_shared starmoe_options nlohmann_json::nlohmann_json Eigen3::Eigen)
set(package ${PROJECT_BINARY_DIR}/python/starmoe)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/lib)

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS starmoe/*.py starmoe/*.pyi starmoe/py.typed)
foreach(module ${modules})
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

if(NOT SKBUILD)
  return()
endif()
install(TARGETS _core DESTINATION . COMPONENT python)
install(TARGETS starmoe_shared LIBRARY DESTINATION lib NAMELINK_SKIP COMPONENT python)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/starmoe DESTINATION share COMPONENT python)
if(TARGET starmoe_parquet)
  get_target_property(arrow starmoe_arrow INTERFACE_LINK_LIBRARIES)
  list(FILTER arrow INCLUDE REGEX "\\.so\\.[0-9]+$")
  # The build's own pyarrow may be gone by the time that the package is used.
  set_target_properties(starmoe_parquet PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
  install(TARGETS starmoe_parquet DESTINATION lib/starmoe COMPONENT python)
  install(FILES ${arrow} DESTINATION lib/starmoe COMPONENT python)
  list(GET arrow 0 library)
  cmake_path(GET library PARENT_PATH folder)
  file(GLOB notices ${folder}-*.dist-info/licenses/*.txt ${folder}/LICENSE.txt ${folder}/NOTICE.txt)
  install(FILES ${notices} DESTINATION share/doc/arrow COMPONENT python)
endif()
if(TARGET starmoe_cuda)
  # NVIDIA's wheels are beside the package.
  set(nvidia $ORIGIN/../../../nvidia)
  set_target_properties(starmoe_cuda PROPERTIES
    INSTALL_RPATH "${nvidia}/cu13/lib;${nvidia}/cudnn/lib;${nvidia}/nccl/lib")
  install(TARGETS starmoe_cuda DESTINATION lib/starmoe COMPONENT python)
endif()
