# The libraries behind the tensor files. Without one, its format gives PLAN_UNAVAILABLE.

option(GRADPLAN_JANSSON "Read and write safetensors files, if Jansson is installed" ON)
option(GRADPLAN_ZLIB "Read and write .npz files, if zlib is installed" ON)

function(use_format_library objects name header library format)
  set(found 0)
  if(GRADPLAN_${name})
    find_path(${name}_INCLUDE_DIR ${header})
    find_library(${name}_LIBRARY ${library})
    if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
      set(found 1)
      target_include_directories(${objects} SYSTEM PUBLIC ${${name}_INCLUDE_DIR})
      target_link_libraries(${objects} PUBLIC ${${name}_LIBRARY})
    else()
      message(WARNING "${header} or its library is missing: ${objects} will lack ${format} files")
    endif()
  endif()
  target_compile_definitions(${objects} PUBLIC GRADPLAN_HAS_${name}=${found})
endfunction()

function(use_format_libraries objects)
  use_format_library(${objects} JANSSON jansson.h jansson safetensors)
  use_format_library(${objects} ZLIB zlib.h z .npz)
endfunction()

use_format_libraries(gradplan_objects)
