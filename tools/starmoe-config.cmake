# find_package(starmoe) gives the target starmoe::starmoe.
include(CMakeFindDependencyMacro)
find_dependency(absl)
find_dependency(fmt)
include(${CMAKE_CURRENT_LIST_DIR}/starmoe-targets.cmake)
