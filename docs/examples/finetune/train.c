// Goes on with the training that finetune.py began. It needs neither Python nor LLVM.
//
//   train STEPS CHECKPOINT
#include "../example.h"
#include "../fashion_mnist/idx.h"
#include "step.h"

int main(int argc, char **argv) {
  dataset data;
  if (argc != 3) fputs("usage: train STEPS CHECKPOINT\n", stderr);
  if (argc != 3 || !dataset_read("/usr/share/datasets/fashion-mnist", "train", &data)) return 2;

  plan_t *plan = plan_from_export(&step, NULL, 0, NULL, &err);
  check(plan);
  plan_state *state = plan_state_new_for_plan(plan, /*seed*/ 1, &err); // as Python left it
  check(state);

  int64_t batch = plan_input_info(plan, 0).shape.dims[0], steps = strtol(argv[1], NULL, 10);
  for (int64_t i = 0; i < steps; i++) {
    int64_t first = i % (data.count / batch) * batch;
    plan_feed feeds[] = {
        plan_feed_of("images", PLAN_U8, PLAN_SHAPE(batch, SIDE, SIDE), data.images + first),
        plan_feed_of("labels", PLAN_U8, PLAN_SHAPE(batch), data.labels + first)};
    float loss;
    plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
    check(plan_run(plan, state, feeds, 2, &fetch, 1, &err) == PLAN_OK);
    if (i % 50 == 0) printf("step %lld: loss %.3f\n", (long long)i, (double)loss);
  }
  check(plan_state_save(state, argv[2], NULL, &err) == PLAN_OK);

  plan_state_free(state);
  plan_free(plan);
  dataset_free(&data);
  return 0;
}
