# The ONNX importer. protobuf-c generates the reader of its files from ONNX's own onnx.proto.

option(GRADPLAN_ONNX "Build the ONNX importer, if protobuf-c and onnx.proto are installed" ON)
set(GRADPLAN_HAS_ONNX OFF)
if(GRADPLAN_ONNX)
  find_program(PROTOC_C protoc-c)
  find_file(ONNX_PROTO onnx.proto PATH_SUFFIXES onnx)
  if(PkgConfig_FOUND)
    pkg_check_modules(PROTOBUF_C QUIET IMPORTED_TARGET libprotobuf-c)
  endif()
  if(PROTOC_C AND ONNX_PROTO AND PROTOBUF_C_FOUND)
    set(GRADPLAN_HAS_ONNX ON)
  else()
    message(STATUS "Not building the ONNX importer: it needs libprotobuf-c, protoc-c and onnx.proto")
  endif()
endif()
target_compile_definitions(gradplan_objects PUBLIC GRADPLAN_HAS_ONNX=$<BOOL:${GRADPLAN_HAS_ONNX}>)

if(GRADPLAN_HAS_ONNX)
  set(onnx_generated ${PROJECT_BINARY_DIR}/generated)
  cmake_path(GET ONNX_PROTO PARENT_PATH onnx_proto_folder)
  file(MAKE_DIRECTORY ${onnx_generated})
  add_custom_command(
    OUTPUT ${onnx_generated}/onnx.pb-c.c ${onnx_generated}/onnx.pb-c.h
    COMMAND ${PROTOC_C} --c_out=${onnx_generated} -I${onnx_proto_folder} ${ONNX_PROTO}
    DEPENDS ${ONNX_PROTO} VERBATIM)
  target_sources(gradplan_objects PRIVATE ${onnx_generated}/onnx.pb-c.c)
  target_include_directories(gradplan_objects SYSTEM PUBLIC ${onnx_generated})
  target_link_libraries(gradplan_objects PUBLIC PkgConfig::PROTOBUF_C)
else()
  # Only the public functions are compiled, and they report that the importer is absent.
  file(GLOB_RECURSE onnx_sources ${CMAKE_CURRENT_LIST_DIR}/*.c)
  list(FILTER onnx_sources EXCLUDE REGEX "/api\\.c$")
  set_source_files_properties(${onnx_sources} PROPERTIES HEADER_FILE_ONLY ON)
endif()
