# Each NAME.c here is a program, built as bin/NAME with the .c files in the folder NAME, if there is
# one. CTest runs it as examples.NAME with the argument --quick; exit status 77 means "skipped".
#
# A NAME.cmake beside it may set:
#   libraries   to link, besides gradplan and libm
#   test_args   instead of --quick
#   tested      OFF, for a program that needs files which the tests don't have
#   built       OFF, when something that it needs is missing

function(add_example name source)
  set(libraries "")
  set(test_args --quick)
  set(tested ON)
  set(built ON)
  include(${CMAKE_CURRENT_SOURCE_DIR}/${name}.cmake OPTIONAL)
  if(NOT built)
    message(STATUS "Not building the example ${name}: a library that it needs is missing")
    return()
  endif()
  file(GLOB helpers CONFIGURE_DEPENDS ${name}/*.c)
  add_executable(${name} ${source} ${helpers})
  target_link_libraries(${name} PRIVATE gradplan m ${libraries})
  if(tested)
    add_test(NAME examples.${name} COMMAND ${name} ${test_args})
    set_tests_properties(examples.${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()

file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(program ${programs})
  cmake_path(GET program STEM name)
  add_example(${name} ${program})
endforeach()

find_package(ZLIB QUIET)
if(GRADPLAN_LLVM AND ZLIB_FOUND AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(exported)
endif()
if(GRADPLAN_LLVM AND CMAKE_CXX_COMPILER_LOADED AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(mpc)
endif()

# The C blocks of the tutorial, in order, are one program.
set(page ${PROJECT_SOURCE_DIR}/docs/tutorial.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} rest)
set(code "")
while(rest MATCHES "\n```c\n([^`]*)```(.*)")
  string(APPEND code "${CMAKE_MATCH_1}\n")
  set(rest "${CMAKE_MATCH_2}")
endwhile()
file(CONFIGURE OUTPUT tutorial.c CONTENT "@code@" @ONLY)
add_example(tutorial ${CMAKE_CURRENT_BINARY_DIR}/tutorial.c)
