// Makes the library's allocations fail, each in turn, through plan_set_allocator.
#ifndef TESTS_SUPPORT_FAILING_H
#define TESTS_SUPPORT_FAILING_H

#include "tests/support/support.h"

// Makes something, uses it, frees it all, and returns the first error. It must not call test_alloc
// or what is built on it, since that draws on the same allocator.
typedef plan_status test_attempt(void *context, plan_error *err);

// Repeats `attempt` with its first allocation failing, then its second, and so on until it meets no
// failure; and all that again with every later allocation failing too. It must return PLAN_OK or
// say that memory ran out, and leave no block or descriptor behind. Returns its allocations' count.
long test_fail_each_allocation(test_attempt *attempt, void *context);

// The same with each item of an arena counting as an allocation, as it is when a chunk is full.
// There are many, so after the first `dense` it tries ever fewer of them.
long test_fail_arena_items(test_attempt *attempt, void *context, long dense);

// For an attempt: whether an allocation has failed so far; and from here on, none will.
bool test_allocation_failed(void);
void test_stop_failing(void);

// The most memory that the library holds during `attempt`, beyond what it held before.
size_t test_peak_bytes(test_attempt *attempt, void *context, plan_error *err);

#endif
