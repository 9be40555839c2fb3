# A project of its own. In this folder:
#
#   python model.py
#   cmake -B build -Dgradplan_DIR="$(gradplan-config --cmake-dir)" && cmake --build build
#   build/pendulum
cmake_minimum_required(VERSION 3.20)
project(pendulum C CXX)
find_package(gradplan REQUIRED)

gradplan_add_export(advance advance.plan)
gradplan_add_export(control control.plan)

add_executable(pendulum loop.cpp)
target_compile_features(pendulum PRIVATE cxx_std_17)
target_link_libraries(pendulum PRIVATE advance control)
