// One program that trains alone or as the ranks of a group, and resumes on any number of them:
//
//   mpirun -n 2 data_parallel [CHECKPOINT]
//
// A CNN learns in which quarter of a noisy image the bright patch lies.
#include "example.h"

#include <gradplan_mpi.h>
#include <unistd.h>

enum { BATCH = 48, SIDE = 12, STEPS = 120, SAVE_EVERY = 20 };

static double next_uniform(uint64_t *bits) {
  *bits = *bits * 6364136223846793005U + 1442695040888963407U;
  return (double)(*bits >> 11) * 0x1p-53;
}

// Stands for a data set: example `index` is the same, whichever rank reads it.
static int64_t read_example(int64_t index, float image[SIDE][SIDE]) {
  uint64_t bits = (uint64_t)index * 0x9E3779B97F4A7C15U;
  int label = (int)(4 * next_uniform(&bits));
  for (int y = 0; y < SIDE; y++) {
    for (int x = 0; x < SIDE; x++) {
      bool bright = 2 * (2 * y / SIDE) + 2 * x / SIDE == label;
      image[y][x] = (float)(next_uniform(&bits) + 0.3 * bright);
    }
  }
  return label;
}

static plan_entry *record_step(plan_graph *g, plan_group *group, int64_t shard) {
  plan_value x = plan_input(g, "images", PLAN_F32, PLAN_SHAPE(shard, 1, SIDE, SIDE));
  x = plan_conv(x, "conv", 8, PLAN_SHAPE(3, 3), NULL);
  x = plan_max_pool(plan_relu(plan_batch_norm(x, "norm", true, NULL)), PLAN_SHAPE(2), NULL);
  x = plan_linear(plan_dropout(plan_flatten(x, 1, -1), "dropout", 0.1), "head", 4, NULL);
  plan_value loss =
      plan_cross_entropy(x, plan_input(g, "labels", PLAN_I64, PLAN_SHAPE(shard)), NULL);

  plan_entry *step = plan_entry_new(g);
  plan_adam(step, loss, plan_scalar(g, 3e-3), NULL);
  plan_output(step, "loss", plan_all_reduce(loss, PLAN_ALL_MEAN));
  plan_data_parallel_options options = plan_data_parallel_options_default();
  options.sync_batch_norm = true;
  plan_data_parallel(step, group, &options);
  return step;
}

int main(int argc, char **argv) {
  const char *checkpoint = argc > 1 && !is_quick(argc, argv) ? argv[1] : NULL;
  plan_group *group = plan_mpi_world(&err);
  check(group);
  int64_t rank = plan_group_rank(group), shard = BATCH / plan_group_size(group), done = 0;

  plan_graph *g = plan_graph_new();
  plan_t *plan = compile(record_step(g, group, shard), PLAN_CPU);
  plan_state *state = plan_state_new(g, /*seed*/ 1, &err);
  check(state);
  plan_graph_free(g);
  if (checkpoint && access(checkpoint, F_OK) == 0)
    check(plan_state_load(state, checkpoint, NULL, &err) == PLAN_OK);
  check(plan_state_read(state, "optimizer.step", PLAN_I64, PLAN_SCALAR, &done, &err) == PLAN_OK);

  float images[BATCH][SIDE][SIDE], loss = 0;
  int64_t labels[BATCH];
  plan_feed feeds[] = {plan_feed_of("images", PLAN_F32, PLAN_SHAPE(shard, 1, SIDE, SIDE), images),
                       plan_feed_of("labels", PLAN_I64, PLAN_SHAPE(shard), labels)};
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
  for (int64_t step = done; step < STEPS; step++) {
    for (int64_t i = 0; i < shard; i++)
      labels[i] = read_example(step * BATCH + rank * shard + i, images[i]);
    check(plan_run(plan, state, feeds, 2, &fetch, 1, &err) == PLAN_OK);
    if (rank != 0 || (step + 1) % SAVE_EVERY != 0) continue;
    printf("step %3d: loss %.4f over %d ranks\n", (int)step + 1, loss, plan_group_size(group));
    if (checkpoint) check(plan_state_save(state, checkpoint, NULL, &err) == PLAN_OK);
  }

  plan_state_free(state);
  plan_free(plan);
  plan_group_free(group);
  return !(loss < 0.1);
}
