# libgradplan_llm, which is built if its libraries are found. The command holds its objects too.

option(GRADPLAN_LLM "Build libgradplan_llm, if PCRE2, utf8proc and Jansson are installed" ON)
set(GRADPLAN_HAS_LLM OFF)
if(GRADPLAN_LLM AND GRADPLAN_JANSSON AND PkgConfig_FOUND)
  pkg_check_modules(LLM_NEEDS QUIET IMPORTED_TARGET libpcre2-8>=10.40 libutf8proc jansson)
  string(COMPARE EQUAL "${LLM_NEEDS_FOUND}" 1 GRADPLAN_HAS_LLM)
endif()
target_compile_definitions(gradplan_objects INTERFACE GRADPLAN_HAS_LLM=$<BOOL:${GRADPLAN_HAS_LLM}>)
if(NOT GRADPLAN_HAS_LLM)
  set(needs "pkg-config, PCRE2 10.40, utf8proc and Jansson (Debian: pkg-config libpcre2-dev \
libutf8proc-dev libjansson-dev)")
  if(SKBUILD AND GRADPLAN_LLM AND GRADPLAN_JANSSON)
    message(FATAL_ERROR "Language models need ${needs}. To build without them, give pip "
      "-Ccmake.define.GRADPLAN_LLM=OFF.")
  endif()
  message(STATUS "Not building libgradplan_llm: it needs ${needs}")
  return()
endif()

file(GLOB_RECURSE llm_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_library(gradplan_llm_objects OBJECT ${llm_sources})
target_include_directories(gradplan_llm_objects PUBLIC . frontend/include)
target_link_libraries(gradplan_llm_objects PUBLIC PkgConfig::LLM_NEEDS m)
gradplan_add_library(gradplan_llm OBJECTS gradplan_llm_objects AS llm ON_TOP_OF gradplan
                     DESCRIPTION "Runs and fine-tunes language models, on Gradplan")
