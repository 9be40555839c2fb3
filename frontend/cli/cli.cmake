# The gradplan command. It holds the library's objects, because it looks inside graphs.

file(GLOB cli_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_executable(gradplan_cli ${cli_sources})
target_link_libraries(gradplan_cli PRIVATE gradplan_objects $<TARGET_NAME_IF_EXISTS:gradplan_llm_objects>)
set_target_properties(gradplan_cli PROPERTIES OUTPUT_NAME gradplan)
install(TARGETS gradplan_cli)
