# Adds the LLVM back end to the library. A system's default LLVM is often older than 19, so this asks
# each llvm-config in turn; -DGRADPLAN_LLVM_CONFIG=PATH picks one.
set(oldest_llvm 19)
if(NOT GRADPLAN_LLVM_CONFIG)
  foreach(name llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config)
    unset(candidate)
    find_program(candidate ${name} NO_CACHE)
    if(candidate)
      execute_process(COMMAND ${candidate} --version OUTPUT_VARIABLE version)
      if(version VERSION_GREATER_EQUAL ${oldest_llvm})
        set(GRADPLAN_LLVM_CONFIG ${candidate} CACHE FILEPATH "The llvm-config of LLVM 19 or later" FORCE)
        break()
      endif()
    endif()
  endforeach()
endif()
if(NOT GRADPLAN_LLVM_CONFIG)
  message(FATAL_ERROR "LLVM ${oldest_llvm} or later was not found. Install it (Debian: llvm-19-dev), "
                      "pass -DGRADPLAN_LLVM_CONFIG=/path/to/llvm-config, or build the interpreter "
                      "alone with -DGRADPLAN_LLVM=OFF.")
endif()

function(ask_llvm out)
  execute_process(COMMAND ${GRADPLAN_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${out} ${answer} PARENT_SCOPE)
endfunction()

option(GRADPLAN_STATIC_LLVM "Link LLVM's archives, as the wheel does" OFF)
ask_llvm(llvm_includedir --includedir)
if(GRADPLAN_STATIC_LLVM)
  ask_llvm(llvm_libfiles --link-static --libfiles orcjit passes x86codegen aarch64codegen
           x86disassembler)
  list(APPEND llvm_libfiles stdc++ z zstd) # what those parts call
else()
  ask_llvm(llvm_libfiles --link-shared --libfiles)
endif()

file(GLOB llvm_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
target_sources(gradplan_objects PRIVATE ${llvm_sources})
target_include_directories(gradplan_objects SYSTEM PRIVATE ${llvm_includedir})
target_link_libraries(gradplan_objects PUBLIC ${llvm_libfiles})
