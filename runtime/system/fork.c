#include "runtime/system/fork.h"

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

// A fork shuts the entrance, and looks this often to see if those inside have left.
#define POLL_MICROSECONDS 200

static fork_mutex entrance;
static _Atomic int inside;

void fork_hold_off(void) {
  fork_mutex_lock(&entrance);
  atomic_fetch_add(&inside, 1);
  fork_mutex_unlock(&entrance);
}

void fork_allow(void) { atomic_fetch_sub(&inside, 1); }

static void before_fork(void) {
  fork_mutex_lock(&entrance);
  while (atomic_load(&inside) > 0) usleep(POLL_MICROSECONDS);
}

static void in_parent(void) { fork_mutex_unlock(&entrance); }
static void in_child(void) { process_mark += 2; } // which frees every mutex

// The C library forgets the handlers when this library is unloaded.
__attribute__((constructor)) static void watch_for_fork(void) {
  pthread_atfork(before_fork, in_parent, in_child);
}
