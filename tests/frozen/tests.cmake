if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_link_libraries(test_frozen_version_1 PRIVATE ${CMAKE_CURRENT_LIST_DIR}/version_1/step.o
                                                      ${CMAKE_CURRENT_LIST_DIR}/version_1/decode.o
                                                      ${CMAKE_CURRENT_LIST_DIR}/version_1/infer.o)
  target_link_libraries(test_frozen_version_2 PRIVATE ${CMAKE_CURRENT_LIST_DIR}/version_2/sizes.o)
endif()
add_dependencies(test_frozen_version_1 gradplan_cli)
if(TARGET gradplan-bench)
  add_dependencies(test_frozen_version_1 gradplan-bench)
else()
  set_tests_properties(frozen.version_1 PROPERTIES DISABLED ON) # it needs Jansson, as that does
endif()
