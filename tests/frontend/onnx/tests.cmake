# The importer's tests need the importer, and the node tests ONNX's package from PyPI.

set(onnx_tests nodes import ops files frozen model stages command)
set(onnx_node_tests ${CMAKE_CURRENT_BINARY_DIR}/onnx)
add_test(NAME frontend.onnx.cases COMMAND ${CMAKE_CURRENT_LIST_DIR}/make_cases ${onnx_node_tests})
set_tests_properties(frontend.onnx.cases PROPERTIES FIXTURES_SETUP onnx_cases)
set_tests_properties(frontend.onnx.nodes PROPERTIES FIXTURES_REQUIRED onnx_cases)
target_compile_definitions(test_frontend_onnx_nodes PRIVATE
                           ONNX_NODE_TESTS="${onnx_node_tests}/cases")

add_dependencies(test_frontend_onnx_command gradplan_cli)
target_compile_definitions(test_frontend_onnx_command PRIVATE
                           GRADPLAN_COMMAND="$<TARGET_FILE:gradplan_cli>")
if(NOT (GRADPLAN_JANSSON AND JANSSON_LIBRARY))
  set_tests_properties(frontend.onnx.command PROPERTIES DISABLED ON) # it writes safetensors
endif()

if(GRADPLAN_HAS_ONNX)
  set_tests_properties(frontend.onnx.stages PROPERTIES LABELS threads)
else()
  set_tests_properties(frontend.onnx.cases PROPERTIES DISABLED ON)
  foreach(name ${onnx_tests})
    set_target_properties(test_frontend_onnx_${name} helpers_frontend_onnx
                          PROPERTIES EXCLUDE_FROM_ALL ON)
    set_tests_properties(frontend.onnx.${name} PROPERTIES DISABLED ON)
  endforeach()
endif()
