# find_package(gradplan) gives gradplan::gradplan and gradplan::rt, and with COMPONENTS mpi or llm
# also gradplan::mpi or gradplan::llm. Each has a static twin, such as gradplan::rt_static. Only the
# runtime is sure to be installed: COMPONENTS gradplan demands the compiler. export.cmake has
# gradplan_add_export.

include("${CMAKE_CURRENT_LIST_DIR}/export.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/rt-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/gradplan-targets.cmake" OPTIONAL)

foreach(_gradplan_part IN LISTS gradplan_FIND_COMPONENTS)
  if(NOT TARGET gradplan::${_gradplan_part})
    include("${CMAKE_CURRENT_LIST_DIR}/${_gradplan_part}-targets.cmake" OPTIONAL)
  endif()
  set(gradplan_${_gradplan_part}_FOUND FALSE)
  if(TARGET gradplan::${_gradplan_part})
    set(gradplan_${_gradplan_part}_FOUND TRUE)
  elseif(gradplan_FIND_REQUIRED_${_gradplan_part})
    set(gradplan_FOUND FALSE)
    set(gradplan_NOT_FOUND_MESSAGE "This Gradplan was installed without ${_gradplan_part}.")
  endif()
endforeach()
unset(_gradplan_part)
