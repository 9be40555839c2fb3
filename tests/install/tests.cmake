# Installs to a temporary prefix, then builds and runs a user's program against what was installed.
set(sanitize "$<$<BOOL:${GRADPLAN_SANITIZE}>:-fsanitize=${GRADPLAN_SANITIZE}>")
if(GRADPLAN_LLVM)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_LIST_DIR}/check ${PROJECT_BINARY_DIR} ${sanitize})
  set_tests_properties(install PROPERTIES ENVIRONMENT "CC=${CMAKE_C_COMPILER}")
endif()
