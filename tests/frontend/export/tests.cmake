set(programs ${CMAKE_CURRENT_LIST_DIR}/programs)
set(aarch64 ${CMAKE_CURRENT_BINARY_DIR}/aarch64)

add_executable(export_player ${programs}/player.c)
target_link_libraries(export_player PRIVATE gradplan_rt ${CMAKE_DL_LIBS})
set_target_properties(export_player PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

target_compile_definitions(helpers_frontend_export PUBLIC TEST_CC="${CMAKE_C_COMPILER}"
  TEST_PLAYER="$<TARGET_FILE:export_player>" TEST_AARCH64_PLAYER="${aarch64}/player"
  TEST_RT="$<TARGET_FILE:gradplan_rt>" TEST_RT_STATIC="$<TARGET_FILE:gradplan_rt_static>")
add_dependencies(test_frontend_export_programs export_player gradplan_rt_static)
add_dependencies(test_frontend_export_sizes gradplan_cli)
add_dependencies(test_frontend_export_other_cpus export_player)
target_sources(test_frontend_export_other_cpus PRIVATE ${PROJECT_SOURCE_DIR}/frontend/cli/cases.c)

add_executable(export_spinner ${programs}/spinner.c)
target_link_libraries(export_spinner PRIVATE gradplan)
set_target_properties(export_spinner PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(test test_frontend_export_symbols test_frontend_export_cache)
  add_dependencies(${test} export_spinner)
  target_compile_definitions(${test} PRIVATE TEST_SPINNER="$<TARGET_FILE:export_spinner>")
endforeach()

add_test(NAME frontend.export.build_for_aarch64
         COMMAND ${programs}/build_for_aarch64 ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR} ${aarch64})
set_tests_properties(frontend.export.build_for_aarch64 PROPERTIES LABELS slow FIXTURES_SETUP aarch64)
set_tests_properties(frontend.export.other_cpus PROPERTIES LABELS slow FIXTURES_REQUIRED aarch64)
set_tests_properties(frontend.export.cache PROPERTIES LABELS threads)

if(TARGET fashion_mnist_exported)
  add_dependencies(test_frontend_export_programs fashion_mnist_exported)
  target_compile_definitions(test_frontend_export_programs PRIVATE
                             TEST_EXAMPLE="$<TARGET_FILE:fashion_mnist_exported>")
endif()
