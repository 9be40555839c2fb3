# gradplan-bench, which sees the library through its public headers alone.

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY)
  file(STRINGS ${JANSSON_INCLUDE_DIR}/jansson.h recent_jansson REGEX json_object_setn_new)
endif()
if(NOT recent_jansson OR NOT GRADPLAN_JANSSON)
  message(STATUS "Not building gradplan-bench: it needs Jansson 2.14")
  return()
endif()

add_custom_target(bench_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/commit.h -P ${CMAKE_CURRENT_SOURCE_DIR}/commit.cmake
  BYPRODUCTS commit.h)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/(parallel|peers)/[^/]*$")
add_executable(gradplan-bench ${sources})
add_dependencies(gradplan-bench bench_commit)
target_include_directories(gradplan-bench PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(gradplan-bench SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR})
target_link_libraries(gradplan-bench PRIVATE gradplan ${JANSSON_LIBRARY} Threads::Threads m
                                             ${CMAKE_DL_LIBS})

if(TARGET gradplan_llm)
  target_link_libraries(gradplan-bench PRIVATE gradplan_llm)
endif()
target_compile_definitions(gradplan-bench PRIVATE GRADPLAN_HAS_LLM=$<TARGET_EXISTS:gradplan_llm>)

# A rank of parallel/run is a program of its own, so that gradplan-bench does not link MPI.
if(TARGET gradplan_mpi)
  file(GLOB suites CONFIGURE_DEPENDS suites/*.c)
  add_executable(gradplan-bench-ranks parallel/ranks.c cases.c recording.c tensors.c util.c
                                      ${suites})
  target_include_directories(gradplan-bench-ranks PRIVATE .)
  target_include_directories(gradplan-bench-ranks SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR})
  target_link_libraries(gradplan-bench-ranks PRIVATE gradplan_mpi MPI::MPI_C ${JANSSON_LIBRARY} m)
endif()

# The probes measure the machine, so they are compiled alike in every kind of build.
set_source_files_properties(driver/machine.c PROPERTIES COMPILE_OPTIONS
                            "-O2;-ffp-contract=fast;-fno-sanitize=all")

# The program finds the peers' scripts from its own place, installed or not.
set(peers share/gradplan/peers)
target_compile_definitions(gradplan-bench PRIVATE PEERS_FROM_PROGRAM="../${peers}")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/gradplan)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/peers ${PROJECT_BINARY_DIR}/${peers} SYMBOLIC)

install(TARGETS gradplan-bench)
install(DIRECTORY peers/ DESTINATION ${CMAKE_INSTALL_BINDIR}/../${peers}
        FILES_MATCHING PATTERN *.py PATTERN *.c PATTERN *.txt PATTERN *cache* EXCLUDE)
