add_test(NAME layout.includes COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
                                      -P ${CMAKE_CURRENT_LIST_DIR}/includes.cmake)

find_program(PYTHON3 python3)
if(NOT PYTHON3)
  add_skipped_test(layout.circles "Python is missing")
else()
  add_test(NAME layout.circles COMMAND ${PYTHON3} ${CMAKE_CURRENT_LIST_DIR}/circles.py ${CMAKE_NM}
                                       "$<TARGET_OBJECTS:gradplan_objects>" COMMAND_EXPAND_LISTS)
endif()
