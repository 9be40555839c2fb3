if(GRADPLAN_CUDA_INCLUDE)
  find_path(GRADPLAN_CUDA_LIBRARIES libnvrtc.so HINTS ${GRADPLAN_CUDA_INCLUDE}/..
            PATH_SUFFIXES lib64 lib DOC "The folder of the CUDA toolkit's libraries, for the tests")
endif()
if(GRADPLAN_CUDA_LIBRARIES)
  target_include_directories(test_runtime_cuda_api SYSTEM PRIVATE ${GRADPLAN_CUDA_INCLUDE})
  target_compile_definitions(test_runtime_cuda_api PRIVATE
                             TOOLKIT_LIBRARIES="${GRADPLAN_CUDA_LIBRARIES}")
endif()
