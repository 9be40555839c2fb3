# The Python package. The target `python` makes a working copy in the build folder, with links to
# the sources: put its folder python/ on PYTHONPATH. pip builds a wheel from the same rules.

set(GRADPLAN_PYTHON "" CACHE FILEPATH "Build the Python package with this Python, which has pycparser")
if(SKBUILD)
  set(GRADPLAN_PYTHON ${Python_EXECUTABLE})
  # A package that quietly lacked a format would be worse than none.
  if(GRADPLAN_ONNX AND NOT GRADPLAN_HAS_ONNX)
    message(FATAL_ERROR "The ONNX importer needs pkg-config, protobuf-c with its compiler, and "
      "onnx.proto (Debian: pkg-config libprotobuf-c-dev protobuf-c-compiler libonnx-dev). To build "
      "without it, give pip -Ccmake.define.GRADPLAN_ONNX=OFF.")
  endif()
  foreach(need "JANSSON;libjansson-dev" "ZLIB;zlib1g-dev")
    list(POP_FRONT need name)
    if(GRADPLAN_${name} AND NOT (${name}_INCLUDE_DIR AND ${name}_LIBRARY))
      message(FATAL_ERROR "Tensor files need the library ${name} (Debian: ${need}). To build "
        "without it, give pip -Ccmake.define.GRADPLAN_${name}=OFF.")
    endif()
  endforeach()
elseif(DEFINED ENV{GRADPLAN_PYTHON} AND top_level AND NOT CMAKE_CROSSCOMPILING)
  set(GRADPLAN_PYTHON $ENV{GRADPLAN_PYTHON} CACHE FILEPATH "" FORCE)
endif()
if(NOT GRADPLAN_PYTHON OR GRADPLAN_SANITIZE) # Python would have to be built with the sanitizer
  return()
endif()

set(Python_EXECUTABLE ${GRADPLAN_PYTHON})
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The package needs Python 3.10 or later, with Python.h (Debian: python3-dev).")
endif()

set(python_source ${CMAKE_CURRENT_LIST_DIR})
set(python_package ${PROJECT_BINARY_DIR}/python/gradplan)
file(MAKE_DIRECTORY ${python_package}/lib)

# One file holds the extension, the library and the command, so that a wheel has LLVM once.
file(GLOB extension_sources CONFIGURE_DEPENDS ${python_source}/extension/*.c)
add_library(gradplan_command OBJECT ${cli_sources})
target_link_libraries(gradplan_command PRIVATE gradplan_objects)
target_compile_definitions(gradplan_command PRIVATE main=gradplan_command)
add_library(gradplan_python MODULE ${extension_sources})
target_link_libraries(gradplan_python PRIVATE gradplan_objects gradplan_command Python::Module
                      $<TARGET_NAME_IF_EXISTS:gradplan_llm_objects>)
target_link_options(gradplan_python PRIVATE LINKER:-Bsymbolic,--gc-sections,--as-needed
                    LINKER:--version-script=${python_source}/extension/exports.map)
set_target_properties(gradplan_command PROPERTIES POSITION_INDEPENDENT_CODE ON)
set_target_properties(gradplan_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${python_package} INSTALL_RPATH ""
                      INSTALL_RPATH_USE_LINK_PATH ON)

file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/frontend/include/*.h)
add_custom_command(OUTPUT ${python_package}/c.py
  COMMAND ${Python_EXECUTABLE} ${python_source}/generate_binding.py ${CMAKE_C_COMPILER}
          ${PROJECT_SOURCE_DIR}/frontend/include ${python_package}/c.py
  DEPENDS ${python_source}/generate_binding.py ${public_headers} VERBATIM)
add_custom_target(python ALL DEPENDS gradplan_python gradplan_rt ${python_package}/c.py)

if(SKBUILD)
  install(TARGETS gradplan_python DESTINATION . COMPONENT python)
  install(FILES ${python_package}/c.py DESTINATION . COMPONENT python)
  return()
endif()

file(GLOB python_files CONFIGURE_DEPENDS RELATIVE ${python_source}/gradplan
     ${python_source}/gradplan/[a-z]* ${python_source}/gradplan/_*.py*)
foreach(name ${python_files})
  file(CREATE_LINK ${python_source}/gradplan/${name} ${python_package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/frontend/include ${python_package}/include SYMBOLIC)
foreach(name libgradplan_rt.so libgradplan_rt.so.${PROJECT_VERSION_MAJOR})
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${name} ${python_package}/lib/${name} SYMBOLIC)
endforeach()

# What lets torch.compile find the back end by name, as pyproject.toml does for a wheel.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "= \"gradplan\\.torch")
string(REPLACE "\"" "" entry_point "${entry_point}")
file(WRITE ${python_package}.dist-info/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")
file(WRITE ${python_package}.dist-info/METADATA "Name: gradplan\nVersion: ${PROJECT_VERSION}\n")
