// Exports a step that fits a line, as step.o and step.h.
#include <gradplan.h>
#include <stdio.h>

int main(void) {
  plan_graph *g = plan_graph_new();
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(4, 1));
  plan_value y = plan_input(g, "y", PLAN_F32, PLAN_SHAPE(4, 1));
  plan_value loss = plan_mse_loss(plan_linear(x, "line", 1, NULL), y, NULL);
  plan_entry *step = plan_entry_new(g);
  plan_sgd(step, loss, plan_scalar(g, 0.1), NULL);

  plan_error err;
  plan_status status = plan_export(step, "step.o", NULL, NULL, &err);
  if (status != PLAN_OK) puts(err.message);
  plan_graph_free(g);
  return status != PLAN_OK;
}
