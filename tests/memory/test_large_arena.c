#include "ir/base/arena.h"
#include "tests/support/support.h"

#include <sys/mman.h>
#include <unistd.h>

// Or a process that has compiled one large model would hold that memory for good.
TEST(a_large_arena_gives_its_pages_back) {
  arena a = {0};
  char *last = NULL;
  for (int i = 0; i < 160; i++) last = arena_try_alloc(&a, 1 << 18);
  ck_assert_uint_ge(arena_size(&a), 40 << 20);
  char *page = last - (uintptr_t)last % (uintptr_t)sysconf(_SC_PAGESIZE);
  unsigned char resident;
  int before = mincore(page, 1, &resident);
  arena_free(&a);
  int after = mincore(page, 1, &resident);
  ck_assert(before == 0 && after == -1);
}
