# gradplan_add_export(NAME MODEL [CPU cpu] [OPTIONS option...])
#
# Makes NAME a library to link. It holds MODEL, a graph in the text form or an ONNX file, as compiled
# by `gradplan export` with those options. It brings NAME.h, which declares NAME, and gradplan::rt.
# The default CPU is the building machine's. GRADPLAN_COMMAND names the command, if it is not found.
function(gradplan_add_export name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "CPU" "OPTIONS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "gradplan_add_export: what is \"${arg_UNPARSED_ARGUMENTS}\"?")
  endif()
  if(arg_CPU)
    list(APPEND arg_OPTIONS --cpu ${arg_CPU})
  elseif(CMAKE_CROSSCOMPILING)
    message(FATAL_ERROR "gradplan_add_export: a cross build must give ${name} a CPU")
  endif()

  if(TARGET gradplan_cli AND NOT CMAKE_CROSSCOMPILING) # Gradplan is a part of this build
    set(command gradplan_cli)
  else()
    # This file is in PREFIX/lib[/ARCH]/cmake/gradplan. A wheel's PREFIX is a folder of
    # lib/pythonX.Y/site-packages, and its command is beside Python.
    set(prefix ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../..)
    if(NOT CMAKE_CROSSCOMPILING)
      set(hints ${prefix}/bin ${prefix}/../bin ${prefix}/../../../../bin)
    endif()
    find_program(GRADPLAN_COMMAND gradplan HINTS ${hints} NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    set(command ${GRADPLAN_COMMAND})
  endif()

  get_filename_component(model "${model}" ABSOLUTE)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.export)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/${name}.o ${folder}/${name}.h
    COMMAND ${command} export ${model} --to object --out ${folder}/${name}.o ${arg_OPTIONS}
    DEPENDS ${model} ${command} VERBATIM)
  add_library(${name} STATIC ${folder}/${name}.o ${folder}/${name}.h)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE ${folder})
  target_link_libraries(${name} INTERFACE gradplan::rt)
endfunction()
