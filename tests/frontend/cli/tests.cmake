add_dependencies(test_frontend_cli_command gradplan_cli)
target_compile_definitions(test_frontend_cli_command PRIVATE
                           GRADPLAN_COMMAND="$<TARGET_FILE:gradplan_cli>")
target_sources(test_frontend_cli_cases PRIVATE ${PROJECT_SOURCE_DIR}/frontend/cli/cases.c)
