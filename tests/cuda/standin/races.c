// Finds races in shared memory: two threads touch one byte with no barrier between them, and one of
// them writes. A barrier that is alone between two such accesses is *needed*: without it there
// would be a race. Any other is *idle*, and no test would miss it.
#include "tests/cuda/standin/driver.h"

#include <stdio.h>

// Time is counted in barriers, and goes on from block to block.
typedef struct touch {
  uint32_t time, thread;
} touch;

static struct {
  touch write, reads[2]; // by two different threads
} records[SHARED_REGION];
static uint32_t now, block_start;
static barrier_use *latest; // the block has passed no other barrier since `latest_since`
static uint32_t latest_since;

void races_start_block(void) {
  block_start = ++now;
  latest = NULL;
}

void races_pass_barrier(barrier_uses *of_kernel, int line) {
  barrier_use *use = of_kernel->lines;
  while (use->line && use->line != line && use < of_kernel->lines + MAX_BARRIERS - 1) use++;
  use->line = line;
  if (use != latest) latest_since = now;
  latest = use;
  now++;
}

static bool conflicts(touch earlier, uint32_t thread) {
  if (earlier.time < block_start || earlier.thread == thread) return false;
  if (latest && earlier.time >= latest_since) latest->is_needed = true;
  return earlier.time == now;
}

bool races_touch(size_t offset, size_t bytes, uint32_t thread, bool writes) {
  bool found = false;
  for (size_t i = offset; i < offset + bytes && i < SHARED_REGION; i++) {
    touch *reads = records[i].reads;
    found |= conflicts(records[i].write, thread) ||
             (writes && (conflicts(reads[0], thread) || conflicts(reads[1], thread)));
    if (!writes && reads[0].thread != thread) reads[1] = reads[0];
    *(writes ? &records[i].write : &reads[0]) = (touch){now, thread};
  }
  return found;
}

void races_report(const barrier_uses *of_kernel, const char *name) {
  for (const barrier_use *use = of_kernel->lines; use < of_kernel->lines + MAX_BARRIERS; use++) {
    standin()->barriers += use->line != 0;
    if (!use->line || use->is_needed) continue;
    standin()->idle_barriers++;
    fprintf(stderr, "CUDA stand-in: barrier %d of %s, at line %d, is idle\n",
            (int)(use - of_kernel->lines), name, use->line);
  }
}
