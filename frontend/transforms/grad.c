// The public derivatives.
#include "frontend/transforms/transform.h"
#include "passes/transforms/vjp.h"

#include <gradplan/grad.h>

// The lists of one call. `seeds` are the cotangents of `ys`, or the tangents of `wrt`.
typedef struct derivative {
  const plan_value *ys, *wrt, *seeds;
  size_t y_count, count;
} derivative;

static ir_nodes floats(transform *t, const char *what, const plan_value *values, size_t count) {
  ir_nodes nodes = transform_nodes(t, what, values, count);
  for (int i = 0; i < nodes.count; i++)
    if (!dtype_is_float(ir_dtype(nodes.items[i])))
      transform_fail(t, PLAN_BAD_DTYPE, "%s[%d] is %s, expected a float dtype", what, i,
                     ir_type_text(nodes.items[i]->type).text);
  return nodes;
}

static ir_nodes seeds_for(transform *t, const char *what, const plan_value *seeds, ir_nodes like) {
  ir_nodes nodes = transform_nodes(t, what, seeds, (size_t)like.count);
  for (int i = 0; i < nodes.count; i++)
    nodes.items[i] = transform_match(t, what, i, nodes.items[i], like.items[i]);
  return nodes;
}

static ir_nodes pull_back(transform *t, ir_nodes ys, ir_nodes dys, ir_nodes wrt) {
  return nodes_or_zeros(&t->scratch, vjp_record(&t->scratch, t->graph, ys, dys, wrt), wrt);
}

static void record_grad(transform *t, void *context) {
  const derivative *d = context;
  ir_nodes y = transform_nodes(t, "y", d->ys, 1);
  bool is_float = dtype_is_float(ir_dtype(y.items[0]));
  if (!is_float || ir_count(y.items[0]) != 1)
    transform_fail(t, is_float ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                   "y is %s, expected a float with one element (use plan_sum or plan_vjp)",
                   ir_type_text(y.items[0]->type).text);
  ir_nodes wrt = floats(t, "wrt", d->wrt, d->count);
  t->results = pull_back(t, y, nodes_one(&t->scratch, ir_like(y.items[0], 1)), wrt);
}

static void record_vjp(transform *t, void *context) {
  const derivative *d = context;
  ir_nodes ys = floats(t, "ys", d->ys, d->y_count), dys = seeds_for(t, "cotangents", d->seeds, ys);
  t->results = pull_back(t, ys, dys, floats(t, "wrt", d->wrt, d->count));
}

static plan_status differentiate(const char *name, void (*record)(transform *t, void *context),
                                 derivative d, plan_value *out_results, size_t count) {
  transform t = {name, transform_graph_of(d.ys, d.y_count)};
  if (t.graph == ir_absent_graph()) t.graph = transform_graph_of(d.wrt, d.count);
  transform_guard(&t, record, &d);
  return transform_finish(&t, out_results, count);
}

plan_status plan_grad(plan_value y, const plan_value *wrt, size_t count, plan_value *out_grads) {
  return differentiate("grad", record_grad, (derivative){&y, wrt, NULL, 1, count}, out_grads,
                       count);
}

plan_status plan_vjp(const plan_value *ys, const plan_value *cotangents, size_t y_count,
                     const plan_value *wrt, size_t count, plan_value *out_grads) {
  return differentiate("vjp", record_vjp, (derivative){ys, wrt, cotangents, y_count, count},
                       out_grads, count);
}

plan_value plan_stop_gradient(plan_value x) {
  return value_of(ir_unary(OP_STOP_GRADIENT, node_of(x)));
}
