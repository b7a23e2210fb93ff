# What the build makes of nvidia-smi's answers, with a script in its place. Run by cmake -P.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/../../engine/cuda/architectures.cmake)

function(expect actual expected)
  if(NOT "${actual}" STREQUAL "${expected}")
    message(SEND_ERROR "got '${actual}', not '${expected}'")
  endif()
endfunction()

set(fakes ${CMAKE_CURRENT_BINARY_DIR}/fake_gpu)
set(ENV{PATH} ${fakes})
function(expect_gpus script expected)
  file(WRITE ${fakes}/nvidia-smi "#!/bin/sh\n${script}\n")
  file(CHMOD ${fakes}/nvidia-smi PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  starmoe_local_gpus(gpus)
  expect("${gpus}" "${expected}")
endfunction()

file(REMOVE_RECURSE ${fakes})
starmoe_local_gpus(gpus)
expect("${gpus}" "")
expect_gpus("echo 'NVML library version: 580.9'; exit 18" "")
expect_gpus("echo 7.5" "")
expect_gpus("echo 9.0; echo 9.0; echo 7.0" 90)
expect_gpus("exit 9" 90) # The same build folder, on a login node.
expect_gpus("echo 12.0" "90;120")

foreach(case "13.0|90|90" "13.0|89|86" "13.0|80;90|80;90" "13.0|103|100" "12.4|120|90"
             "12.4||80-real;86-real;90" "13.0||80-real;86-real;90-real;100-real;120")
  string(REGEX MATCH "(.*)\\|(.*)\\|(.*)" _ "${case}")
  set(expected "${CMAKE_MATCH_3}")
  starmoe_cuda_architectures(chosen ${CMAKE_MATCH_1} ${CMAKE_MATCH_2})
  expect("${chosen}" "${expected}")
endforeach()
