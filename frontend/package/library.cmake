# Makes the libraries that users link, each shared and static, with nothing but plan_* visible.

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gradplan)

# What a static link needs besides the archive, as plain flags: a user's project has none of our
# imported targets.
function(gradplan_link_flags out)
  set(flags "")
  foreach(item ${ARGN})
    if(item STREQUAL Threads::Threads)
      list(APPEND flags -pthread)
    elseif(TARGET ${item})
      get_property(items TARGET ${item} PROPERTY INTERFACE_LINK_LIBRARIES)
      get_target_property(location ${item} IMPORTED_LOCATION)
      if(location)
        list(PREPEND items ${location})
      endif()
      gradplan_link_flags(inner ${items})
      list(APPEND flags ${inner})
    elseif(item MATCHES "^(/.*)/lib([^/]+)\\.(so|a)$")
      if(NOT CMAKE_MATCH_1 IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
        list(APPEND flags -L${CMAKE_MATCH_1})
      endif()
      list(APPEND flags -l${CMAKE_MATCH_2})
    elseif(item MATCHES "^[-/]")
      list(APPEND flags ${item})
    else()
      list(APPEND flags -l${item})
    endif()
  endforeach()
  set(${out} ${flags} PARENT_SCOPE)
endfunction()

# An archive hides nothing, so its objects are first joined into one, in which what the compiler
# marked hidden can become local.
function(gradplan_join_objects objects output)
  target_compile_options(${objects} PRIVATE -fno-lto) # objcopy can't see into bytecode
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:${objects}> -o ${output}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${output}
    DEPENDS ${objects} $<TARGET_OBJECTS:${objects}>
    COMMENT "Joining ${objects}" COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

# gradplan_add_library(NAME OBJECTS target AS name DESCRIPTION text [ON_TOP_OF library] [EXPOSED])
#
# Makes and installs libNAME.so, libNAME.a and NAME.pc from an object library. Their targets are NAME
# and NAME_static, which users know as gradplan::AS and gradplan::AS_static. AS is also its
# component of the CMake package, and its .deb. With EXPOSED, its header includes those of the
# targets that its objects link, so its users get them too.
function(gradplan_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg EXPOSED "OBJECTS;AS;DESCRIPTION;ON_TOP_OF" "")
  set_target_properties(${arg_OBJECTS} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        C_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF)
  get_property(dependencies TARGET ${arg_OBJECTS} PROPERTY LINK_LIBRARIES)
  gradplan_link_flags(private_flags ${dependencies})

  # Calls between public functions stay inside the library, whatever other copy the process has.
  # Symbols are bound at loading, which spares a first run the wait.
  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE ${arg_OBJECTS})
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic-functions,-z,now
                      LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "")

  gradplan_join_objects(${arg_OBJECTS} ${PROJECT_BINARY_DIR}/${name}.o)
  add_library(${name}_static STATIC ${PROJECT_BINARY_DIR}/${name}.o)
  target_link_libraries(${name}_static INTERFACE ${private_flags})
  set_target_properties(${name}_static PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)

  set(component ${arg_AS})
  set(public_flags "")
  set(public_folders "")
  if(arg_ON_TOP_OF)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
  if(arg_EXPOSED)
    set(public_flags ${private_flags})
    set(private_flags "")
    foreach(dependency ${dependencies})
      get_property(folders TARGET ${dependency} PROPERTY INTERFACE_INCLUDE_DIRECTORIES)
      list(APPEND public_folders ${folders})
    endforeach()
  endif()
  foreach(kind "" _static)
    add_library(gradplan::${arg_AS}${kind} ALIAS ${name}${kind})
    set_target_properties(${name}${kind} PROPERTIES EXPORT_NAME ${arg_AS}${kind})
    target_include_directories(${name}${kind} PUBLIC
      $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/frontend/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    if(arg_ON_TOP_OF)
      target_link_libraries(${name}${kind} PUBLIC ${arg_ON_TOP_OF}${kind} INTERFACE ${public_flags})
      target_include_directories(${name}${kind} SYSTEM INTERFACE ${public_folders})
    endif()
    install(TARGETS ${name}${kind} EXPORT ${component} COMPONENT ${component})
  endforeach()
  set_property(GLOBAL APPEND PROPERTY gradplan_components ${component})

  # The .pc file finds the prefix from its own place, so that an installed tree can be moved.
  file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(TRANSFORM public_folders PREPEND -I)
  foreach(words private_flags public_flags public_folders)
    list(JOIN ${words} " " ${words})
  endforeach()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/library.pc.in ${PROJECT_BINARY_DIR}/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT ${component})
endfunction()
