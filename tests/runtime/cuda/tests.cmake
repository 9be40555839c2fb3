if(TARGET cuda_standins)
  target_link_options(test_runtime_cuda_libraries PRIVATE LINKER:--wrap=dlopen)
  set_property(TEST runtime.cuda.state APPEND PROPERTY LABELS threads)
endif()
