cmake_minimum_required(VERSION 3.20)
project(gradplan VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "A trace-and-compile autodiff compiler")

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(GRADPLAN_LLVM "Build the CPU back end, which needs LLVM 19 or later" ON)
option(GRADPLAN_OPENBLAS "Use OpenBLAS for matrix products when it is found at run time" ON)
option(GRADPLAN_TESTS "Build the tests, if Check is installed" ${top_level})
option(GRADPLAN_EXAMPLES "Build the examples" ${top_level})
option(GRADPLAN_BENCH "Build gradplan-bench" ${top_level})
option(GRADPLAN_WERROR "Treat warnings as errors" OFF)
option(GRADPLAN_VERIFY "Verify each pass's graph and each CPU kernel's addresses (always on in Debug builds)" OFF)
set(GRADPLAN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME gradplan)

# The interpreter defines every result, so the C compiler may not contract its arithmetic.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
add_compile_definitions(_GNU_SOURCE)
if(GRADPLAN_WERROR)
  add_compile_options(-Werror)
endif()
if(GRADPLAN_SANITIZE)
  add_compile_options(-fsanitize=${GRADPLAN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # Clang would look for a signature in front of each compiled kernel.
  add_compile_options($<$<COMPILE_LANG_AND_ID:C,Clang>:-fno-sanitize=function>)
  add_link_options(-fsanitize=${GRADPLAN_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig)

# ---- The libraries ----

include(frontend/package/library.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ir/*.c passes/*.c runtime/*.c codegen/*.c frontend/*.c)
list(FILTER sources EXCLUDE REGEX "/(codegen/llvm|frontend/cli|frontend/llm|frontend/mpi|frontend/python)/")

# Tests link these objects to reach internal functions; users get the libraries made from them.
add_library(gradplan_objects OBJECT ${sources})
target_include_directories(gradplan_objects PUBLIC . frontend/include)
target_link_libraries(gradplan_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
target_link_libraries(gradplan_objects PUBLIC -Wl,--build-id) # the disk cache knows a build by it
target_compile_definitions(gradplan_objects PUBLIC
  GRADPLAN_VERSION="${PROJECT_VERSION}"
  GRADPLAN_HAS_LLVM=$<BOOL:${GRADPLAN_LLVM}>
  GRADPLAN_HAS_OPENBLAS=$<BOOL:${GRADPLAN_OPENBLAS}>
  GRADPLAN_VERIFY=$<OR:$<BOOL:${GRADPLAN_VERIFY}>,$<CONFIG:Debug>>)
if(GRADPLAN_LLVM)
  include(codegen/llvm/llvm.cmake)
endif()
include(frontend/onnx/onnx.cmake)

include(runtime/files/files.cmake)

gradplan_add_library(gradplan OBJECTS gradplan_objects AS gradplan
                     DESCRIPTION "${PROJECT_DESCRIPTION}")
include(runtime/rt.cmake)
include(frontend/mpi/mpi.cmake)
include(frontend/llm/llm.cmake)

# ---- Programs ----

enable_testing()
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${PROJECT_SOURCE_DIR}/tests/environment.cmake)
include(frontend/cli/cli.cmake)
if(GRADPLAN_EXAMPLES OR GRADPLAN_TESTS) # <gradplan.hpp> has both, if there is a compiler for them
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER)
    enable_language(CXX)
    set(CMAKE_CXX_STANDARD 17)
    set(CMAKE_CXX_EXTENSIONS OFF)
  endif()
endif()
include(frontend/python/python.cmake)
if(GRADPLAN_EXAMPLES)
  add_subdirectory(docs/examples)
endif()
if(GRADPLAN_BENCH)
  add_subdirectory(bench)
endif()
if(GRADPLAN_TESTS)
  add_subdirectory(tests)
endif()

include(frontend/package/package.cmake)
