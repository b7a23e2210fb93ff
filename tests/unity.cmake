# Instrumenting the same templates again in every file is half of the sanitizers' build, so it
# compiles a few files of a folder as one. The ordinary build still proves that each stands alone.
set(files_per_unit 8)
set(kept_apart
  engine/cpu/                      # Highway includes each file once for each instruction set.
  engine/selftest/ recipes/report/ # Their files use the same private names.
  engine/io/metrics_log.cc
  data/tokenizers/sentencepiece)   # The library brings its own absl::string_view.
list(JOIN kept_apart | kept_apart)

foreach(part engine routing layers data recipes shared
             test_support unit_tests e2e_tests distributed_tests conformance_tests)
  set(target starmoe_${part})
  if(NOT TARGET ${target})
    continue()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header, and objects to its anonymous namespace.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX ${kept_apart})
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    math(EXPR unit "0${seen_${part}_${folder}} / ${files_per_unit}")
    math(EXPR seen_${part}_${folder} "0${seen_${part}_${folder}} + 1")
    set_source_files_properties(${source} TARGET_DIRECTORY ${target}
      PROPERTIES UNITY_GROUP ${folder}_${unit})
  endforeach()
endforeach()
