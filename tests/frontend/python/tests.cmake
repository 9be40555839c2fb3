# Each test_NAME.py under this folder is run by pytest, on the package in the build folder. Its cases
# that are marked slow are a second test, whose name ends in .slow.

if(NOT TARGET python)
  add_skipped_test(frontend.python "the package is built with GRADPLAN_PYTHON, and no sanitizer")
  return()
endif()

function(add_python_test name label)
  add_test(NAME ${name} COMMAND ${GRADPLAN_PYTHON} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${label}" TIMEOUT 3600 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python:${CMAKE_CURRENT_FUNCTION_LIST_DIR};CC=${CMAKE_C_COMPILER}")
  string(MAKE_C_IDENTIFIER "test_${name}" target)
  add_custom_target(${target} DEPENDS python)
endfunction()

file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     ${CMAKE_CURRENT_LIST_DIR}/test_*.py)
foreach(script ${scripts})
  string(REGEX REPLACE "test_([^/]*)\\.py$" "\\1" name ${script})
  string(REPLACE / . name ${name})
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  file(READ ${path} text)
  if(NOT text MATCHES "pytestmark = pytest.mark.slow")
    add_python_test(${name} "" -m pytest ${path} -m "not slow")
  endif()
  if(text MATCHES "mark.slow")
    add_python_test(${name}.slow slow -m pytest ${path} -m slow)
  endif()
endforeach()
add_python_test(crosscheck.pytorch slow ${CMAKE_CURRENT_SOURCE_DIR}/crosscheck/against_pytorch.py)
add_python_test(crosscheck.scipy slow ${CMAKE_CURRENT_SOURCE_DIR}/crosscheck/against_scipy.py)
set_tests_properties(frontend.python.from_jax.aarch64.slow PROPERTIES FIXTURES_REQUIRED aarch64)
