if(TARGET cuda_standins)
  target_include_directories(test_runtime_cuda_api SYSTEM PRIVATE ${GRADPLAN_CUDA_INCLUDE})
  target_compile_definitions(test_runtime_cuda_api PRIVATE
                             TOOLKIT_LIBRARIES="${GRADPLAN_CUDA_LIBRARIES}")
endif()
