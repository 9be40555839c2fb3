// spinner RUNS: runs a matmul's plan, for gdb and perf to look at. It has freed one plan by then,
// and holds another.
#include <gradplan.h>
#include <stdlib.h>

enum { ROWS = 192, COLUMNS = 256 };

static plan_t *lower(int64_t rows) {
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(rows, COLUMNS));
  plan_output(entry, "y", plan_relu(plan_linear(x, "layer", COLUMNS, NULL)));
  plan_t *plan = plan_lower(entry, &(plan_options){.threads = 1}, NULL);
  plan_graph_free(g);
  return plan;
}

int main(int argc, char **argv) {
  static float x[ROWS][COLUMNS];
  plan_t *held = lower(1), *freed = lower(2), *plan = lower(ROWS);
  plan_free(freed);
  plan_state *state = plan_state_new_for_plan(plan, 1, NULL);
  plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(ROWS, COLUMNS), x);
  bool failed = argc != 2;
  for (long run = failed ? 0 : strtol(argv[1], NULL, 10); run > 0; run--)
    failed |= plan_run(plan, state, &feed, 1, NULL, 0, NULL) != PLAN_OK;
  plan_state_free(state);
  plan_free(plan);
  plan_free(held);
  return failed;
}
