set(libraries gradplan_mpi)
if(NOT TARGET gradplan_mpi OR NOT GRADPLAN_LLVM)
  set(built OFF)
endif()
