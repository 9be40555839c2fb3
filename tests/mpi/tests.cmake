# Programs that run as several ranks, which `launch` starts.

set(here ${CMAKE_CURRENT_LIST_DIR})
if(NOT TARGET gradplan_mpi OR NOT MPIEXEC_EXECUTABLE)
  add_skipped_test(mpi.ranks "MPI is missing")
  set_tests_properties(mpi.ranks PROPERTIES LABELS mpi)
  return()
endif()

add_library(helpers_mpi STATIC ${here}/ranks.c ${here}/model.c)
target_link_libraries(helpers_mpi PUBLIC test_support gradplan_mpi_objects)
add_library(mpi_cases OBJECT ${here}/collectives.c ${here}/cores.c ${here}/failures.c
                             ${here}/random.c ${here}/training.c)
target_link_libraries(mpi_cases PUBLIC helpers_mpi)

function(add_mpi_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE helpers_mpi)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# Ranks spin while they wait, so each needs a core. They would share a GPU, which NCCL refuses.
function(add_mpi_test name)
  add_test(NAME mpi.${name} COMMAND ${ARGN})
  set_tests_properties(mpi.${name} PROPERTIES LABELS mpi PROCESSORS 4 TIMEOUT 600
                       ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE};CUDA_VISIBLE_DEVICES=")
endfunction()

add_mpi_program(test_mpi_ranks $<TARGET_OBJECTS:mpi_cases>)
add_mpi_test(two_ranks ${here}/launch 2 $<TARGET_FILE:test_mpi_ranks>)
add_mpi_test(four_ranks env MPI_GRAPHS=3 ${here}/launch 4 $<TARGET_FILE:test_mpi_ranks>)

add_mpi_program(test_mpi_checkpoints ${here}/checkpoints.c)
add_mpi_test(checkpoints ${here}/resume $<TARGET_FILE:test_mpi_checkpoints>)

# These end with a rank missing, and so with mpirun's complaint.
add_mpi_program(test_mpi_absent ${here}/absent.c)
foreach(case a_rank_that_never_runs a_rank_that_never_joins)
  add_mpi_test(${case} env CK_RUN_CASE=${case} ${here}/launch 2 $<TARGET_FILE:test_mpi_absent>)
  set_tests_properties(mpi.${case} PROPERTIES PASS_REGULAR_EXPRESSION "rank 0 gave up"
                       SKIP_REGULAR_EXPRESSION SKIPPED TIMEOUT 60)
endforeach()

add_mpi_program(test_mpi_slurm ${here}/slurm.c)
add_test(NAME mpi.slurm COMMAND test_mpi_slurm)

if(TARGET data_parallel)
  add_mpi_test(example ${here}/launch 3 $<TARGET_FILE:data_parallel>)
endif()

# The same cases on stand-ins for the CUDA driver and NCCL.
find_file(GRADPLAN_NCCL_HEADER nccl.h HINTS ${GRADPLAN_CUDA_INCLUDE} DOC "NCCL's header, for the tests")
if(NOT TARGET cuda_standins OR NOT GRADPLAN_NCCL_HEADER)
  add_skipped_test(mpi.nccl "the headers of the CUDA toolkit or of NCCL are missing")
  set_tests_properties(mpi.nccl PROPERTIES LABELS mpi)
  return()
endif()
cmake_path(GET GRADPLAN_NCCL_HEADER PARENT_PATH nccl_include)
add_library(standin_nccl SHARED ${here}/standin_nccl.c)
set_target_properties(standin_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                                              LIBRARY_OUTPUT_DIRECTORY ${standin_folder}/nccl)
target_include_directories(standin_nccl PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(standin_nccl SYSTEM PRIVATE ${GRADPLAN_CUDA_INCLUDE} ${nccl_include})
target_link_libraries(standin_nccl PRIVATE standin_cuda MPI::MPI_C)

add_mpi_program(test_mpi_nccl $<TARGET_OBJECTS:mpi_cases> ${here}/devices.c)
target_link_libraries(test_mpi_nccl PRIVATE cuda_standins standin_nccl)
add_mpi_test(nccl env TEST_CUDA=1 STANDIN_DEVICES=2 ${here}/launch 2 $<TARGET_FILE:test_mpi_nccl>)
