// A state refers to initial values, the caller's memory and mapped files, and copies only to write.
#include "tests/runtime/weights/layers.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static plan_error err;

static plan_backend backend(void) { return test_options().backend; }

TEST_BACKENDS(graphs_plans_and_states_hold_initial_values_once) {
  float *initial = layers_random_weight();
  count_bytes();
  layers models[] = {{2, .initial = initial}, {3, .initial = initial, .trains = true}};
  plan_t *plans[] = {layers_lower(models[0], backend()), layers_lower(models[1], backend())};
  int64_t before = held_bytes();
  plan_state *states[] = {plan_state_new_for_plan(plans[0], 1, &err),
                          plan_state_new_for_plan(plans[1], 1, &err), NULL};
  states[2] = plan_state_copy(states[0], &err);
  ck_assert_int_lt(held_bytes() - before, WEIGHT_BYTES / 4);
  if (backend() == PLAN_INTERP) ck_assert_int_lt(before, WEIGHT_BYTES * 3 / 2); // it has no code

  // Neither a step nor a write reaches the others, and the plans need not outlive the states.
  layers_check(models[1], plans[1], states[1]);
  ck_assert_int_eq(stats_of(states[1]).own_bytes, 2 * WEIGHT_BYTES);
  float *other = layers_random_weight();
  ASSERT_OK(plan_state_write(states[2], "first", PLAN_F32, WEIGHT_SHAPE, other, &err), err);
  for (int i = 0; i < 2; i++) plan_free(plans[i]);
  layers_assert_weight(states[0], "first", initial);
  layers_assert_weight(states[2], "first", other);
  layers_assert_weight(states[2], "second", initial);
  for (int i = 0; i < 3; i++) plan_state_free(states[i]);
}

TEST(initial_values_that_differ_in_the_middle_are_not_shared) {
  float *values[] = {layers_random_weight(), test_alloc(WEIGHT_BYTES)};
  memcpy(values[1], values[0], WEIGHT_BYTES);
  values[1][WEIGHT_COUNT / 2] = 7;
  plan_param(test_graph(), "a", PLAN_F32, WEIGHT_SHAPE, plan_init_data(values[0]));
  plan_param(test_graph(), "b", PLAN_F32, WEIGHT_SHAPE, plan_init_data(values[1]));
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  layers_assert_weight(state, "a", values[0]);
  layers_assert_weight(state, "b", values[1]);
  plan_state_free(state);
}

// ---- The caller's memory ----

static void count_release(void *count) { ++*(int *)count; }

static plan_status lend(plan_state *state, const char *name, const float *data, bool writable,
                        int *releases) {
  plan_borrow_options options = {writable, count_release, releases};
  return plan_state_borrow(state, name, PLAN_F32, WEIGHT_SHAPE, data, &options, &err);
}

TEST_BACKENDS(read_only_memory_is_used_as_it_is_and_never_written) {
  float *values = layers_random_weight();
  float *locked =
      mmap(NULL, WEIGHT_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ck_assert(!mprotect(memcpy(locked, values, WEIGHT_BYTES), WEIGHT_BYTES, PROT_READ));
  int releases = 0;
  plan_state *state = plan_state_new(NULL, 1, &err);
  ASSERT_OK(lend(state, "first", locked, false, &releases), err);
  ASSERT_OK(lend(state, "second", values, false, &releases), err);
  layers serving = {3}, training = {3, .trains = true};
  plan_t *serve = layers_lower(serving, backend()), *train = layers_lower(training, backend());
  layers_check(serving, serve, state);
  ck_assert_int_eq(stats_of(state).own_bytes, 0);
  ck_assert_int_eq(stats_of(state).borrowed_bytes, 2 * WEIGHT_BYTES);

  for (int64_t i = 0; i < WEIGHT_COUNT; i++) values[i] *= -2;
  ASSERT_OK(plan_state_changed(state, "second", &err), err);
  layers_check(serving, serve, state);
  values[5] = 3;
  ASSERT_OK(plan_state_changed(state, NULL, &err), err);
  layers_check(serving, serve, state);
  layers_assert_weight(state, "second", values);

  ck_assert_int_eq(releases, 0);
  layers_check(training, train, state);
  layers_check(serving, serve, state);
  ck_assert(releases == 2 && values[5] == 3);
  plan_state_changed(state, "second", &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "borrows no tensor \"second\"");
  plan_state_free(state);
  plan_free(serve);
  plan_free(train);
  munmap(locked, WEIGHT_BYTES);
}

TEST_BACKENDS(steps_writes_and_loads_change_writable_memory) {
  float *initial = layers_random_weight(), *values = test_alloc(WEIGHT_BYTES);
  plan_t *train = layers_lower((layers){3, .initial = initial, .trains = true}, backend());
  plan_state *own = plan_state_new_for_plan(train, 1, &err), *state = plan_state_copy(own, &err);
  const char *path = test_temp_path("initial.safetensors");
  ASSERT_OK(plan_state_save(own, path, NULL, &err), err);
  int releases = 0;
  ASSERT_OK(lend(state, "first", memcpy(values, initial, WEIGHT_BYTES), true, &releases), err);
  plan_state *copy = plan_state_copy(state, &err);
  for (int i = 0; i < 2; i++) ASSERT_CLOSE(layers_run(train, state), layers_run(train, own), 0);
  layers_assert_weight(own, "first", values);
  layers_assert_weight(copy, "first", initial);

  ASSERT_OK(plan_state_load(state, path, &(plan_load_options){.map = true}, &err), err);
  layers_assert_weight(copy, "first", values);
  initial[0] = 9;
  ASSERT_OK(plan_state_write(state, "first", PLAN_F32, WEIGHT_SHAPE, initial, &err), err);
  ck_assert(values[0] == 9 && releases == 0);
  plan_state_free(state);
  ck_assert_int_eq(releases, 1);
  plan_state_free(copy);
  plan_state_free(own);
  plan_free(train);
}

TEST(a_loan_that_is_refused_changes_nothing) {
  float *values = layers_random_weight();
  int releases = 0;
  plan_state *state = plan_state_new(NULL, 1, &err), *child = plan_state_new_child(state, 1, &err);
  ASSERT_OK(lend(state, "w", values, false, &releases), err);
  lend(state, "w", NULL, false, &releases);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "is NULL");
  plan_state_borrow(state, "w", PLAN_F32, WEIGHT_SHAPE, (char *)values + 1, NULL, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "not aligned to 4 bytes");
  plan_borrow_options options = {.release = count_release, .context = &releases};
  plan_state_borrow(child, "w", PLAN_F32, PLAN_SHAPE(2), values, &options, &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "got f32[2] for \"w\"");
  lend(state, "", values, false, &releases);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "empty");
  options.reserved[4] = 1;
  plan_state_borrow(state, "w", PLAN_F32, WEIGHT_SHAPE, values, &options, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "reserved");
  ck_assert(releases == 0 && plan_state_count(child) == 0);

  float *other = layers_random_weight();
  ASSERT_OK(lend(child, "w", other, false, &releases), err);
  layers_assert_weight(child, "w", other);
  layers_assert_weight(state, "w", values);
  ASSERT_OK(lend(state, "w", other, false, &releases), err);
  ck_assert_int_eq(releases, 1);
  plan_state_free(child);
  plan_state_free(state);
  ck_assert_int_eq(releases, 3);
}

// ---- Mapped files ----

// With one byte in front of the tensors, none is aligned.
static const char *write_weights(const float *first, const float *second, bool aligned) {
  const char *path = test_temp_path("weights.safetensors");
  const char *header = test_printf(
      "{\"first\":{\"dtype\":\"F32\",\"shape\":[%d,%d],\"data_offsets\":[0,%d]},"
      "\"second\":{\"dtype\":\"F32\",\"shape\":[%d,%d],\"data_offsets\":[%d,%d]}}",
      WIDTH, INNER, (int)WEIGHT_BYTES, INNER, WIDTH, (int)WEIGHT_BYTES, 2 * (int)WEIGHT_BYTES);
  uint64_t length = 256 + !aligned;
  FILE *file = fopen(path, "w");
  ck_assert(file && fwrite(&length, sizeof length, 1, file));
  ck_assert(fprintf(file, "%-*s", (int)length, header) && fwrite(first, WEIGHT_BYTES, 1, file));
  for (int i = 0; i < INNER; i++)
    for (int j = 0; j < WIDTH; j++) fwrite(&second[j * INNER + i], sizeof(float), 1, file);
  ck_assert(!fclose(file));
  return path;
}

TEST_ROWS_BACKENDS(a_mapped_file_serves_at_any_alignment_and_is_never_written, 2) {
  float *first = layers_random_weight(), *second = layers_random_weight();
  const char *path = write_weights(first, second, row);
  layers serving = {3}, training = {3, .trains = true};
  plan_t *serve = layers_lower(serving, backend()), *train = layers_lower(training, backend());
  plan_state *state = plan_state_new_for_plan(serve, 1, &err);
  plan_load_options options = {&(plan_load_rule){PLAN_LOAD_TRANSPOSE, "second"}, 1, true};
  ASSERT_OK(plan_state_load(state, path, &options, &err), err);
  ck_assert_int_eq(stats_of(state).own_bytes, 0);
  plan_state *copy = plan_state_copy(state, &err);
  layers_check(serving, serve, state);
  if (backend() == PLAN_CPU) ck_assert_int_eq(stats_of(state).own_bytes, 0);
  layers_assert_weight(state, "first", first);
  layers_assert_weight(state, "second", second);

  layers_check(training, train, state);
  layers_check(serving, serve, state);
  ASSERT_OK(plan_state_save(state, path, NULL, &err), err); // replaces the file, as a whole
  plan_state_free(state);
  layers_assert_weight(copy, "first", first);
  layers_assert_weight(copy, "second", second);
  plan_state_free(copy);
  plan_free(serve);
  plan_free(train);
}

static int64_t status_bytes(const char *field) {
  char line[200];
  long long kilobytes = 0;
  FILE *file = fopen("/proc/self/status", "r");
  while (file && fgets(line, sizeof line, file))
    if (strncmp(line, field, strlen(field)) == 0)
      kilobytes = strtoll(line + strlen(field), NULL, 10);
  ck_assert(file && !fclose(file) && kilobytes);
  return kilobytes << 10;
}

// Takes the last of the spaces that pad the header, and moves the tensors up to it.
static void misalign(const char *path) {
  static char piece[1 << 16];
  uint64_t length;
  int file = open(path, O_RDWR | O_CLOEXEC);
  ck_assert(pread(file, &length, sizeof length, 0) > 0);
  length--;
  ck_assert(pwrite(file, &length, sizeof length, 0) > 0);
  off_t at = (off_t)(sizeof length + length);
  for (ssize_t got; (got = pread(file, piece, sizeof piece, at + 1)) > 0; at += got)
    if (pwrite(file, piece, (size_t)got, at) != got) ck_abort_msg("cannot write");
  ck_assert(!ftruncate(file, at) && !close(file));
}

// One large weight, which is both looked up and multiplied, as a language model's is.
TEST_CPU_ROWS(only_the_packed_form_of_a_mapped_weight_is_ever_resident, 2) {
  if (TEST_SANITIZED) test_skip("a sanitizer has memory of its own");
  const plan_shape shape = PLAN_SHAPE(32768, 512);
  const int64_t bytes = plan_shape_count(shape) * (int64_t)sizeof(float);
  plan_value w = plan_param(test_graph(), "w", PLAN_F32, shape, (plan_init){0});
  plan_value x = plan_embedding_with(INPUT(PLAN_I64, PLAN_SHAPE(1), 32767), w);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_linear_with(x, w, PLAN_NONE));
  plan_t *plan = plan_lower(entry, NULL, &err);
  ck_assert_int_lt(status_bytes("RssFile:"), 25 << 20); // LLVM's code would be twice that

  const char *path = test_temp_path("w.safetensors");
  float *values = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int64_t i = 0; i < 32768; i += 1023) values[i * 512 + 3] = (float)i;
  values[(int64_t)32767 * 512 + 3] = 2;
  ASSERT_OK(plan_file_write(path, &(plan_feed){"w", PLAN_F32, shape, values}, 1, NULL, &err), err);
  munmap(values, bytes);

  if (row) misalign(path);
  FILE *peak = fopen("/proc/self/clear_refs", "w");
  if (!peak || fputs("5", peak) < 0 || fclose(peak)) test_skip("the peak cannot be reset");
  int64_t before = status_bytes("VmHWM:");
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  ASSERT_OK(plan_state_load(state, path, &(plan_load_options){.map = true}, &err), err);
  test_tensor y;
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  ck_assert_int_lt(status_bytes("VmHWM:") - before, bytes * 5 / 4);
  for (int64_t i = 0; i < 32767; i++)
    if (test_at(y, i) != (i % 1023 ? 0 : 2.0 * (double)i)) ck_abort_msg("y[%d] is wrong", (int)i);
  plan_state_free(state);
  plan_free(plan);
}
