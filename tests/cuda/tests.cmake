if(TARGET cuda_standins)
  target_link_options(test_cuda_standin_cublas PRIVATE -rdynamic) # so that OpenBLAS finds xerbla_
endif()
