#include "tests/support/failing.h"

#include "ir/base/arena.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Descriptors are handed out lowest first, so one that is left open is among these.
#define WATCHED_DESCRIPTORS 32

static _Atomic long asked, first_failing = LONG_MAX, last_failing;
static _Atomic bool failed;
static _Atomic size_t held_bytes, peak_bytes;

static void *allocate(void *unused, size_t bytes, size_t alignment) {
  (void)unused;
  long number = ++asked;
  if (number >= first_failing && number <= last_failing) {
    failed = true;
    return NULL;
  }
  size_t held = held_bytes += bytes;
  if (held > peak_bytes) peak_bytes = held;
  void *memory = aligned_alloc(alignment, bytes);
  if (!memory) held_bytes -= bytes;
  return memory;
}

static void release(void *unused, void *memory, size_t bytes) {
  (void)unused;
  held_bytes -= bytes;
  free(memory);
}

static const plan_allocator allocator = {allocate, release};

bool test_allocation_failed(void) { return failed; }
void test_stop_failing(void) { first_failing = LONG_MAX; }

static int open_descriptors(void) {
  int count = 0;
  for (int i = 0; i < WATCHED_DESCRIPTORS; i++) count += fcntl(i, F_GETFD) >= 0;
  return count;
}

static plan_status watch(test_attempt *attempt, void *context, plan_error *err) {
  asked = 0;
  failed = false;
  plan_set_allocator(&allocator, NULL);
  plan_status status = attempt(context, err);
  plan_set_allocator(NULL, NULL);
  test_stop_failing();
  return status;
}

// Returns whether allocation `first` was reached.
static bool fail_from(long first, long last, test_attempt *attempt, void *context) {
  size_t held_before = held_bytes;
  plan_error err = {PLAN_OK};
  first_failing = first;
  last_failing = last;
  plan_status status = watch(attempt, context, &err);
  // A NULL graph or entry has nowhere to keep its error.
  bool ran_out = status == PLAN_OUT_OF_MEMORY ||
                 (status == PLAN_INVALID_ARGUMENT && strstr(err.message, "memory run out"));
  if (status != PLAN_OK && !(failed && ran_out && err.code == status))
    ck_abort_msg("allocation %ld failed: status %d, %s", first, status, err.message);
  if (held_bytes != held_before)
    ck_abort_msg("allocation %ld failed: %zu bytes leaked", first, held_bytes - held_before);
  return failed;
}

static long fail_in_turn(test_attempt *attempt, void *context, long dense) {
  plan_error err = {PLAN_OK};
  if (attempt(context, &err) != PLAN_OK) // this also makes what a process makes only once
    ck_abort_msg("with no allocation failing: %s", err.message);
  int descriptors = open_descriptors();
  for (long n = 1; fail_from(n, n, attempt, context); n += 1 + n / dense)
    if (!arena_separates_items) fail_from(n, LONG_MAX, attempt, context);
  ck_assert_int_eq(open_descriptors(), descriptors);
  return asked;
}

long test_fail_each_allocation(test_attempt *attempt, void *context) {
  return fail_in_turn(attempt, context, LONG_MAX);
}

long test_fail_arena_items(test_attempt *attempt, void *context, long dense) {
  arena_separates_items = true;
  long count = fail_in_turn(attempt, context, dense);
  arena_separates_items = false;
  return count;
}

size_t test_peak_bytes(test_attempt *attempt, void *context, plan_error *err) {
  size_t held_before = peak_bytes = held_bytes;
  watch(attempt, context, err);
  return peak_bytes - held_before;
}
