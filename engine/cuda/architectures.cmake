# Which GPUs the CUDA back end is compiled for. tests/e2e/architectures_test.cmake runs these.

# starmoe_local_gpus(OUT): the architectures, such as 90, of this machine's usable GPUs. Those that
# the build folder has seen before count too, so that rebuilding on a login node loses nothing.
function(starmoe_local_gpus out)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listing RESULT_VARIABLE failure ERROR_QUIET TIMEOUT 60)
  set(gpus ${STARMOE_GPUS_SEEN})
  if(NOT failure)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${listing}")
    list(TRANSFORM capabilities REPLACE "\\." "")
    list(FILTER capabilities INCLUDE REGEX "^([89].|...)$") # Ampere and later.
    list(APPEND gpus ${capabilities})
  endif()
  list(REMOVE_DUPLICATES gpus)
  set(STARMOE_GPUS_SEEN "${gpus}" CACHE INTERNAL "")
  set(${out} "${gpus}" PARENT_SCOPE)
endfunction()

# starmoe_cuda_architectures(OUT TOOLKIT_VERSION [GPU...]): a value for CMAKE_CUDA_ARCHITECTURES
# that serves those GPUs or, with none, every GPU. Code for one architecture also runs on its later
# minor versions, and PTX, which comes with a bare number, on any later GPU.
function(starmoe_cuda_architectures out toolkit_version)
  set(every 80-real 86-real 90-real 100-real 120)
  if(toolkit_version VERSION_LESS 12.8)
    set(every 80-real 86-real 90)
  endif()
  if(NOT ARGN)
    set(${out} ${every} PARENT_SCOPE)
    return()
  endif()
  set(chosen "")
  foreach(gpu ${ARGN})
    foreach(candidate ${every}) # The newest that is not newer than the GPU.
      string(REPLACE -real "" candidate ${candidate})
      if(candidate LESS_EQUAL gpu)
        set(nearest ${candidate})
      endif()
    endforeach()
    list(APPEND chosen ${nearest})
  endforeach()
  list(REMOVE_DUPLICATES chosen)
  set(${out} ${chosen} PARENT_SCOPE)
endfunction()
