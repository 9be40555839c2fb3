// Trains a small convolutional network on Fashion-MNIST for two epochs.
//
//   fashion_mnist [--quick] [FOLDER]
//
// FOLDER holds the four IDX files. With --quick it trains briefly, as a test.
#include "example.h"
#include "fashion_mnist/idx.h"

#include <time.h>
#include <unistd.h>

#define DEBIAN_FOLDER "/usr/share/datasets/fashion-mnist"
enum { BATCH = 64, CLASSES = 10, EPOCHS = 2, QUICK_STEPS = 60 };

// ---- The network ----

// Layers find their weights by name, so the two calls of this function share them.
static plan_value network(plan_value images, bool training) {
  plan_graph *g = plan_value_graph(images);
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
static plan_entry *record_training(plan_graph *g, plan_value images, int steps) {
  plan_value labels = plan_input(g, "labels", PLAN_U8, PLAN_SHAPE(BATCH));
  plan_value loss = plan_cross_entropy(network(images, true), labels, NULL);
  plan_value step = plan_optimizer_step(g, NULL);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "loss", loss);
  plan_adam(entry, loss, plan_cosine_schedule(plan_scalar(g, 3e-3), step, steps, 0), NULL);
  return entry;
}

static plan_entry *record_guessing(plan_graph *g, plan_value images) {
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "guesses", plan_argmax_over(network(images, false), PLAN_AXES(1), false));
  return entry;
}

// ---- Running it ----

// Runs a plan on the examples order[first], order[first + 1] and so on, wrapping at the end.
static void run_batch(const plan_t *plan, plan_state *state, const dataset *data, const int *order,
                      int first, plan_fetch fetch) {
  uint8_t images[BATCH][SIDE * SIDE], labels[BATCH];
  for (int i = 0; i < BATCH; i++) {
    int example = (first + i) % data->count;
    if (order) example = order[example];
    memcpy(images[i], data->images[example], sizeof images[i]);
    labels[i] = data->labels[example];
  }
  plan_feed feeds[] = {plan_feed_of("images", PLAN_U8, PLAN_SHAPE(BATCH, 1, SIDE, SIDE), images),
                       plan_feed_of("labels", PLAN_U8, PLAN_SHAPE(BATCH), labels)};
  check(plan_run(plan, state, feeds, 2, &fetch, 1, &err) == PLAN_OK);
}

static float train_step(const plan_t *plan, plan_state *state, const dataset *data,
                        const int *order, int first) {
  float loss;
  run_batch(plan, state, data, order, first, plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss));
  return loss;
}

// A bar that redraws itself in a terminal, and a few plain lines elsewhere.
static void show_progress(int done, int steps, double loss) {
  enum { WIDTH = 40 };
  bool redraw = isatty(STDOUT_FILENO);
  int updates = redraw ? 200 : 10;
  if (done * updates / steps == (done - 1) * updates / steps) return;
  char bar[WIDTH + 1] = {0};
  for (int i = 0; i < WIDTH; i++) bar[i] = i < done * WIDTH / steps ? '#' : '.';
  printf("[%s] step %d/%d, loss %.3f%c", bar, done, steps, loss,
         redraw && done < steps ? '\r' : '\n');
  fflush(stdout);
}

static void train(const plan_t *plan, plan_state *state, const dataset *data, int steps) {
  int *order = calloc((size_t)data->count, sizeof *order);
  if (!order) exit(1);
  unsigned short seed[3] = {1, 2, 3};
  double recent_loss = 0;
  for (int step = 0, first = data->count; step < steps; step++, first += BATCH) {
    if (first >= data->count) { // a new epoch, in a new order
      for (int i = 0; i < data->count; i++) {
        int other = (int)(nrand48(seed) % (i + 1));
        order[i] = order[other];
        order[other] = i;
      }
      first = 0;
    }
    double loss = train_step(plan, state, data, order, first);
    recent_loss += (loss - recent_loss) / (step < 20 ? step + 1 : 20);
    show_progress(step + 1, steps, recent_loss);
  }
  free(order);
}

static double accuracy(const plan_t *plan, plan_state *state, const dataset *data, int count) {
  int correct = 0;
  for (int first = 0; first < count; first += BATCH) {
    int64_t guesses[BATCH];
    run_batch(plan, state, data, NULL, first,
              plan_fetch_of("guesses", PLAN_I64, PLAN_SHAPE(BATCH), guesses));
    for (int i = 0; i < BATCH && first + i < count; i++)
      correct += guesses[i] == data->labels[first + i];
  }
  return (double)correct / count;
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

// The fastest of `runs` training steps, on weights of their own.
static double time_step(const plan_t *plan, const dataset *data, int runs) {
  plan_state *scratch = plan_state_for_plan(plan, 1, &err);
  check(scratch);
  double best = 0;
  for (int run = 0; run < runs; run++) {
    double start = milliseconds();
    train_step(plan, scratch, data, NULL, run * BATCH);
    double time = milliseconds() - start;
    if (run == 0 || time < best) best = time;
  }
  plan_state_free(scratch);
  return best;
}

int main(int argc, char **argv) {
  bool quick = is_quick(argc, argv);
  const char *folder = argc > 1 + quick ? argv[1 + quick] : DEBIAN_FOLDER;
  if (argc > 2 + quick || folder[0] == '-') {
    fprintf(stderr, "usage: %s [--quick] [FOLDER]\n", argv[0]);
    return 2;
  }
  if (quick && (access(folder, R_OK) != 0 || !plan_backend_available(PLAN_CPU, NULL))) return 77;
  dataset training, test;
  if (!dataset_read(folder, "train", &training) || !dataset_read(folder, "t10k", &test)) exit(1);
  int steps = quick ? QUICK_STEPS : EPOCHS * ((training.count + BATCH - 1) / BATCH);

  // Record once, and compile. The plans and the state outlive the graph.
  plan_graph *g = plan_graph_new();
  plan_value images = plan_input(g, "images", PLAN_U8, PLAN_SHAPE(BATCH, 1, SIDE, SIDE));
  plan_entry *step = record_training(g, images, steps);
  plan_t *fused = compile(step, PLAN_CPU), *interpreted = compile(step, PLAN_INTERP);
  plan_t *guess = compile(record_guessing(g, images), PLAN_CPU);
  plan_state *state = plan_state_new(g, /*seed*/ 1, &err);
  check(state);
  plan_graph_free(g);

  puts(plan_describe(fused));
  train(fused, state, &training, steps);
  double slow = time_step(interpreted, &training, quick ? 1 : 3);
  double fast = time_step(fused, &training, quick ? 1 : 50);
  printf("one step: %.1f ms interpreted, %.2f ms fused (%.0fx)\n", slow, fast, slow / fast);
  double score = accuracy(guess, state, &test, quick && test.count > 640 ? 640 : test.count);
  printf("test accuracy: %.4f\n", score);

  plan_state_free(state);
  plan_free(fused);
  plan_free(interpreted);
  plan_free(guess);
  dataset_free(&training);
  dataset_free(&test);
  return quick && score < 0.6;
}
