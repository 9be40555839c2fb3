# A user's project. It finds an installed Gradplan, or with -DREPOSITORY=URL fetches one.
cmake_minimum_required(VERSION 3.20)
project(user C CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(gradplan GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(gradplan)
else()
  find_package(gradplan 0.1 REQUIRED OPTIONAL_COMPONENTS mpi)
endif()

# Builds SOURCE.c four times: as C and as C++, with the shared library and with the static.
function(add_programs source library)
  configure_file(${source}.c ${source}.cpp COPYONLY)
  foreach(language c cpp)
    foreach(kind "" _static)
      set(program ${source}_${language}${kind})
      add_executable(${program} ${source}.${language})
      target_compile_features(${program} PRIVATE c_std_11 cxx_std_17)
      target_compile_options(${program} PRIVATE -Wall -Wextra -Werror)
      target_link_libraries(${program} PRIVATE ${ARGN} gradplan::${library}${kind})
    endforeach()
  endforeach()
endfunction()

add_programs(train gradplan)

add_executable(pendulum pendulum.cpp)
target_compile_features(pendulum PRIVATE cxx_std_17)
target_compile_options(pendulum PRIVATE -Wall -Wextra -Werror)
target_link_libraries(pendulum PRIVATE gradplan::gradplan)

add_executable(export_step export.c)
target_link_libraries(export_step PRIVATE gradplan::gradplan)
add_custom_command(OUTPUT step.o COMMAND export_step DEPENDS export_step)
add_library(step STATIC step.o)
set_target_properties(step PROPERTIES LINKER_LANGUAGE C)
add_programs(ship rt step)

if(TARGET gradplan::mpi)
  add_programs(ranks mpi)
endif()
