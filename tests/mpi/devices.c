// Ranks on stand-in GPUs: what only NCCL's path does. The other cases run on these too.
#include "runtime/cuda/api.h"
#include "tests/cuda/standin/standin.h"
#include "tests/mpi/ranks.h"

#include <string.h>

typedef struct training {
  model model;
  plan_t *plan;
  plan_state *state;
} training;

static training training_new(void) {
  plan_group *group = ranks_begin();
  model m = model_record(WHOLE_BATCH / ranks, false);
  plan_sgd(m.entry, m.loss, plan_scalar(test_graph(), 0.1), NULL);
  plan_data_parallel(m.entry, group, &(plan_data_parallel_options){.bucket_bytes = 1000});
  return (training){m, ranks_lower(m.entry), ranks_state(1)};
}

static plan_status train(const training *t) { return model_step(&t->model, t->plan, t->state, 0); }

TEST_BACKENDS(gradients_stay_on_the_device) {
  training t = training_new();
  ASSERT_OK(train(&t), err);
  int64_t to_host = standin()->bytes_to_host, reductions = standin_calls_of("ncclReduceScatter");
  int64_t communicators = standin_calls_of("ncclCommInitRank");
  ASSERT_OK(train(&t), err);
  ck_assert_int_lt(standin()->bytes_to_host - to_host, 100); // the status words
  ck_assert_int_eq(standin_calls_of("ncclReduceScatter") - reductions, 2);
  ck_assert_int_eq(standin_calls_of("ncclCommInitRank"), communicators);
}

static int slow_queries;

static unsigned query_slowly(cu_stream stream) {
  unsigned result = cu.StreamSynchronize(stream);
  return slow_queries-- > 0 ? CUDA_ERROR_NOT_READY : result;
}

// The rank that waits asks after the others, which are at a later vote by then.
TEST_BACKENDS(a_slow_device_is_waited_for) {
  training t = training_new();
  unsigned (*query)(cu_stream) = cu.StreamQuery;
  cu.StreamQuery = query_slowly;
  slow_queries = rank == 1 ? 50000 : 0;
  plan_status status = train(&t);
  cu.StreamQuery = query;
  ASSERT_OK(status, err);
  ck_assert(same_on_all_ranks(state_bits(t.state)));
}

// Rank 1's device faults, and the others' collectives never end.
static unsigned query_after_a_fault(cu_stream stream) {
  (void)stream;
  return rank == 1 ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_NOT_READY;
}

// Each call of a first run fails in turn, the making of the communicator included. At last none
// does, and the device faults.
TEST_BACKENDS(a_failed_call_or_a_fault_on_one_rank_is_an_error_on_all) {
  training t = training_new();
  uint64_t before = state_bits(t.state);
  unsigned (*query)(cu_stream) = cu.StreamQuery;
  int failing = 0;
  do {
    t.state = ranks_state(1);
    int64_t agreements = standin_calls_of("ncclAllReduce");
    standin()->fail_call = rank == 1 ? standin()->calls + ++failing : 0;
    cu.StreamQuery = query_after_a_fault;
    plan_status status = train(&t);
    cu.StreamQuery = query;
    standin()->fail_call = 0;
    ck_assert(same_on_all_ranks(status) && status != PLAN_OK);
    ASSERT_CONTAINS(err.message, "rank 1: ");
    if (standin_calls_of("ncclAllReduce") == agreements) ck_assert(state_bits(t.state) == before);
  } while (!strstr(err.message, "cuStreamQuery"));
  ck_assert(rank != 1 || failing > 20);
  t.state = ranks_state(1);
  ASSERT_OK(train(&t), err);
  ck_assert(same_on_all_ranks(state_bits(t.state)));
}

static unsigned query_for_ever(cu_stream stream) {
  (void)stream;
  return CUDA_ERROR_NOT_READY;
}

static unsigned lose_the_network(nccl_comm communicator, unsigned *out_result) {
  (void)communicator;
  *out_result = rank == 1 ? 6 : 0; // ncclRemoteError
  return 0;
}

TEST_BACKENDS(a_fault_of_the_network_is_an_error_on_all) {
  training t = training_new();
  struct cuda_driver_table driver = cu;
  struct cuda_nccl_table library = nccl;
  cu.StreamQuery = query_for_ever;
  nccl.CommGetAsyncError = lose_the_network;
  train(&t);
  cu = driver;
  nccl = library;
  ASSERT_ERROR(err, PLAN_DEVICE_ERROR, "rank 1: CUDA: a collective of NCCL's failed with status 6");
  t.state = ranks_state(1);
  ASSERT_OK(train(&t), err);
}

TEST_BACKENDS(two_ranks_on_one_gpu_are_refused) {
  plan_group *group = ranks_begin();
  model m = model_record(WHOLE_BATCH / ranks, false);
  plan_sgd(m.entry, m.loss, plan_scalar(test_graph(), 0.1), NULL);
  plan_data_parallel(m.entry, group, NULL);
  training t = {m, ranks_lower_with(m.entry, (plan_options){PLAN_CUDA}), ranks_state(1)};
  int64_t communicators = standin_calls_of("ncclCommInitRank");
  train(&t);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "ranks 0 and 1 use the same GPU");
  ck_assert_int_eq(standin_calls_of("ncclCommInitRank"), communicators);
}
