// The public derivatives.
#include "frontend/transforms/transform.h"
#include "passes/transforms/jvp.h"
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

static ir_nodes wrt_of(transform *t, const derivative *d) {
  ir_nodes wrt = floats(t, "wrt", d->wrt, d->count);
  for (int i = 0; i < wrt.count; i++) {
    const char *reader = record_frozen_by(wrt.items[i]), *name = wrt.items[i]->attrs->name;
    if (reader)
      transform_fail(t, PLAN_UNSUPPORTED,
                     "wrt[%d] \"%s\" is a setting of %s, which has no derivative by it", i,
                     name ? name : "", reader);
  }
  return wrt;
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
  ir_nodes wrt = wrt_of(t, d);
  t->results = pull_back(t, y, nodes_one(&t->scratch, ir_like(y.items[0], 1)), wrt);
}

static void record_vjp(transform *t, void *context) {
  const derivative *d = context;
  ir_nodes ys = floats(t, "ys", d->ys, d->y_count), dys = seeds_for(t, "cotangents", d->seeds, ys);
  t->results = pull_back(t, ys, dys, wrt_of(t, d));
}

static void record_jvp(transform *t, void *context) {
  const derivative *d = context;
  ir_nodes ys = floats(t, "ys", d->ys, d->y_count), wrt = wrt_of(t, d);
  ir_nodes dys =
      jvp_record(&t->scratch, t->graph, ys, wrt, seeds_for(t, "tangents", d->seeds, wrt));
  t->results = nodes_or_zeros(&t->scratch, dys, ys);
}

// The Hessian is symmetric, so its product is the gradient's own vjp. That way a loop is run back
// from stored values, and nothing is computed twice.
static void record_hvp(transform *t, void *context) {
  const derivative *d = context;
  record_grad(t, context);
  ir_nodes wrt = wrt_of(t, d);
  t->results = pull_back(t, t->results, seeds_for(t, "vectors", d->seeds, wrt), wrt);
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

plan_status plan_jvp(const plan_value *ys, size_t y_count, const plan_value *wrt,
                     const plan_value *tangents, size_t count, plan_value *out_tangents) {
  return differentiate("jvp", record_jvp, (derivative){ys, wrt, tangents, y_count, count},
                       out_tangents, y_count);
}

plan_status plan_hvp(plan_value y, const plan_value *wrt, const plan_value *vectors, size_t count,
                     plan_value *out_products) {
  return differentiate("hvp", record_hvp, (derivative){&y, wrt, vectors, 1, count}, out_products,
                       count);
}

plan_value plan_stop_gradient(plan_value x) {
  return value_of(ir_unary(OP_STOP_GRADIENT, node_of(x)));
}

// ---- Whole matrices: a derivative mapped over the rows of an identity ----

typedef struct jacobian {
  plan_value y, x;
  bool forward;
} jacobian;

static void record_line(void *context, const plan_value *unit, plan_value *out_line) {
  const jacobian *j = context;
  if (j->forward)
    differentiate("jacobian", record_jvp, (derivative){&j->y, &j->x, unit, 1, 1}, out_line, 1);
  else
    differentiate("jacobian", record_vjp, (derivative){&j->y, &j->x, unit, 1, 1}, out_line, 1);
}

// [count, x's shape...]: slice i is 1 at element i.
static ir_node *unit_vectors(const ir_node *x) {
  plan_shape square = PLAN_SHAPE(ir_count(x), ir_count(x)), stack = *ir_shape(x);
  shape_insert(&stack, 0, ir_count(x));
  ir_node *row = ir_iota(x->graph, PLAN_I64, &square, 0);
  ir_node *diagonal = ir_binary(OP_EQ, row, ir_iota(x->graph, PLAN_I64, &square, 1));
  return ir_reshape(ir_cast(diagonal, ir_dtype(x)), &stack);
}

plan_value plan_jacobian(plan_value y, plan_value x) {
  ir_node *of = node_of(y), *by = node_of(x);
  ir_graph *g = ir_common_graph("jacobian", (ir_node *[]){of, by}, 2);
  plan_shape shape = *ir_shape(of), matrix = PLAN_SHAPE(ir_count(by), ir_count(of));
  for (int i = 0; i < ir_rank(by); i++) shape_append(&shape, ir_dim(by, i));
  if (ir_failed(g) || plan_shape_count(shape) < 0)
    return value_of(ir_fail(g, PLAN_BAD_SHAPE,
                            "jacobian: that of shape %s by shape %s has too many axes or elements",
                            shape_text(ir_shape(of)).text, shape_text(ir_shape(by)).text));
  jacobian j = {y, x, ir_count(by) < ir_count(of)};
  plan_value units = value_of(unit_vectors(j.forward ? by : of)), lines;
  plan_vmap(plan_function_of(record_line, &j, 1, 1), &units, &lines);
  ir_node *rows = j.forward ? ir_transpose(ir_reshape(node_of(lines), &matrix)) : node_of(lines);
  return value_of(ir_cast(ir_reshape(rows, &shape), ir_dtype(by)));
}

plan_value plan_hessian(plan_value y, plan_value x) {
  plan_value gradient;
  differentiate("hessian", record_grad, (derivative){&y, &x, NULL, 1, 1}, &gradient, 1);
  return plan_jacobian(gradient, x);
}
