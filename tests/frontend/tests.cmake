target_link_options(test_frontend_memory PRIVATE LINKER:--wrap=posix_memalign,--wrap=free)
