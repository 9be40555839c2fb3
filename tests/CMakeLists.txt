# Each tests/**/test_NAME.c is a program and a CTest test, named FOLDER.NAME. A folder adds tests of
# other kinds, or settings for its programs, in a tests.cmake.
#
# Exit status 77 means "skipped", for every test. Labels:
#   slow      left out of a plain `./dev test`; CI runs these once, without sanitizers
#   threads   CI runs these under ThreadSanitizer too

include(cuda/standin/standin.cmake)

if(PkgConfig_FOUND)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
endif()
if(NOT CHECK_FOUND)
  message(STATUS "Not building the tests: they need pkg-config and Check")
  return()
endif()

# Every program links the whole library, so the linker sets the pace.
include(CheckLinkerFlag)
foreach(linker lld gold)
  check_linker_flag(C -fuse-ld=${linker} HAVE_LINKER_${linker})
  if(HAVE_LINKER_${linker})
    add_link_options(-fuse-ld=${linker})
    break()
  endif()
endforeach()

string(COMPARE NOTEQUAL "${GRADPLAN_SANITIZE}" "" sanitized)

# The archive holds the library's objects too, so tests reach its internal functions.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC gradplan_objects PkgConfig::CHECK)
target_link_options(test_support PUBLIC LINKER:--wrap=ir_target_host) # see support/machines.c
target_compile_definitions(test_support PUBLIC TEST_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                               TEST_BINARY_DIR="${PROJECT_BINARY_DIR}"
                                               TEST_SANITIZED=$<BOOL:${sanitized}>)

function(add_skipped_test name reason)
  add_test(NAME ${name} COMMAND sh -c "echo \"SKIPPED: ${reason}\"; exit 77")
endfunction()

# tests/ir/test_build.c is the target test_ir_build. The other .c files of its folder are helpers,
# linked into each program of that folder.
file(GLOB_RECURSE programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(program ${programs})
  cmake_path(GET program PARENT_PATH folder)
  # The programs of a folder named cuda run on the stand-ins, and so need NVIDIA's headers.
  string(REGEX MATCH "(^|/)cuda$" on_standins ${folder})
  string(REGEX REPLACE "test_([^/]*)\\.c$" "\\1" name ${program})
  string(REPLACE / . name ${name})
  string(MAKE_C_IDENTIFIER "test_${name}" target)
  string(MAKE_C_IDENTIFIER "helpers_${folder}" helpers)
  if(on_standins AND NOT TARGET cuda_standins)
    add_skipped_test(${name} "the CUDA toolkit is missing")
    continue()
  endif()
  set(libraries $<$<BOOL:${on_standins}>:cuda_standins>)
  if(folder MATCHES "/llm$" AND NOT GRADPLAN_HAS_LLM)
    add_skipped_test(${name} "libgradplan_llm is not built")
    continue()
  elseif(folder MATCHES "/llm$")
    set(libraries gradplan_llm_objects)
  endif()

  file(GLOB helper_sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER helper_sources EXCLUDE REGEX "/test_[^/]*$")
  if(helper_sources AND NOT TARGET ${helpers})
    add_library(${helpers} STATIC ${helper_sources})
    target_link_libraries(${helpers} PUBLIC test_support ${libraries})
  endif()

  add_executable(${target} ${program})
  target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:${helpers}> test_support
                                          ${libraries})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${target})
endforeach()

file(GLOB_RECURSE extras CONFIGURE_DEPENDS tests.cmake)
foreach(extra ${extras})
  include(${extra})
endforeach()
if(TARGET cuda_standins)
  include(cuda/on_standins.cmake) # last, when it is known which tests are disabled
endif()

include(sampling.cmake)

get_property(all_tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${all_tests} PROPERTIES SKIP_RETURN_CODE 77)

# The target threaded_tests builds only the programs with the label "threads".
add_custom_target(threaded_tests)
foreach(name ${all_tests})
  get_test_property(${name} LABELS labels)
  string(MAKE_C_IDENTIFIER "test_${name}" target)
  if("threads" IN_LIST labels AND TARGET ${target})
    add_dependencies(threaded_tests ${target})
  endif()
endforeach()
