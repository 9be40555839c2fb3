# Each fuzz_NAME.c is a libFuzzer program. See "Fuzzing" in docs/files.md.
option(GRADPLAN_FUZZ "Build the libFuzzer targets, which needs Clang" OFF)

file(GLOB fuzzers CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/fuzz_*.c)
if(GRADPLAN_FUZZ)
  target_compile_options(gradplan_objects PUBLIC -fsanitize=fuzzer-no-link)
  target_link_options(gradplan_objects PUBLIC -fsanitize=fuzzer-no-link)
  foreach(source ${fuzzers})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE gradplan_objects)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
else() # still compiled, so that they keep up with the library
  add_library(fuzz_sources OBJECT ${fuzzers})
  target_link_libraries(fuzz_sources PRIVATE gradplan_objects)
endif()
