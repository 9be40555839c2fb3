# docs/cuda-testing.md describes these.

# ---- The real NVRTC ----

target_sources(test_cuda_nvrtc_ops PRIVATE ${PROJECT_SOURCE_DIR}/frontend/cli/cases.c)
add_dependencies(test_cuda_nvrtc_reports gradplan_cli)
set_tests_properties(cuda.nvrtc.ops cuda.nvrtc.benchmarks cuda.nvrtc.tensor_share
                     PROPERTIES LABELS slow COST 100)
if(TARGET gradplan-bench)
  file(GLOB suites ${PROJECT_SOURCE_DIR}/bench/suites/*.c)
  target_sources(test_cuda_nvrtc_benchmarks PRIVATE ${suites}
                 ${PROJECT_SOURCE_DIR}/bench/recording.c ${PROJECT_SOURCE_DIR}/bench/util.c)
  target_include_directories(test_cuda_nvrtc_benchmarks PRIVATE ${PROJECT_SOURCE_DIR}/bench)
  target_include_directories(test_cuda_nvrtc_benchmarks SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR})
  target_link_libraries(test_cuda_nvrtc_benchmarks PRIVATE ${JANSSON_LIBRARY})
else()
  set_target_properties(test_cuda_nvrtc_benchmarks PROPERTIES EXCLUDE_FROM_ALL ON)
  set_tests_properties(cuda.nvrtc.benchmarks PROPERTIES DISABLED ON)
endif()

set(nvrtc_tests cuda.nvrtc.ops cuda.nvrtc.benchmarks cuda.nvrtc.reports cuda.nvrtc.tensor_share)
if(NOT TARGET cuda_standins)
  set_tests_properties(${nvrtc_tests} PROPERTIES DISABLED ON)
  return()
endif()
set_tests_properties(${nvrtc_tests} PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${GRADPLAN_CUDA_LIBRARIES})

# ---- The stand-ins ----

add_test(NAME cuda.cutlass COMMAND ${CMAKE_CURRENT_LIST_DIR}/cutlass/check ${PROJECT_BINARY_DIR}/cutlass)
set_tests_properties(cuda.cutlass PROPERTIES LABELS slow)
target_link_options(test_cuda_standin_cublas PRIVATE -rdynamic) # so that OpenBLAS finds xerbla_
target_link_options(test_codegen_cuda_tiles PRIVATE LINKER:--wrap=cuda_blas_available)
# The real NVRTC looks for its built-ins on the path.
set_tests_properties(cuda.standin_kernels PROPERTIES
                     ENVIRONMENT ${standin_environment}:${GRADPLAN_CUDA_LIBRARIES})
