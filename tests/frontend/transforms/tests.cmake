# This program makes allocations fail, one at a time.
target_link_options(test_frontend_transforms_memory PRIVATE
  LINKER:--wrap=mem_alloc,--wrap=arena_alloc,--wrap=arena_copy,--wrap=arena_grow)
