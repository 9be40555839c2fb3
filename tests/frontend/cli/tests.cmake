add_dependencies(test_frontend_cli_command gradplan_cli)
target_compile_definitions(test_frontend_cli_command PRIVATE
                           GRADPLAN_COMMAND="$<TARGET_FILE:gradplan_cli>")
target_sources(test_frontend_cli_cases PRIVATE ${PROJECT_SOURCE_DIR}/frontend/cli/cases.c)
if(NOT (GRADPLAN_JANSSON AND JANSSON_LIBRARY AND GRADPLAN_ZLIB AND ZLIB_LIBRARY))
  set_tests_properties(frontend.cli.command PROPERTIES DISABLED ON) # it writes those formats
endif()
