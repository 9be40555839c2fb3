// Surviving fork. The child has none of the parent's other threads, so a lock that one of them held
// would never be given back.
#ifndef RUNTIME_SYSTEM_FORK_H
#define RUNTIME_SYSTEM_FORK_H

#include <stdint.h>

// A mutex that a child finds free. What it guards must be usable after any one of the holder's
// stores. A zeroed one is ready, and it makes a system call only when two threads meet.
typedef struct fork_mutex {
  _Atomic uint32_t word;
} fork_mutex;

void fork_mutex_lock(fork_mutex *mutex);
void fork_mutex_unlock(fork_mutex *mutex);

// Go around calls into a library that has locks of its own, such as LLVM: a fork waits until no
// thread is between them. They don't nest. Don't allocate in between, as the host may have locked
// its allocator for the fork.
void fork_hold_off(void);
void fork_allow(void);

#endif
