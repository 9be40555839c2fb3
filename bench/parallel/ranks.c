// gradplan-bench-ranks CASE FOLDER SECONDS: one rank of the data-parallel benchmark, on one thread.
// It writes its data, its first losses and its times to FOLDER, for ../peers/race_ddp.py.
#include "recording.h"
#include "tensors.h"
#include "util.h"

#include <gradplan_mpi.h>
#include <stdlib.h>
#include <unistd.h>

// The ways take turns, so that a change in the machine's speed touches them all.
enum { ROUNDS = 6, COMPARED_STEPS = 4, IDLE_MICROSECONDS = 5000 };

typedef struct trainer {
  recording recorded;
  plan_t *plan;
  plan_state *state;
  plan_runner *runner;
  plan_feed feeds[MAX_INPUTS];
  float loss;
} trainer;

static plan_error err;

static void require(bool succeeded) {
  if (succeeded) return;
  complain("%s", err.message);
  exit(EXIT_FAILED);
}

static void trainer_start(trainer *t, const bench_case *row, plan_group *group, int rank) {
  recording_start(&t->recorded, row, false);
  plan_data_parallel(t->recorded.entry, group, NULL);
  plan_options options = plan_options_default();
  options.threads = 1;
  require((t->plan = plan_lower(t->recorded.entry, &options, &err)));
  require((t->state = plan_state_new(t->recorded.graph, 1, &err)));
  require((t->runner = plan_runner_new(t->plan, t->state, &err)));
  for (size_t i = 0; i < t->recorded.input_count; i++) {
    case_input shard = t->recorded.inputs[i]; // its name decides its elements
    shard.name[0] = (char)(shard.name[0] + rank);
    plan_dtype dtype = plan_value_dtype(shard.value);
    plan_shape shape = plan_value_shape(shard.value);
    void *data = allocate(tensor_bytes(dtype, shape), 1);
    recording_fill_input(&shard, data);
    t->feeds[i] = plan_feed_of(t->recorded.inputs[i].name, dtype, shape, data);
  }
}

static void trainer_end(trainer *t) {
  for (size_t i = 0; i < t->recorded.input_count; i++) free((void *)t->feeds[i].data);
  plan_runner_free(t->runner);
  plan_state_free(t->state);
  plan_free(t->plan);
  plan_graph_free(t->recorded.graph);
}

// Returns the seconds that one took.
static double train(trainer *t, int steps) {
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SCALAR, &t->loss);
  double start = now();
  for (int i = 0; i < steps; i++)
    require(plan_runner_run(t->runner, t->feeds, t->recorded.input_count, &fetch, 1, &err) ==
            PLAN_OK);
  return (now() - start) / steps;
}

static json_t *write_data(const trainer *t, const char *path) {
  tensor_list list = {0};
  require(tensors_add_data(&list, t->feeds, t->recorded.input_count, t->recorded.graph, t->state,
                           &err) &&
          tensors_save(&list, path, &err));
  tensors_clear(&list);
  return json_pack("{ss}", "path", path);
}

// A rank that spun here would slow the one that is being timed.
static void sleep_until_all_are_here(void) {
  MPI_Request request;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;)
    usleep(IDLE_MICROSECONDS);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void time_rounds(trainer *alone, trainer *together, int rank, double seconds, json_t *out) {
  json_t *one = json_array(), *apart = json_array(), *ranks = json_array();
  int steps = 1 + (int)(seconds / (3 * ROUNDS) / train(alone, 2));
  MPI_Bcast(&steps, 1, MPI_INT, 0, MPI_COMM_WORLD);
  for (int round = 0; round < ROUNDS; round++) {
    if (rank == 0) json_array_append_new(one, json_real(train(alone, steps)));
    sleep_until_all_are_here();
    json_array_append_new(ranks, json_real(train(together, steps)));
    json_array_append_new(apart, json_real(train(alone, steps)));
    MPI_Barrier(MPI_COMM_WORLD);
  }
  json_object_set_new(out, "one", one);
  json_object_set_new(out, "apart", apart);
  json_object_set_new(out, "together", ranks);
}

int main(int argc, char **argv) {
  const bench_case *row = argc == 4 ? case_find(argv[1]) : NULL;
  if (!row || row->mode != STEP) {
    complain(
        "expected a case that is a training step, a folder and seconds: see bench/parallel/run");
    return EXIT_USAGE;
  }
  MPI_Init(NULL, NULL);
  plan_group *group = plan_mpi_world(&err);
  require(group);
  int rank = plan_group_rank(group);
  static trainer alone, together;
  trainer_start(&alone, row, NULL, rank);
  trainer_start(&together, row, group, rank);

  json_t *data_path = text_of("%s/%d.data", argv[2], rank),
         *path = text_of("%s/%d.json", argv[2], rank);
  json_t *losses = json_array();
  json_t *out = json_pack("{ss so so}", "function", row->peer, "losses", losses, "data",
                          write_data(&together, json_string_value(data_path)));
  for (int step = 0; step < COMPARED_STEPS; step++) {
    train(&together, 1);
    json_array_append_new(losses, json_real(together.loss));
  }
  time_rounds(&alone, &together, rank, strtod(argv[3], NULL), out);
  bool written = out && json_dump_file(out, json_string_value(path), 0) == 0;
  if (!written) complain("cannot write to %s", argv[2]);

  json_decref(out);
  json_decref(path);
  json_decref(data_path);
  trainer_end(&alone);
  trainer_end(&together);
  plan_group_free(group);
  MPI_Finalize();
  return written ? EXIT_DONE : EXIT_FAILED;
}
