# These programs run gradplan-bench as a user would.
foreach(name cases commands lora reports serve)
  if(TARGET gradplan-bench)
    add_dependencies(test_bench_${name} gradplan-bench)
  else()
    set_tests_properties(bench.${name} PROPERTIES DISABLED ON)
  endif()
endforeach()
