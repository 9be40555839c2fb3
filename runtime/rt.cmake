# libgradplan_rt runs exported plans: the runtime without the compiler, CUDA or OpenBLAS. It needs
# only a C compiler, so it cross-compiles with -DGRADPLAN_LLVM=OFF and `--target gradplan_rt`.

file(GLOB_RECURSE rt_sources CONFIGURE_DEPENDS runtime/*.c ir/base/*.c)
list(FILTER rt_sources EXCLUDE REGEX "/runtime/(cuda|collectives)/[^/]*$")
list(APPEND rt_sources ir/attrs.c ir/blocks/formats.c ir/dtype.c ir/node_wire.c ir/op.c ir/type.c)

add_library(gradplan_rt_objects OBJECT ${rt_sources})
target_include_directories(gradplan_rt_objects PRIVATE . frontend/include)
target_link_libraries(gradplan_rt_objects PUBLIC Threads::Threads m)
target_compile_definitions(gradplan_rt_objects PRIVATE GRADPLAN_VERSION="${PROJECT_VERSION}"
                           GRADPLAN_HAS_OPENBLAS=0)
use_format_libraries(gradplan_rt_objects)
gradplan_add_library(gradplan_rt OBJECTS gradplan_rt_objects AS rt
                     DESCRIPTION "Runs the plans that Gradplan exports")
if(NOT GRADPLAN_SANITIZE) # a call into the compiler is then found here, and not by a user
  target_link_options(gradplan_rt PRIVATE LINKER:--no-undefined)
endif()
