# A project on a machine that has only the runtime. EXPORTED is an object file from elsewhere.
cmake_minimum_required(VERSION 3.20)
project(shipped LANGUAGES C)

find_package(gradplan REQUIRED)
add_executable(ship ../ship.c ${EXPORTED})
target_link_libraries(ship PRIVATE gradplan::rt)
