# What `cmake --install` and CPack put where, and what find_package(starmoe) then finds.
include(CMakePackageConfigHelpers)
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/starmoe)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/starmoe)

# <starmoe/starmoe.h>, and what it includes in turn.
configure_file(cli/starmoe.h ${PROJECT_BINARY_DIR}/include/starmoe/starmoe.h COPYONLY)
install(FILES cli/starmoe.h DESTINATION ${headers})
set(pending tools/cli/starmoe.h)
set(installed "")
while(pending)
  list(POP_FRONT pending header)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(STRINGS ${PROJECT_SOURCE_DIR}/${header} included REGEX "^#include \"")
  list(TRANSFORM included REPLACE "^#include \"(.+)\".*" "\\1")
  list(REMOVE_ITEM included ${installed})
  foreach(file ${included})
    get_filename_component(folder ${file} DIRECTORY)
    install(FILES ${PROJECT_SOURCE_DIR}/${file} DESTINATION ${headers}/${folder})
  endforeach()
  list(APPEND installed ${included})
  list(APPEND pending ${included})
endwhile()
target_include_directories(starmoe_shared INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${PROJECT_BINARY_DIR}/include>"
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> $<INSTALL_INTERFACE:${headers}>)

install(TARGETS starmoe)
install(TARGETS starmoe_shared EXPORT starmoe)
install(EXPORT starmoe NAMESPACE starmoe:: FILE starmoe-targets.cmake DESTINATION ${package})
write_basic_package_version_file(starmoe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES starmoe-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/starmoe-config-version.cmake
  DESTINATION ${package})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/starmoe)
install(FILES ${PROJECT_SOURCE_DIR}/third_party/README.md
  DESTINATION share/doc/starmoe RENAME third-party.md)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The starmoe developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains Mixture-of-Experts transformers and studies their routers")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "")
# The tarball has everything. The .deb has what Debian's own packages can supply, and the CUDA
# module gets one of its own, so that the program installs where NVIDIA's libraries are absent.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL program)
if(TARGET starmoe_cuda)
  list(APPEND CPACK_COMPONENTS_ALL cuda)
endif()
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME starmoe)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SUGGESTS "libabsl-dev, libfmt-dev")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "starmoe (= ${PROJECT_VERSION})")
include(CPack)
