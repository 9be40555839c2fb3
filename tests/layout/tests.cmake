add_test(NAME layout.includes COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
                                      -P ${CMAKE_CURRENT_LIST_DIR}/includes.cmake)
