cmake_minimum_required(VERSION 3.22)
project(starmoe VERSION 0.1.0 LANGUAGES C CXX)

option(STARMOE_CUDA "Build the CUDA back end if a toolkit is found" ON)
option(STARMOE_TESTS "Build the tests" OFF)
option(STARMOE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(STARMOE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
include(GNUInstallDirs)

find_program(STARMOE_CCACHE ccache)
if(STARMOE_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${STARMOE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${STARMOE_CCACHE})
endif()

include(third_party/packages.cmake)

# What every C++ source of the project is compiled with.
add_library(starmoe_options INTERFACE)
target_include_directories(starmoe_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(starmoe_options INTERFACE absl::status absl::inlined_vector fmt::fmt)
target_compile_options(starmoe_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>" # False alarms in InlinedVector.
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-semantic-interposition>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${STARMOE_WERROR}>>:-Werror>")
if(STARMOE_SANITIZE)
  target_compile_options(starmoe_options INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-O1;-g1;-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  # AddressSanitizer calls dlopen itself, which then heeds the program's RPATH but not its RUNPATH.
  target_link_options(starmoe_options INTERFACE
    -fsanitize=address,undefined LINKER:--disable-new-dtags)
endif()

# starmoe_library(NAME FOLDER...): a static library of every .cc file under the folders.
function(starmoe_library name)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC starmoe_options)
endfunction()

add_subdirectory(engine)
add_subdirectory(routing)
add_subdirectory(layers)
add_subdirectory(data)
add_subdirectory(recipes)
add_subdirectory(tools)

if(STARMOE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(STARMOE_SANITIZE)
    include(tests/unity.cmake)
  endif()
endif()
