# Holds every #include to the directions of docs/architecture.md: cmake -DROOT=TREE -P includes.cmake
cmake_minimum_required(VERSION 3.20)

# A folder, then a pattern for the tree's headers that it may include. The first folder that a file
# is in decides. The public headers, which are named <gradplan...>, are open to all.
set(rules
    ir/base             "^ir/base/"
    ir                  "^ir/"
    passes              "^(ir|passes)/"
    runtime/cuda        "^(ir|runtime)/"
    runtime             "^ir/|^runtime/([^/]*$|collectives|files|host|interp|state|stored|system)"
    codegen/kir         "^(ir|codegen/kir)/"
    codegen/cpu/contraction "^(ir|codegen/(common|kir))/|^codegen/cpu/([^/]*$|contraction/)"
    codegen             "^(ir|runtime|codegen)/"
    frontend/include    "^$"
    frontend/llm        "^frontend/llm/"
    frontend/python     "^frontend/python/"
    frontend            "^(ir|passes|runtime|codegen|frontend)/"
    bench               "^bench/"
    docs                "^docs/")

# The header's path from the root, or "" if it is not the tree's own.
function(find_header file name out_path)
  cmake_path(GET file PARENT_PATH beside)
  set(${out_path} "" PARENT_SCOPE)
  foreach(path ${beside}/${name} ${name})
    cmake_path(NORMAL_PATH path)
    if(EXISTS ${ROOT}/${path})
      set(${out_path} ${path} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

set(seen "")
while(rules)
  list(POP_FRONT rules folder allowed)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/${folder}/*.[ch] ${ROOT}/${folder}/*.cpp)
  list(REMOVE_ITEM files "" ${seen})
  list(APPEND seen ${files})
  if(NOT files)
    message(SEND_ERROR "${folder}/ has a rule, but no sources")
  endif()
  foreach(file ${files})
    file(STRINGS ${ROOT}/${file} lines REGEX "^ *# *include *[\"<]")
    foreach(line ${lines})
      string(REGEX REPLACE "^[^\"<]*[\"<]([^\">]*).*" "\\1" name "${line}")
      find_header(${file} ${name} path)
      if(path AND NOT path MATCHES "^frontend/include/|${allowed}")
        message(SEND_ERROR "${file} includes ${path}, which ${folder}/ may not")
      endif()
    endforeach()
  endforeach()
endwhile()
