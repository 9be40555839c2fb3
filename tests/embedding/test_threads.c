// Many threads use the library at once. CI runs this under ThreadSanitizer too.
#include "tests/embedding/model.h"
#include "tests/embedding/process.h"
#include "tests/support/support.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define THREADS 6

static plan_error err;
static float losses[THREADS];

static void assert_losses(float expected) {
  ck_assert_float_finite(expected);
  for (int i = 0; i < THREADS; i++) ck_assert_float_eq(losses[i], expected);
}

static void lower_and_train(void *unused, int i) {
  (void)unused;
  losses[i] = model_lower_and_train(1 + i % 3);
}

// The threads come first, so that they meet in the library's one-time set-up too.
TEST_ROWS(threads_record_lower_run_and_free_at_once, 2) {
  if (row) setenv("GRADPLAN_CACHE", test_temp_path("cache"), 1);
  on_threads(THREADS, lower_and_train, NULL);
  if (row) on_threads(THREADS, lower_and_train, NULL); // now from the cache
  assert_losses(model_lower_and_train(1));
}

static void lower_shared_entry(void *entry, int i) {
  plan_t *step = plan_lower(entry, NULL, NULL);
  losses[i] = model_train(step);
  plan_free(step);
}

TEST(threads_lower_one_entry) {
  on_threads(THREADS, lower_shared_entry, model_record(test_graph(), true));
  assert_losses(model_lower_and_train(1));
}

static void train_shared_plan(void *step, int i) {
  for (int round = 0; round < 5; round++) losses[i] = model_train(step);
}

TEST(threads_train_their_own_states_with_one_plan) {
  plan_t *step = model_lower(true, 3);
  on_threads(THREADS, train_shared_plan, step);
  assert_losses(model_train(step));
  plan_free(step);
}

// ---- Serving ----

#define EDITIONS 25

static struct {
  plan_t *step, *serve;
  plan_slot *slot;
  float losses[EDITIONS];        // of each edition of the weights
  _Atomic int newest_seen;       // by any request
  _Atomic int failures, replays; // requests with no edition's answer; with an older one than before
} server;

static int edition_of(float loss) {
  for (int i = 0; i < EDITIONS; i++)
    if (server.losses[i] == loss) return i;
  return -1;
}

static void serve_requests(void) {
  for (int last = 0; last < EDITIONS - 1 && !server.failures; sched_yield()) {
    plan_state *weights = plan_slot_acquire(server.slot);
    int edition = weights ? edition_of(model_run(server.serve, weights)) : 0;
    plan_slot_release(server.slot, weights);
    server.failures += edition < 0;
    server.replays += edition < last;
    last = edition;
    for (int seen = server.newest_seen; seen < edition;)
      atomic_compare_exchange_weak(&server.newest_seen, &seen, edition);
  }
}

// Every edition is served at least once before the next is published.
static void train_and_publish(void) {
  plan_state *training = plan_state_new_for_plan(server.step, 1, NULL);
  for (int i = 0; i < EDITIONS && !server.failures; i++) {
    model_run(server.step, training);
    server.failures += plan_slot_publish(server.slot, plan_state_copy(training, NULL), NULL) != 0;
    while (server.newest_seen < i && !server.failures) sched_yield();
  }
  plan_state_free(training);
}

static void play_part(void *unused, int i) {
  (void)unused;
  (i == 0 ? train_and_publish : serve_requests)();
}

TEST(a_server_switches_weights_and_fails_no_request) {
  server.step = model_lower(true, 2);
  server.serve = model_lower(false, 2);
  ck_assert_int_gt(plan_get_stats(server.serve).prepared_bytes, 0);
  plan_state *rehearsal = plan_state_new_for_plan(server.step, 1, &err);
  for (int i = 0; i < EDITIONS; i++) {
    model_run(server.step, rehearsal);
    server.losses[i] = model_run(server.serve, rehearsal);
    if (i > 0) ck_assert_float_lt(server.losses[i], server.losses[i - 1]);
  }
  server.slot = plan_slot_new(&err);
  on_threads(4, play_part, NULL);
  ck_assert_int_eq(server.failures, 0);
  ck_assert_int_eq(server.replays, 0);
  ck_assert_int_eq(server.newest_seen, EDITIONS - 1);
  plan_slot_free(server.slot);
  plan_state_free(rehearsal);
  plan_free(server.step);
  plan_free(server.serve);
}

TEST(a_published_state_is_read_only_and_lasts_until_it_is_released) {
  plan_t *step = model_lower(true, 1), *serve = model_lower(false, 1);
  plan_state *first = plan_state_new_for_plan(step, 1, &err),
             *second = plan_state_new_for_plan(step, 2, &err);
  float loss = model_run(serve, first);
  plan_slot *slot = plan_slot_new(&err);
  ck_assert_ptr_null(plan_slot_acquire(slot));
  ck_assert_int_eq(plan_slot_publish(slot, NULL, &err), PLAN_INVALID_ARGUMENT);

  ASSERT_OK(plan_slot_publish(slot, first, &err), err);
  ck_assert_ptr_eq(plan_slot_acquire(slot), first);
  ck_assert_int_eq(plan_run(step, first, model_data().feeds, 2, NULL, 0, &err), PLAN_BUSY);
  ASSERT_OK(plan_slot_publish(slot, second, &err), err);
  plan_slot_publish(slot, first, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "has this state already");
  ck_assert_float_eq(model_run(serve, first), loss);
  plan_slot_release(slot, first);

  ck_assert_ptr_eq(plan_slot_acquire(slot), second);
  plan_slot_release(slot, second);
  plan_slot_free(slot);
  plan_free(step);
  plan_free(serve);
}

// ---- The host's thread pool ----

typedef struct host_job {
  plan_job *job;
  void *argument;
} host_job;

static _Atomic int host_jobs, widest_job;

static void do_host_job(void *context, int i) {
  const host_job *h = context;
  h->job(h->argument, i);
}

static void run_on_new_threads(void *context, plan_job *job, void *argument, int32_t count) {
  ck_assert_ptr_eq(context, &host_jobs);
  host_jobs++;
  if (count > widest_job) widest_job = count;
  on_threads(count, do_host_job, &(host_job){job, argument});
}

// As a pool would whose other threads are all busy. It also finds that it cannot be replaced now.
static void run_backwards_on_caller(void *context, plan_job *job, void *argument, int32_t count) {
  ck_assert_ptr_eq(context, &host_jobs);
  ck_assert_int_eq(plan_set_thread_pool(NULL, NULL), PLAN_BUSY);
  host_jobs++;
  if (count > widest_job) widest_job = count;
  while (count--) job(argument, count);
}

TEST_ROWS(the_hosts_pool_stands_in_for_our_threads, 2) {
  plan_t *earlier = model_lower(true, 5);
  float expected = model_train(earlier);
  ck_assert(wait_for_workers(4));

  plan_thread_pool host = {row ? run_backwards_on_caller : run_on_new_threads, &host_jobs, 3};
  ASSERT_OK(plan_set_thread_pool(&host, &err), err);
  ck_assert_float_eq(model_train(earlier), expected);
  ck_assert_int_gt(host_jobs, 0);
  unsetenv("GRADPLAN_THREADS");
  plan_t *later = model_lower(true, 0);
  ck_assert_int_eq(plan_get_stats(later).threads, 3);
  on_threads(THREADS, train_shared_plan, later);
  assert_losses(expected);
  ck_assert_int_eq(widest_job, 3);
  ck_assert(wait_for_workers(0));

  ASSERT_OK(plan_set_thread_pool(NULL, &err), err);
  host_jobs = 0;
  ck_assert_float_eq(model_train(later), expected);
  ck_assert_int_eq(host_jobs, 0);
  plan_free(earlier);
  plan_free(later);
}

TEST(an_unusable_pool_or_allocator_is_refused) {
  plan_set_thread_pool(&(plan_thread_pool){.threads = 2}, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "`run` is NULL");
  plan_set_thread_pool(&(plan_thread_pool){run_on_new_threads}, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "got 0 threads");
  plan_set_allocator(&(plan_allocator){0}, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "`allocate` or `release` is NULL");
}
