// The disk cache: what hits, what must not, and what a bad folder or entry costs.
#include "codegen/cache.h"
#include "ir/target.h"
#include "tests/frontend/export/linking.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static plan_error err;

static void use_cache(void) {
  need_cpu();
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
}

static int entry_count(void) { return (int)strtol(run_tool(0, "ls cache | wc -l"), NULL, 10); }

static plan_t *lower(const plan_entry *entry, const plan_options *options, bool is_hit) {
  plan_t *plan = plan_lower(entry, options, &err);
  ck_assert_msg(plan, "%s", err.message);
  ck_assert_int_eq(plan_get_stats(plan).from_cache, is_hit);
  return plan;
}

static plan_entry *entry_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  return entry;
}

static test_tensor run_once(plan_t *plan) {
  test_tensor y;
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  plan_state_free(state);
  plan_free(plan);
  return y;
}

static void lower_and_run(bool is_hit) {
  test_reset();
  plan_entry *entry = entry_of(plan_square(INPUT(PLAN_F32, PLAN_SHAPE(2), 3, 4)));
  ASSERT_VALUES(run_once(lower(entry, NULL, is_hit)), 9, 16);
}

// ---- Hits ----

TEST_ROWS(a_hit_is_the_same_plan, 3) {
  use_cache();
  plan_options options = {.numerics = row == 1 ? PLAN_EXACT : PLAN_FAST, .use_blas = row == 2};
  plan_t *cold = plan_lower(record_training_step(), &options, &err);
  if (!cold && err.code == PLAN_UNAVAILABLE) test_skip(err.message);
  test_reset();
  plan_t *warm = lower(record_training_step(), &options, true);
  ck_assert_str_eq(plan_describe(warm), plan_describe(cold));
  ck_assert_int_eq(plan_get_stats(warm).arena_bytes, plan_get_stats(cold).arena_bytes);
  assert_same_bits(warm, cold);
}

// Neither is in the entry, nor in its key.
TEST(initial_values_and_custom_ops_come_from_the_graph) {
  use_cache();
  for (int turn = 0; turn < 2; turn++) {
    test_reset();
    float factor = 2.0F + (float)turn, values[] = {1, 10.0F * factor};
    plan_value w = plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(2), plan_init_data(values));
    plan_t *plan = lower(entry_of(plan_neg(record_scaling(w, &factor))), NULL, turn == 1);
    test_forget_graph();
    ASSERT_VALUES(run_once(plan), -factor, -10 * factor * factor);
  }
}

// ---- Misses ----

enum change {
  NONE,
  CONSTANT,
  SCALAR,
  SHAPE,
  AXIS,
  OPERAND,
  BODY,
  NAME,
  INIT,
  UNUSED,
  CHANGE_COUNT
};

static void body(void *change, const plan_value *args, plan_value *out_results) {
  out_results[0] = (*(int *)change == BODY ? plan_sin : plan_cos)(args[0]);
}

static plan_entry *record_with(int change) {
  enum { SIDE = 40 }; // past the size at which passes stop comparing constants
  static float table[SIDE * SIDE];
  table[SIDE * SIDE - 1] = change == CONSTANT;
  test_reset();
  plan_graph *g = test_graph();
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(change == SHAPE ? 1 : SIDE, SIDE), -1, 1);
  plan_value c = plan_constant(g, PLAN_F32, PLAN_SHAPE(SIDE, SIDE), table);
  plan_value w = plan_param(g, change == NAME ? "v" : "w", PLAN_F32, PLAN_SCALAR,
                            plan_init_of(PLAN_INIT_CONSTANT, 1 + (change == INIT), 0));
  if (change == UNUSED) test_random(PLAN_F32, PLAN_SHAPE(1), 0, 1);
  x = plan_add(plan_mul(x, w), c);
  x = plan_add(change == OPERAND ? plan_sub(c, x) : plan_sub(x, c),
               plan_scalar(g, 1 + (change == SCALAR)));
  plan_scan(g, plan_function_of(body, &change, 1, 1), &x, 1, 2, NULL, &x);
  return entry_of(plan_cumsum(x, change == AXIS));
}

TEST(any_change_to_the_graph_misses) {
  use_cache();
  for (int turn = 0; turn < 2 * CHANGE_COUNT; turn++) {
    plan_entry *entry = record_with(turn % CHANGE_COUNT);
    ASSERT_CLOSE(run_once(lower(entry, NULL, turn >= CHANGE_COUNT)),
                 run_once(lower(entry, &(plan_options){PLAN_INTERP}, false)), 1e-4);
  }
}

TEST(any_option_that_shapes_the_plan_misses) {
  use_cache();
  static const plan_options options[] = {{.threads = 1},
                                         {.threads = 2},
                                         {.threads = 1, .numerics = PLAN_EXACT},
                                         {.threads = 1, .vector_width = 4},
                                         {.threads = 1, .no_winograd = true},
                                         {.threads = 1, .assume_finite = true},
                                         {.threads = 1, .no_memory_reuse = true},
                                         {.threads = 1, .cores = 251}};
  plan_entry *entry = entry_of(plan_square(INPUT(PLAN_F32, PLAN_SHAPE(1), 3)));
  for (int turn = 0; turn < 2 * COUNT_OF(options); turn++)
    plan_free(lower(entry, &options[turn % COUNT_OF(options)], turn >= COUNT_OF(options)));
}

// If this fails, there is a new option or field: see put_settings and ir_put_target.
TEST(the_key_knows_every_setting) {
  ck_assert_uint_eq(offsetof(plan_options, reserved), 56);
  ck_assert_uint_eq(sizeof(ir_target), 80);
}

// The spinner has three plans, and its library is another build than the test's own copy.
TEST(another_cpu_or_build_misses) {
  use_cache();
  if (TEST_SANITIZED) test_skip("qemu cannot run a sanitized program");
  run_tool(0, TEST_SPINNER " 1 && " TEST_SPINNER " 1");
  ck_assert_int_eq(entry_count(), 3);
  const char *library = test_printf("libgradplan.so.%.1s", plan_version());
  run_tool(0, test_printf("printf '\\4\\0\\0\\0\\4\\0\\0\\0\\3\\0\\0\\0GNU\\0abcd' >note && "
                          "objcopy --update-section .note.gnu.build-id=note " TEST_BINARY_DIR
                          "/%s %s && LD_LIBRARY_PATH=. " TEST_SPINNER " 1",
                          library, library));
  ck_assert_int_eq(entry_count(), 6);
#ifdef __x86_64__
  need_tool("qemu-x86_64");
  run_tool(0, "qemu-x86_64 -cpu Nehalem " TEST_SPINNER " 1");
  ck_assert_int_eq(entry_count(), 9);
#endif
}

TEST(it_can_be_turned_off) {
  use_cache();
  plan_entry *entry = entry_of(plan_square(INPUT(PLAN_F32, PLAN_SHAPE(1), 3)));
  plan_free(lower(entry, &(plan_options){.no_cache = true}, false));
  run_tool(1, "test -e cache");
  plan_free(lower(entry, NULL, false));
  plan_free(lower(entry, &(plan_options){.no_cache = true}, false));
  ck_assert_int_eq(chdir(test_temp_path("")), 0);
  setenv("GRADPLAN_CACHE", "off", true);
  plan_free(lower(entry, NULL, false));
  run_tool(1, "test -e off");
}

// ---- The folder ----

TEST(the_default_folder_is_private) {
  need_cpu();
  umask(0);
  unsetenv("GRADPLAN_CACHE");
  setenv("HOME", test_temp_path("home"), true);
  setenv("XDG_CACHE_HOME", test_temp_path("xdg"), true);
  lower_and_run(false);
  setenv("XDG_CACHE_HOME", "relative", true);
  lower_and_run(false);
  lower_and_run(true);
  ck_assert_str_eq(run_tool(0, "stat -c %a xdg/gradplan xdg/gradplan/* home/.cache/gradplan"),
                   "700\n600\n700\n");
}

static const struct {
  const char *command;
  bool mends; // the next plan_lower replaces the entry
} harms[] = {
    {"truncate -s 0 cache/*", true},
    {"truncate -s 100 cache/*", true},
    {"truncate -s -1 cache/*", true},
    {"truncate -s +1 cache/*", true},
    {"printf x | dd of=$(ls cache/*) bs=1 seek=3 conv=notrunc", true},
    {"printf xxxx | dd of=$(ls cache/*) bs=1 seek=900 conv=notrunc", true},
    {"chmod g+w cache/*", true},
    {"f=$(ls cache/*) && mv $f real && ln -s ../real $f", true},
    {"f=$(ls cache/*) && rm $f && mkfifo $f", true},
    {"f=$(ls cache/*) && rm $f && mkdir $f", false},
    {"chmod o+w cache", false},
    {"chmod g+w cache", false},
    {"rm -r cache && touch cache", false},
};

TEST_ROWS(harm_costs_a_recompile, COUNT_OF(harms)) {
  use_cache();
  lower_and_run(false);
  run_tool(0, harms[row].command);
  lower_and_run(false);
  lower_and_run(harms[row].mends);
  ck_assert_int_eq(entry_count(), 1);
}

TEST(a_killed_writer_of_the_same_id_blocks_nothing) {
  use_cache();
  lower_and_run(false);
  run_tool(0, test_printf("f=$(ls cache/*) && mv $f $f.%ld", (long)gettid()));
  lower_and_run(false);
  lower_and_run(true);
}

TEST(an_entry_under_another_name_misses) {
  use_cache();
  lower_and_run(false);
  run_tool(0, "ls cache/* >name");
  plan_free(lower(entry_of(plan_neg(INPUT(PLAN_F32, PLAN_SHAPE(2), 3, 4))), NULL, false));
  run_tool(0, "mv $(ls cache/* | grep -vf name) $(cat name)");
  lower_and_run(false);
}

// Only root can give a folder away, and only others are kept out of one by its mode.
TEST(a_folder_that_is_not_ours_to_write_is_left_alone) {
  use_cache();
  run_tool(0, geteuid() == 0 ? "mkdir cache && chown 12345 cache" : "mkdir -m 500 cache");
  lower_and_run(false);
  lower_and_run(false);
  ck_assert_int_eq(entry_count(), 0);
}

TEST(a_limit_on_file_sizes_raises_no_signal) {
  use_cache();
  plan_entry *entry = entry_of(plan_square(INPUT(PLAN_F32, PLAN_SHAPE(1), 3)));
  struct rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){500, usual.rlim_max});
  plan_t *plan = plan_lower(entry, NULL, &err);
  setrlimit(RLIMIT_FSIZE, &usual);
  ASSERT_VALUES(run_once(plan), 9);
  ck_assert_int_eq(entry_count(), 0);
}

static bool has(const cache_folder *folder, const digest *key) {
  mem_blob *entry = cache_get(folder, key);
  mem_blob_release(entry);
  return entry;
}

static void fill_past_the_bound(void *a) {
  enum { BYTES = 20000 }; // three fit in a shard
  static const char bytes[BYTES];
  cache_folder *folder = cache_open(a);
  test_write_text("cache/0-notes.txt", "the user's own");
  ck_assert(cache_has_room(folder, BYTES) && !cache_has_room(folder, 70000));
  digest keys[4] = {{{0}}, {{1}}, {{2}}, {{3}}};
  for (int i = 0; i < 4; i++) {
    if (i == 3) ck_assert(has(folder, &keys[0]));
    cache_put(folder, &keys[i], bytes, BYTES);
    run_tool(0, test_printf("touch -d @%d cache/0%d*.plan", 1000 + i, i));
  }
  for (int i = 0; i < 4; i++) ck_assert_int_eq(has(folder, &keys[i]), i != 1);

  for (int i = 0; i < 300; i++) {
    digest key = digest_of(&i, sizeof i);
    cache_put(folder, &key, bytes, BYTES);
  }
  long total = strtol(run_tool(0, "cat cache/*.plan | wc -c"), NULL, 10);
  ck_assert(total > 900000 && total <= 1 << 20);
  run_tool(0, "test -s cache/0-notes.txt");
}

TEST(the_least_recently_used_entries_go) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
  setenv("GRADPLAN_CACHE_MB", "1", true);
  arena a = {0};
  ASSERT_OK(arena_run(&a, fill_past_the_bound, &a, &err), err);
}

// ---- Many at once ----

// Returns a non-NULL pointer if any of its plans went wrong.
static void *lower_many(void *context) {
  bool failed = false;
  for (int i = 0; i < 12; i++) {
    plan_graph *g = plan_graph_new();
    plan_entry *entry = plan_entry_new(g);
    plan_output(entry, "y",
                plan_add(plan_input(g, "x", PLAN_F32, PLAN_SCALAR), plan_scalar(g, i % 4 + 1)));
    plan_t *plan = plan_lower(entry, NULL, NULL);
    float x = 10, y = 0;
    plan_run(plan, NULL, &(plan_feed){"x", .data = &x}, 1, &(plan_fetch){"y", .data = &y}, 1, NULL);
    failed |= y != x + (float)(i % 4 + 1);
    plan_free(plan);
    plan_graph_free(g);
  }
  return failed ? context : NULL;
}

static bool two_threads_succeed(void) {
  pthread_t other;
  void *failure = &other;
  if (pthread_create(&other, NULL, lower_many, &err) != 0) return false;
  bool failed = lower_many(&err);
  pthread_join(other, &failure);
  return !failed && !failure;
}

TEST(processes_and_threads_share_it) {
  enum { PROCESSES = 4 };
  use_cache();
  for (int i = 0; i < PROCESSES; i++)
    if (fork() == 0) _exit(!two_threads_succeed());
  for (int i = 0, status; i < PROCESSES; i++) ck_assert(wait(&status) > 0 && status == 0);
  ck_assert_int_eq(entry_count(), 4);
}

// ---- The hash ----

TEST(the_digest_is_blake2b) {
  need_tool("b2sum");
  static const size_t sizes[] = {0, 3, 127, 128, 129, 256, 1000};
  unsigned char bytes[1000];
  for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (unsigned char)test_random_bits();
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    test_write_bytes("bytes", bytes, sizes[i]);
    const char *expected = run_tool(0, "b2sum -l 256 bytes");
    digest d = digest_of(bytes, sizes[i]);
    for (size_t at = 0; at < sizeof d; at++)
      ck_assert_mem_eq(test_printf("%02x", d.bytes[at]), expected + 2 * at, 2);
  }
}

// Which tiling wins depends on a clock, so this asks only that it is chosen once.
TEST(a_tuned_step_is_kept_for_other_plans_and_for_exports) {
  use_cache();
  plan_value a = test_random(PLAN_F32, PLAN_SHAPE(150, 140), -1, 1),
             y = plan_matmul(a, test_random(PLAN_F32, PLAN_SHAPE(140, 130), -1, 1));
  plan_options options = {PLAN_CPU, .cores = 2, .autotune = true};
  plan_text_free(plan_stage_text(entry_of(y), PLAN_STAGE_PLAN, &options, &err));
  const char *listing = run_tool(0, "ls -i cache");
  ck_assert_int_eq(entry_count(), 1);
  const char *path = test_temp_path("y.o");
  ASSERT_OK(plan_export(entry_of(y), path, &options, NULL, &err), err);
  ck_assert_str_eq(run_tool(0, "ls -i cache"), listing);

  test_tensor tuned, plain;
  ASSERT_OK(test_try_eval(&y, 1, &options, &tuned, &err), err);
  ASSERT_OK(test_try_eval(&y, 1, &(plan_options){PLAN_CPU, .cores = 2}, &plain, &err), err);
  ASSERT_CLOSE(tuned, plain, 0);
  plan_export(entry_of(y), path, &options, &(plan_export_options){.cpu = "aarch64"}, &err);
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "autotune times this machine");
}
