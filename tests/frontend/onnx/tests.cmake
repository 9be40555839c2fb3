# The importer's tests need the importer, and the node tests ONNX's own test data.

find_path(ONNX_NODE_TESTS test_abs/model.onnx PATHS /usr/share/libonnx-testdata/data/node)
foreach(name nodes import ops files)
  if(NOT GRADPLAN_HAS_ONNX OR (name STREQUAL nodes AND NOT ONNX_NODE_TESTS))
    set_target_properties(test_frontend_onnx_${name} helpers_frontend_onnx
                          PROPERTIES EXCLUDE_FROM_ALL ON)
    set_tests_properties(frontend.onnx.${name} PROPERTIES DISABLED ON)
  endif()
endforeach()
target_compile_definitions(test_frontend_onnx_nodes PRIVATE ONNX_NODE_TESTS="${ONNX_NODE_TESTS}")
