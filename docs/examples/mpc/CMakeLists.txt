# One program exports the controller's step, and another runs it without the compiler.

add_executable(mpc_export export.cpp)
target_link_libraries(mpc_export PRIVATE gradplan::gradplan)
add_custom_command(OUTPUT mpc_step.o mpc_step.h COMMAND mpc_export DEPENDS mpc_export)

add_library(mpc_step STATIC mpc_step.o mpc_step.h)
set_target_properties(mpc_step PROPERTIES LINKER_LANGUAGE C)
target_include_directories(mpc_step INTERFACE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(mpc control.cpp)
target_link_libraries(mpc PRIVATE mpc_step gradplan::rt)
add_test(NAME examples.mpc COMMAND mpc)
