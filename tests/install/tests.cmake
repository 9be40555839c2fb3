# A user's programs are built against an installed copy, a .deb and a fetched checkout.
if(GRADPLAN_LLVM AND NOT GRADPLAN_SANITIZE)
  foreach(way installed deb fetched)
    add_test(NAME install.${way} COMMAND ${CMAKE_CURRENT_LIST_DIR}/check ${way} ${PROJECT_BINARY_DIR})
    set_tests_properties(install.${way} PROPERTIES LABELS slow ENVIRONMENT "CC=${CMAKE_C_COMPILER}")
  endforeach()
endif()
