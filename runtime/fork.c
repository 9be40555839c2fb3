#include "runtime/fork.h"

#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

// A held mutex has the mark of its holder's process, plus this bit if another thread may be asleep.
#define CONTENDED 1U

static uint32_t process_mark = 2;

void fork_mutex_lock(fork_mutex *mutex) {
  uint32_t seen = 0, contended = process_mark | CONTENDED;
  if (atomic_compare_exchange_strong(&mutex->word, &seen, process_mark)) return;
  while ((atomic_exchange(&mutex->word, contended) | CONTENDED) == contended)
    syscall(SYS_futex, &mutex->word, FUTEX_WAIT_PRIVATE, contended, NULL, NULL, 0);
}

void fork_mutex_unlock(fork_mutex *mutex) {
  if (atomic_exchange(&mutex->word, 0) & CONTENDED)
    syscall(SYS_futex, &mutex->word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

// A fork is its one writer, and goes first, so that threads that compile without pause can't starve
// it.
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

void fork_hold_off(void) { pthread_rwlock_rdlock(&gate); }
void fork_allow(void) { pthread_rwlock_unlock(&gate); }

static void before_fork(void) { pthread_rwlock_wrlock(&gate); }

// The gate still counts the parent's waiting threads, so it is made anew. Unlocking it first is how
// ThreadSanitizer learns that it is free.
static void in_child(void) {
  fork_allow();
  gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  process_mark += 2;
}

// The C library forgets the handlers when this library is unloaded.
__attribute__((constructor)) static void watch_for_fork(void) {
  pthread_atfork(before_fork, fork_allow, in_child);
}
