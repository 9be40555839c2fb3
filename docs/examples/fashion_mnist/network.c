#include "network.h"

#include "idx.h"

// Layers find their weights by name, so the two calls of this function share them.
static plan_value network(plan_graph *g, bool training) {
  plan_value images = plan_input(g, "images", PLAN_U8, PLAN_SHAPE(BATCH, 1, SIDE, SIDE));
  plan_conv_options conv = {.padding = PLAN_SHAPE(1), .no_bias = true};

  plan_value x = plan_mul(plan_cast(images, PLAN_F32), plan_scalar(g, 1.0 / 255));
  x = plan_conv(x, "conv1", 16, PLAN_SHAPE(3, 3), &conv);
  x = plan_relu(plan_batch_norm(x, "norm1", training, NULL));
  x = plan_max_pool(x, PLAN_SHAPE(2, 2), NULL); // [BATCH, 16, 14, 14]
  x = plan_conv(x, "conv2", 32, PLAN_SHAPE(3, 3), &conv);
  x = plan_relu(plan_batch_norm(x, "norm2", training, NULL));
  x = plan_max_pool(x, PLAN_SHAPE(2, 2), NULL); // [BATCH, 32, 7, 7]
  return plan_linear(plan_flatten(x, 1, -1), "head", CLASSES, NULL);
}

// One run of this entry is one step: forward, backward and Adam, at a rate that decays.
plan_entry *record_training(plan_graph *g, int steps) {
  plan_value labels = plan_input(g, "labels", PLAN_U8, PLAN_SHAPE(BATCH));
  plan_value loss = plan_cross_entropy(network(g, true), labels, NULL);
  plan_value step = plan_optimizer_step(g, NULL);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "loss", loss);
  plan_adam(entry, loss, plan_cosine_schedule(plan_scalar(g, 3e-3), step, steps, 0), NULL);
  return entry;
}

plan_entry *record_guessing(plan_graph *g) {
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "guesses", plan_argmax_over(network(g, false), PLAN_AXES(1), false));
  return entry;
}
