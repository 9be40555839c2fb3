# Installs to a temporary prefix, then builds and runs a user's program against what was installed.
if(GRADPLAN_LLVM)
  set(command ${CMAKE_CURRENT_LIST_DIR}/check ${PROJECT_BINARY_DIR})
  if(GRADPLAN_SANITIZE)
    list(APPEND command -fsanitize=${GRADPLAN_SANITIZE})
  endif()
  add_test(NAME install COMMAND ${command})
  set_tests_properties(install PROPERTIES LABELS slow ENVIRONMENT "CC=${CMAKE_C_COMPILER}")
endif()
