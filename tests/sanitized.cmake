# Under the sanitizers a process takes half a second to start, so CTest runs shards of each program
# and not single tests. Those labelled `long` have every test, and the others are the short form.

# This build has no CUDA, and AddressSanitizer holds on to freed memory.
set(never CudaOnHost.* *OnCuda.* OnNccl.* Memory.*)

# These repeat the other tests' code at greater length.
set(lengthy Sharding.* *.WhenReductionsStart* *TopKStudy* *.Selftest* Selftest.* Ranks.OneThat*
  *.CheckNeedsNoData* *.TheBasisConverges* *TwoToThe31*)

function(starmoe_add_shard name program excluded index count)
  list(JOIN excluded : excluded)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=-${excluded})
  set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION " 0 tests from"
    ENVIRONMENT "GTEST_SHARD_INDEX=${index};GTEST_TOTAL_SHARDS=${count}")
endfunction()

function(starmoe_register program)
  if(program MATCHES "e2e|distributed") # Each test starts several processes, so one in eight runs.
    starmoe_add_shard(${program}.sample ${program} "${never};${lengthy}" 0 8)
  else()
    starmoe_add_shard(${program}.even ${program} "${never};${lengthy}" 0 2)
    starmoe_add_shard(${program}.odd ${program} "${never};${lengthy}" 1 2)
  endif()
  foreach(index 0 1 2)
    starmoe_add_shard(${program}.${index} ${program} "${never}" ${index} 3)
    set_tests_properties(${program}.${index} PROPERTIES LABELS long)
  endforeach()
endfunction()
