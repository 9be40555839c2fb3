set(here ${CMAKE_CURRENT_LIST_DIR})

foreach(name settings real_time)
  target_sources(test_embedding_${name} PRIVATE ${PROJECT_SOURCE_DIR}/frontend/cli/cases.c)
endforeach()
if(TARGET mpc_step)
  target_link_libraries(test_embedding_real_time PRIVATE mpc_step)
  target_compile_definitions(test_embedding_real_time PRIVATE HAS_MPC_EXAMPLE)
endif()
set_property(TEST embedding.threads embedding.cores frontend.run frontend.state
                  frontend.transforms.tracer codegen.nest
             APPEND PROPERTY LABELS threads)
target_link_options(test_embedding_cuts PRIVATE LINKER:--wrap=sysconf)
# glibc counts the free blocks in its threads' caches as in use.
set_tests_properties(embedding.endurance PROPERTIES
                     LABELS slow ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
if(NOT GRADPLAN_LLVM)
  foreach(name threads cores cuts fork real_time endurance)
    set_tests_properties(embedding.${name} PROPERTIES DISABLED ON)
  endforeach()
  return()
endif()

# ---- A plug-in, and a program that loads it ----

add_executable(plugin_host ${here}/plugin/host.c ${here}/process.c)
target_include_directories(plugin_host PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(plugin_host PRIVATE TEST_SANITIZED=$<BOOL:${sanitized}>)
target_link_libraries(plugin_host PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
set_target_properties(plugin_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

foreach(kind "" _static)
  add_library(plugin${kind} MODULE ${here}/plugin/plugin.c ${here}/model.c)
  target_include_directories(plugin${kind} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(plugin${kind} PRIVATE gradplan${kind})
  add_test(NAME embedding.plugin${kind} COMMAND plugin_host $<TARGET_FILE:plugin${kind}>)
endforeach()

# Debian's own LLVM, which Mesa's drivers bring into many a process.
add_test(NAME embedding.other_llvm COMMAND plugin_host $<TARGET_FILE:plugin> libLLVM-14.so.1)

# ASan guesses where an unloaded library's thread-local storage was, and its leak check then crashes
# on reading there.
set_property(TEST embedding.plugin embedding.plugin_static embedding.other_llvm
             APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
