// Muon (Jordan et al., 2024): momentum, made nearly orthogonal by Newton-Schulz iterations.
#include "frontend/nn/optimizer.h"

#include <math.h>

#define MAX_ITERATIONS 99

plan_muon_options plan_muon_options_default(void) {
  return (plan_muon_options){plan_optimizer_options_default(),
                             .momentum = 0.95,
                             .weight_decay = 0.1,
                             .epsilon = 1e-7,
                             .a = 3.4445,
                             .b = -4.775,
                             .c = 2.0315,
                             .iterations = 5,
                             .nesterov = true};
}

// PyTorch iterates in bf16, and its results depend on that.
static ir_node *rounded(ir_node *x) { return ir_widen(ir_cast(x, PLAN_BF16)); }

// x has no more rows than columns, so that its Gram matrix is the smaller one.
static ir_node *orthogonalize(ir_node *x, const plan_muon_options *s) {
  x = rounded(x);
  x = rounded(ir_div(x, ir_with(OP_MAX, rounded(ir_over(OP_NORM, x, axes_all(2))), s->epsilon)));
  for (int64_t i = 0; i < s->iterations; i++) {
    ir_node *gram = rounded(ir_matmul(x, ir_transpose(x)));
    ir_node *square = ir_scale(ir_matmul(gram, gram), s->c);
    ir_node *change = ir_matmul(rounded(ir_add(square, ir_scale(gram, s->b))), x);
    x = rounded(ir_add(change, ir_scale(x, s->a)));
  }
  return x;
}

static double rate_factor(plan_muon_scaling scaling, double rows, double columns) {
  if (scaling == PLAN_MUON_LIKE_ADAMW) return 0.2 * sqrt(fmax(rows, columns));
  return sqrt(scaling == PLAN_MUON_SPECTRAL ? rows / columns : fmax(1, rows / columns));
}

static ir_node *muon(optimizer *o, const void *options) {
  const plan_muon_options *s = options;
  if (ir_rank(o->param) != 2)
    return ir_fail(o->call.graph, PLAN_BAD_SHAPE, "got the param \"%s\" %s, expected a matrix",
                   o->param->attrs->name, SHAPE_TEXT(o->param));
  update_decay_weight(o, true);
  ir_node *x = update_average(o, "momentum_buffer", o->momentum, o->grad);
  if (s->nesterov && o->momentum)
    x = ir_add(o->grad, optimizer_scale(ir_sub(x, o->grad), o->momentum));
  double rows = (double)ir_dim(x, 0), columns = (double)ir_dim(x, 1);
  x = rows > columns ? ir_transpose(orthogonalize(ir_transpose(x), s)) : orthogonalize(x, s);
  x = ir_cast(x, ir_dtype(o->weight));
  return update_descend(o, ir_scale(o->rate, rate_factor(s->scaling, rows, columns)), x);
}

plan_status plan_muon(plan_entry *entry, plan_value loss, plan_value rate,
                      const plan_muon_options *options) {
  plan_muon_options s = options ? *options : plan_muon_options_default();
  optimizer o = optimizer_begin("muon", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  layer_require_epsilon(&o.call, s.epsilon);
  optimizer_take_momentum(&o, s.momentum);
  optimizer_take_decay(&o, s.weight_decay);
  op_require_range(o.call.graph, "iterations", (double)s.iterations, 0, MAX_ITERATIONS);
  op_require_range(o.call.graph, "scaling", s.scaling, PLAN_MUON_ORIGINAL, PLAN_MUON_SPECTRAL);
  return optimizer_run(&o, muon, &s);
}
