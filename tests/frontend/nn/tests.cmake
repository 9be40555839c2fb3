target_link_options(test_frontend_nn_memory PRIVATE LINKER:--wrap=arena_copy,--wrap=record_alloc)
