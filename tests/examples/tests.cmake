# The test of the GPT-2 example runs its program.
if(TARGET gpt2)
  add_dependencies(test_examples_gpt2 gpt2)
else()
  set_tests_properties(examples.gpt2 PROPERTIES DISABLED ON)
endif()
