# This program makes allocations fail, one at a time.
target_link_options(test_frontend_formats_memory PRIVATE LINKER:--wrap=mem_alloc,--wrap=arena_alloc)
