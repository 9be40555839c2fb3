# Installs the headers and the CMake package, and describes the .deb files for CPack.

include(${CMAKE_CURRENT_LIST_DIR}/export.cmake) # for a project that has this one as a subdirectory

get_property(components GLOBAL PROPERTY gradplan_components)
list(REMOVE_DUPLICATES components)

# What all programs need goes with the runtime, which depends on no other part.
install(DIRECTORY frontend/include/ TYPE INCLUDE COMPONENT rt)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}-rt RENAME copyright COMPONENT rt)
foreach(component ${components})
  install(EXPORT ${component} NAMESPACE gradplan:: FILE ${component}-targets.cmake
          DESTINATION ${package_dir} COMPONENT ${component})
endforeach()
write_basic_package_version_file(gradplan-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/gradplan-config.cmake ${CMAKE_CURRENT_LIST_DIR}/export.cmake
              ${PROJECT_BINARY_DIR}/gradplan-config-version.cmake
        DESTINATION ${package_dir} COMPONENT rt)

if(NOT top_level)
  return()
endif()

# `cpack` in the build folder makes gradplan_VERSION_ARCH.deb, and one for each other component.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Gradplan developers" CACHE STRING "The Maintainer of the .deb files")
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL ${components})
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The compiler, as a library and as commands.")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON) # Depends comes from what the files link
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR})
set(CPACK_DEBIAN_GRADPLAN_PACKAGE_NAME gradplan)
set(CPACK_DEBIAN_GRADPLAN_PACKAGE_DEPENDS "gradplan-rt (= ${PROJECT_VERSION})")
if(GRADPLAN_OPENBLAS) # opened at run time, if it is there
  set(CPACK_DEBIAN_GRADPLAN_PACKAGE_RECOMMENDS libopenblas0)
endif()
set(CPACK_DEBIAN_RT_PACKAGE_REPLACES gradplan) # which once held these files
set(CPACK_DEBIAN_RT_DESCRIPTION "The headers, and the library that runs exported plans without LLVM.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "gradplan (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_MPI_PACKAGE_SUGGESTS mpi-default-dev)
set(CPACK_DEBIAN_MPI_DESCRIPTION "Data-parallel training on MPI.")
set(CPACK_DEBIAN_LLM_PACKAGE_DEPENDS "gradplan (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_LLM_DESCRIPTION "The library that runs and fine-tunes language models.")
include(CPack)
