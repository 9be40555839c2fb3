// A small transformer learns a text one character at a time, then continues a prompt. Training sees
// whole windows; sampling sees one character a run, and keeps the rest in a KV cache.
#include "example.h"

static const char text[] =
    "a plan is made from a graph, and a graph is made from calls. the calls check their shapes as "
    "they go, so that a mistake is found before any number is. the gradient is more of the same "
    "graph. then the compiler fuses what it can, and the loop that is left runs on every core. ";

enum { LENGTH = sizeof text - 1, SYMBOLS = 128, CONTEXT = 32, BATCH = 8 };
enum { WIDTH = 32, HEADS = 4, HIDDEN = 64, BLOCKS = 2 };

// tokens[batch, time] to logits[batch, time, SYMBOLS]. With a `position`, the tokens come after
// that many earlier ones, whose keys and values are in the cache.
static plan_value model(plan_value tokens, plan_value position) {
  plan_graph *g = plan_value_graph(tokens);
  plan_transformer_options block = plan_transformer_options_default();
  block.norm_first = true;
  block.activation = plan_gelu;
  block.attention.causal = true;
  plan_value places = plan_iota(g, PLAN_I64, plan_dim(tokens, 1));
  if (plan_value_graph(position)) { // not PLAN_NONE
    places = plan_add(places, position);
    block.attention.cache_position = position;
    block.attention.cache_capacity = CONTEXT;
  }
  plan_value x = plan_embedding(tokens, "symbols", SYMBOLS, WIDTH, NULL);
  x = plan_add(x, plan_embedding(places, "places", CONTEXT, WIDTH, NULL));
  for (int i = 0; i < BLOCKS; i++) {
    char name[32];
    snprintf(name, sizeof name, "blocks.%d", i);
    x = plan_transformer_encoder(x, name, HEADS, HIDDEN, &block);
  }
  return plan_linear(plan_layer_norm(x, "norm", NULL), "head", SYMBOLS, NULL);
}

// The step draws its own windows of the text, so it has no inputs.
static plan_entry *record_training(plan_graph *g, int steps) {
  plan_value corpus = plan_constant(g, PLAN_U8, PLAN_SHAPE(LENGTH), text);
  plan_value starts =
      plan_random_integers(plan_random_key(g, "windows"), PLAN_SHAPE(BATCH, 1), LENGTH - CONTEXT);
  plan_value places = plan_add(starts, plan_iota(g, PLAN_I64, CONTEXT + 1));
  plan_value windows = plan_index_select(corpus, 0, places); // [BATCH, CONTEXT + 1]
  plan_value logits = model(plan_slice(windows, 1, 0, CONTEXT, 1), PLAN_NONE);
  plan_value next = plan_slice(windows, 1, 1, CONTEXT + 1, 1);
  plan_value loss = plan_cross_entropy(plan_flatten(logits, 0, 1), plan_flatten(next, 0, 1), NULL);

  plan_value step = plan_optimizer_step(g, NULL);
  plan_adam_options adamw = plan_adamw_options_default();
  adamw.common.clip_norm = 1;
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "loss", loss);
  plan_adamw(entry, loss, plan_one_cycle_schedule(plan_scalar(g, 2e-2), step, steps, 0.2), &adamw);
  return entry;
}

static plan_entry *record_sampling(plan_graph *g, double temperature) {
  plan_value token = plan_input(g, "token", PLAN_I64, PLAN_SHAPE(1, 1));
  plan_value logits = model(token, plan_input(g, "position", PLAN_I64, PLAN_SCALAR));
  logits = plan_div(logits, plan_scalar(g, temperature));
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "next", plan_random_categorical(plan_random_key(g, "sampling"), logits));
  return entry;
}

// Fills `line`, which holds a prompt, up to CONTEXT characters.
static void continue_line(const plan_t *plan, plan_state *state, char line[CONTEXT + 1]) {
  for (int64_t position = 0; position + 1 < CONTEXT; position++) {
    int64_t token = (unsigned char)line[position], next;
    plan_feed feeds[] = {plan_feed_of("token", PLAN_I64, PLAN_SHAPE(1, 1), &token),
                         plan_feed_of("position", PLAN_I64, PLAN_SCALAR, &position)};
    plan_fetch fetch = plan_fetch_of("next", PLAN_I64, PLAN_SHAPE(1, 1), &next);
    check(plan_run(plan, state, feeds, 2, &fetch, 1, &err) == PLAN_OK);
    if (!line[position + 1]) line[position + 1] = (char)next;
  }
}

int main(int argc, char **argv) {
  int steps = is_quick(argc, argv) ? 600 : 2000;
  plan_graph *g = plan_graph_new();
  plan_t *train = compile(record_training(g, steps), PLAN_AUTO);
  plan_t *sample = compile(record_sampling(g, 0.2), PLAN_AUTO);
  plan_state *state = plan_state_new(g, /*seed*/ 1, &err);
  check(state);
  plan_graph_free(g);

  float loss = 0;
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
  for (int step = 1; step <= steps; step++) {
    check(plan_run(train, state, NULL, 0, &fetch, 1, &err) == PLAN_OK);
    if (step % (steps / 10) == 0) printf("step %4d: loss %.3f\n", step, loss);
  }

  char lines[][CONTEXT + 1] = {"the calls ch", "the gradient", "the compiler", "a mistake is"};
  int count = sizeof lines / sizeof *lines, recalled = 0;
  for (int i = 0; i < count; i++) {
    printf("%s -> ", lines[i]);
    continue_line(sample, state, lines[i]);
    puts(lines[i]);
    recalled += strstr(text, lines[i]) != NULL;
  }
  printf("%d of %d lines are in the text\n", recalled, count);

  plan_state_free(state);
  plan_free(train);
  plan_free(sample);
  return 2 * recalled < count;
}
