# The stand-ins, built against NVIDIA's headers into a folder of their own. A test gets them in one
# of two ways:
#   target_link_libraries(TARGET PRIVATE cuda_standins)     which also gives it standin.h
#   set_tests_properties(NAME PROPERTIES ENVIRONMENT "${standin_environment}")
# Without the toolkit, the target cuda_standins does not exist.

option(GRADPLAN_REQUIRE_CUDA_TESTS "Fail if the CUDA tests lack NVRTC or the headers" OFF)
find_path(GRADPLAN_CUDA_INCLUDE nvrtc.h PATH_SUFFIXES include
          HINTS ENV CUDA_HOME PATHS /usr/local/cuda
          DOC "The folder of cuda.h, nvrtc.h and cublas_v2.h, for the tests")
find_path(GRADPLAN_CUDA_LIBRARIES libnvrtc.so HINTS ${GRADPLAN_CUDA_INCLUDE}/..
          PATH_SUFFIXES lib64 lib DOC "The folder of the CUDA toolkit's libraries, for the tests")
if(NOT GRADPLAN_CUDA_INCLUDE OR NOT GRADPLAN_CUDA_LIBRARIES)
  if(GRADPLAN_REQUIRE_CUDA_TESTS)
    message(FATAL_ERROR "The CUDA tests need NVRTC and its headers: see tests/cuda/find_toolkit")
  endif()
  return()
endif()
find_program(GRADPLAN_TCC tcc DOC "A quick C compiler, for the stand-in for NVRTC")
file(STRINGS ${GRADPLAN_CUDA_INCLUDE}/cuda.h version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "([0-9]+)[0-9][0-9][0-9]" version "${version}")
set(cuda_major ${CMAKE_MATCH_1})

set(standin_folder ${PROJECT_BINARY_DIR}/tests/standins)
set(standin_environment LD_LIBRARY_PATH=${standin_folder})
add_library(cuda_standins INTERFACE)
target_include_directories(cuda_standins SYSTEM INTERFACE ${GRADPLAN_CUDA_INCLUDE})
# Gradplan opens them by soname, and so finds those that the program was linked with.
target_link_options(cuda_standins INTERFACE LINKER:--no-as-needed)

# add_standin(cuda 1 SOURCE...) makes libcuda.so.1, as the target standin_cuda.
function(add_standin name version)
  add_library(standin_${name} SHARED ${ARGN})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                                                   LIBRARY_OUTPUT_DIRECTORY ${standin_folder})
  target_include_directories(standin_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(standin_${name} SYSTEM PRIVATE ${GRADPLAN_CUDA_INCLUDE})
  # Sanitizers and checked jumps cannot follow fibers, nor do they see into the real libraries.
  target_compile_options(standin_${name} PRIVATE -O2 -ftree-vectorize -fno-sanitize=all
                                                 -U_FORTIFY_SOURCE)
  target_link_libraries(cuda_standins INTERFACE standin_${name})
endfunction()

set(driver_sources context.c copy.c fiber.c graph.c grid.c memory.c module.c races.c stream.c
                   tensor_cores.c)
list(TRANSFORM driver_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
add_standin(cuda 1 ${driver_sources})
target_link_libraries(standin_cuda PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})

add_standin(cublas ${cuda_major} ${CMAKE_CURRENT_LIST_DIR}/cublas.c)
target_link_libraries(standin_cublas PRIVATE standin_cuda m)

add_standin(nvrtc ${cuda_major} ${CMAKE_CURRENT_LIST_DIR}/nvrtc.c ${CMAKE_CURRENT_LIST_DIR}/ptx.c)
target_link_libraries(standin_nvrtc PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(standin_nvrtc PRIVATE
  STANDIN_MAJOR=${cuda_major}
  STANDIN_SHIM="${CMAKE_CURRENT_LIST_DIR}/shim.h"
  STANDIN_PTX_SHIM="${CMAKE_CURRENT_LIST_DIR}/ptx_shim.h"
  STANDIN_TOOLKIT="${GRADPLAN_CUDA_LIBRARIES}"
  STANDIN_CC="${CMAKE_C_COMPILER}"
  STANDIN_TCC="$<$<BOOL:${GRADPLAN_TCC}>:${GRADPLAN_TCC}>")

add_custom_target(standins DEPENDS standin_cuda standin_cublas standin_nvrtc)
