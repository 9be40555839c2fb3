# A build in two stages: one program exports the plans, and another links them without the compiler.

add_executable(fashion_mnist_export export.c ../fashion_mnist/network.c)
target_link_libraries(fashion_mnist_export PRIVATE gradplan::gradplan)

set(objects ${CMAKE_CURRENT_BINARY_DIR}/training_step.o ${CMAKE_CURRENT_BINARY_DIR}/classifier.o)
add_custom_command(OUTPUT ${objects} training_step.h classifier.h
                   COMMAND fashion_mnist_export DEPENDS fashion_mnist_export)

add_executable(fashion_mnist_exported train.c ../fashion_mnist/training.c ../fashion_mnist/idx.c
               ${objects} training_step.h classifier.h)
target_include_directories(fashion_mnist_exported PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fashion_mnist_exported PRIVATE gradplan::rt ZLIB::ZLIB)
