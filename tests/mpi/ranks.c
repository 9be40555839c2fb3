#include "tests/mpi/ranks.h"

#include "ir/base/map.h"

#include <stdlib.h>
#include <string.h>

plan_error err;
int rank, ranks;

static plan_group *group;
static arena owned;

void ranks_leave_group(void) {
  plan_group_free(group);
  group = NULL;
}

static void end_test(void) {
  ranks_leave_group();
  arena_free(&owned);
}

static void finalize(void) {
  end_test();
  MPI_Finalize();
}

plan_group *ranks_begin(void) {
  if (ranks == 0) {
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0});
    atexit(finalize);
  }
  end_test();
  test_reset();
  group = plan_mpi_group(MPI_COMM_WORLD, &err);
  ck_assert_msg(group, "%s", err.message);
  rank = plan_group_rank(group);
  ranks = plan_group_size(group);
  return group;
}

// ---- Plans and states ----

typedef struct keeping {
  void (*release)(void *object);
  void *object;
} keeping;

static void defer(void *context) {
  const keeping *job = context;
  arena_defer(&owned, job->release, job->object);
}

static void *keep(void *object, void (*release)(void *object)) {
  ck_assert_msg(object, "%s", err.message);
  ck_assert(arena_guard(&owned, defer, &(keeping){release, object}));
  return object;
}

static void free_plan(void *plan) { plan_free(plan); }
static void free_state(void *state) { plan_state_free(state); }

plan_options ranks_options(void) {
  plan_options options = test_options();
  options.threads = 1;
  if (options.backend == PLAN_CUDA) options.device = rank;
  return options;
}

plan_t *ranks_lower_with(const plan_entry *entry, plan_options options) {
  return keep(plan_lower(entry, &options, &err), free_plan);
}

plan_t *ranks_lower(const plan_entry *entry) { return ranks_lower_with(entry, ranks_options()); }

plan_state *ranks_state(uint64_t seed) {
  return keep(plan_state_new(test_graph(), seed, &err), free_state);
}

void ranks_eval(plan_group *over, const plan_value *values, size_t count,
                test_tensor *out_tensors) {
  plan_entry *entry = plan_entry_new(test_graph());
  for (size_t i = 0; i < count; i++) plan_output(entry, test_printf("y%zu", i), values[i]);
  plan_entry_set_group(entry, over);
  ASSERT_OK(test_run(ranks_lower(entry), ranks_state(1), out_tensors, &err), err);
}

// ---- Comparing ----

test_tensor state_tensor_named(const plan_state *state, const char *name) {
  plan_tensor_info info = plan_state_info(state, 0);
  for (size_t i = 1; info.name && strcmp(info.name, name) != 0; i++)
    info = plan_state_info(state, i);
  ck_assert_msg(info.name, "the state has no %s", name);
  test_tensor tensor = {info.dtype, info.shape, plan_shape_count(info.shape)};
  tensor.data = test_alloc((size_t)tensor.count * plan_dtype_size(info.dtype));
  ASSERT_OK(plan_state_read(state, name, info.dtype, info.shape, tensor.data, &err), err);
  return tensor;
}

uint64_t state_bits(const plan_state *state) {
  uint64_t hash = 0;
  for (size_t i = 0; i < plan_state_count(state); i++) {
    test_tensor tensor = state_tensor_named(state, plan_state_info(state, i).name);
    hash = hash_bytes(hash, tensor.data, (size_t)tensor.count * plan_dtype_size(tensor.dtype));
  }
  return hash;
}

bool same_on_all_ranks(uint64_t number) {
  uint64_t bounds[] = {number, ~number};
  MPI_Allreduce(MPI_IN_PLACE, bounds, 2, MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
  return bounds[0] == ~bounds[1];
}
