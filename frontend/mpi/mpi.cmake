# libgradplan_mpi, which is built if MPI is found. Nothing else links MPI.

option(GRADPLAN_MPI "Build libgradplan_mpi, if MPI is installed" ON)
if(GRADPLAN_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(NOT GRADPLAN_MPI OR NOT MPI_C_FOUND)
  message(STATUS "Not building libgradplan_mpi: it needs MPI")
  return()
endif()

add_library(gradplan_mpi_objects OBJECT ${CMAKE_CURRENT_LIST_DIR}/mpi.c)
target_include_directories(gradplan_mpi_objects PUBLIC frontend/include)
target_link_libraries(gradplan_mpi_objects PUBLIC MPI::MPI_C)
gradplan_add_library(gradplan_mpi OBJECTS gradplan_mpi_objects AS mpi ON_TOP_OF gradplan EXPOSED
                     DESCRIPTION "Data-parallel training on MPI, for Gradplan")
