# How sources are compiled. Most of a file's time goes into the templates of the standard library,
# JSON and Eigen, so a folder is compiled as one unit, on top of a precompiled header.

find_program(STARMOE_CCACHE ccache)
if(STARMOE_CCACHE)
  # Relative paths let checkouts share the cache. The sloppiness lets it take precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_SLOPPINESS=pch_defines,time_macros ${STARMOE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Every C++ source of the project is compiled with these options.
add_library(starmoe_options INTERFACE)
target_include_directories(starmoe_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(starmoe_options INTERFACE absl::inlined_vector fmt::fmt OpenMP::OpenMP_CXX)
target_compile_options(starmoe_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>" # InlinedVector trips it.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>" # It takes included sources for headers.
  # GCC would spend a tenth of its time collecting garbage below this size, in KiB.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=700000>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-semantic-interposition>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${STARMOE_WERROR}>>:-Werror>")
if(STARMOE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
  set(checks -fsanitize=address,undefined -fno-sanitize-recover=all)
  # Only FULL has three checks that are slow to compile, and instruments the tests' own code.
  if(NOT STARMOE_SANITIZE STREQUAL FULL)
    list(APPEND checks -fno-sanitize=null,object-size,pointer-overflow)
    set(checks "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:STARMOE_TEST_CODE>>>:${checks}>")
  endif()
  target_compile_options(starmoe_options INTERFACE "${checks}")
  # AddressSanitizer calls dlopen itself, which then heeds the program's RPATH but not its RUNPATH.
  target_link_options(starmoe_options INTERFACE
    -fsanitize=address,undefined LINKER:--disable-new-dtags)
endif()

# Only other libraries' headers are precompiled, so that editing ours never rebuilds everything.
set(STARMOE_COMMON_HEADERS
  <algorithm> <chrono> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <set>
  <span> <string> <variant> <vector> <absl/container/inlined_vector.h> <fmt/format.h>
  <nlohmann/json.hpp>)

# These sources stay out of their folder's unit.
set(STARMOE_COMPILED_ALONE
  ^routing/routers/ ^recipes/callbacks/ # Users add and edit these, with any private names.
  ^tools/cli/options                    # CLI11 is slow to compile, and the options seldom change.
  ^data/tokenizers/sentencepiece)       # The library brings its own absl::string_view.
list(JOIN STARMOE_COMPILED_ALONE | STARMOE_COMPILED_ALONE)

# These only set work up and write its results. No step spends time in them, so they are optimised
# less, which takes half as long.
set(STARMOE_COLD_FOLDERS
  "^(engine/(comm|config|hub|pytorch|selftest)|layers/hf|recipes/(bench|callbacks|model|recipe|report|run|runner|selftest|study)|tools/(cli|python))/")
set(STARMOE_COLD_OPTIONS $<IF:$<BOOL:${STARMOE_SANITIZE}>,-Og,$<$<CONFIG:Release>:-O1>>)

# starmoe_add_unit(TARGET NAME SOURCE...): adds the sources to the target, as one file units/NAME.
# Unlike CMake's own unity build it includes them by relative paths, which the compiler's cache needs.
function(starmoe_add_unit target name)
  set(includes "")
  set(all_compiled "")
  foreach(source ${ARGN})
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${source})
    # Highway includes such a file again for each instruction set.
    file(STRINGS ${source} repeats_itself REGEX "^#include <hwy/foreach_target.h>")
    set(compiled ${source})
    if(NOT repeats_itself AND NOT relative MATCHES "${STARMOE_COMPILED_ALONE}")
      set(compiled ${CMAKE_CURRENT_BINARY_DIR}/units/${name})
      string(APPEND includes "#include \"${relative}\"  // NOLINT(bugprone-suspicious-include)\n")
    endif()
    list(APPEND all_compiled ${compiled})
    if(relative MATCHES "${STARMOE_COLD_FOLDERS}")
      set_source_files_properties(${compiled} PROPERTIES COMPILE_OPTIONS ${STARMOE_COLD_OPTIONS})
    endif()
  endforeach()
  if(includes)
    file(CONFIGURE OUTPUT units/${name} CONTENT "${includes}" @ONLY)
  endif()
  list(REMOVE_DUPLICATES all_compiled)
  target_sources(${target} PRIVATE ${all_compiled})
endfunction()

# starmoe_library(NAME FOLDER...): a static library with a unit for each folder.
function(starmoe_library name)
  add_library(${name} STATIC)
  foreach(folder ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
    starmoe_add_unit(${name} ${folder}.cc ${sources})
  endforeach()
  target_link_libraries(${name} PUBLIC starmoe_options)
endfunction()
