// A generative adversarial network learns to draw points from a circle. The generator and the
// critic each have an entry and an optimizer of their own, over one state.
#include "example.h"

#include <math.h>

enum { BATCH = 64, NOISE = 4, HIDDEN = 32, SAMPLES = 1024 };
#define RADIUS 2.0

static plan_value three_layers(plan_value x, const char *name, int64_t outputs) {
  for (int i = 0; i < 3; i++) {
    char layer[32];
    snprintf(layer, sizeof layer, "%s.%d", name, i);
    x = plan_linear(i ? plan_leaky_relu(x, 0.2) : x, layer, i < 2 ? HIDDEN : outputs, NULL);
  }
  return x;
}

static plan_value noise(plan_graph *g, int64_t count, int64_t width) {
  return plan_random_normal(plan_random_key(g, "noise"), PLAN_F32, PLAN_SHAPE(count, width));
}

static plan_value fake_points(plan_graph *g, int64_t count) {
  return three_layers(noise(g, count, NOISE), "generator", 2);
}

static plan_value real_points(plan_graph *g) {
  plan_value direction = noise(g, BATCH, 2);
  plan_value unit = plan_div(direction, plan_norm_over(direction, PLAN_AXES(1), true));
  return plan_mul(unit, plan_scalar(g, RADIUS));
}

// How far the critic is from calling the points real (1) or fake (0). It sees them blurred, so that
// it gives a useful gradient even where the generator draws nothing near the circle.
static plan_value verdict_loss(plan_value points, double verdict) {
  plan_graph *g = plan_value_graph(points);
  plan_value blurred = plan_add(points, plan_mul(noise(g, BATCH, 2), plan_scalar(g, 0.3)));
  plan_value logits = three_layers(blurred, "critic", 1);
  return plan_binary_cross_entropy_with_logits(logits, plan_scalar(g, verdict), NULL);
}

// Trains only the params under `prefix`, although the loss depends on both networks.
static plan_t *compile_step(plan_value loss, const char *name, const char *prefix, double rate,
                            int steps) {
  plan_graph *g = plan_value_graph(loss);
  plan_adam_options adam = plan_adam_options_default();
  adam.common.name = name;
  adam.common.prefix = prefix;
  adam.beta1 = 0.5;
  plan_value step = plan_optimizer_step(g, name);
  plan_entry *entry = plan_entry_new(g);
  plan_adam(entry, loss, plan_cosine_schedule(plan_scalar(g, rate), step, steps, 0), &adam);
  return compile(entry, PLAN_AUTO);
}

// Prints how near the generator's points are to the circle, and how evenly they cover it.
static bool looks_like_the_circle(const plan_t *sample, plan_state *state) {
  float points[SAMPLES][2];
  plan_fetch fetch = plan_fetch_of("points", PLAN_F32, PLAN_SHAPE(SAMPLES, 2), points);
  check(plan_run(sample, state, NULL, 0, &fetch, 1, &err) == PLAN_OK);
  double distance = 0;
  int quadrants[4] = {0}, fewest = SAMPLES;
  for (int i = 0; i < SAMPLES; i++) {
    distance += fabs(hypotf(points[i][0], points[i][1]) - RADIUS) / SAMPLES;
    quadrants[2 * (points[i][0] < 0) + (points[i][1] < 0)]++;
  }
  for (int i = 0; i < 4; i++)
    if (quadrants[i] < fewest) fewest = quadrants[i];
  printf("mean distance from the circle %.3f, points in each quadrant %d %d %d %d\n", distance,
         quadrants[0], quadrants[1], quadrants[2], quadrants[3]);
  return distance < 0.2 * RADIUS && fewest > SAMPLES / 10;
}

int main(int argc, char **argv) {
  int steps = is_quick(argc, argv) ? 1000 : 10000;
  plan_graph *g = plan_graph_new();
  plan_value fakes = fake_points(g, BATCH), missed_reals = verdict_loss(real_points(g), 1);
  plan_value critic_loss = plan_add(missed_reals, verdict_loss(fakes, 0));
  plan_t *critic = compile_step(critic_loss, "critic_adam", "critic.", 3e-3, steps);
  plan_t *generator =
      compile_step(verdict_loss(fakes, 1), "generator_adam", "generator.", 3e-3, steps);
  plan_entry *sampling = plan_entry_new(g);
  plan_output(sampling, "points", fake_points(g, SAMPLES));
  plan_t *sample = compile(sampling, PLAN_AUTO);
  plan_state *state = plan_state_new(g, /*seed*/ 1, &err);
  check(state);
  plan_graph_free(g);

  bool learned = looks_like_the_circle(sample, state);
  for (int step = 1; step <= steps; step++) {
    check(plan_run(critic, state, NULL, 0, NULL, 0, &err) == PLAN_OK);
    check(plan_run(generator, state, NULL, 0, NULL, 0, &err) == PLAN_OK);
    if (step % (steps / 5) == 0) learned = looks_like_the_circle(sample, state);
  }

  plan_state_free(state);
  plan_free(critic);
  plan_free(generator);
  plan_free(sample);
  return !learned;
}
