// The suite `tape`: small f64 graphs, where the cost of each node outweighs its arithmetic.
#include "recording.h"

enum { DEPTH = 128, LEAVES = 64 };

static plan_value leaf(recording *r, const char *name, plan_shape shape) {
  return input_in(r, name, PLAN_F64, shape, 0.25, 1.75);
}

static plan_value deep(recording *r) {
  plan_value x = leaf(r, "x", PLAN_SHAPE(8)), w = leaf(r, "w", PLAN_SHAPE(8));
  for (int ops = 0; ops < DEPTH; ops += 4)
    x = plan_mul(plan_tanh(plan_mul(plan_add(x, w), w)), number(r, 0.25));
  return plan_sum(x);
}

static plan_value wide(recording *r) {
  plan_value x = leaf(r, "x", PLAN_SHAPE(16)), sum = PLAN_NONE;
  for (int i = 0; i < LEAVES; i++) {
    plan_value term = plan_mul(x, leaf(r, named("leaf%d", i).text, PLAN_SHAPE(16)));
    sum = i ? plan_add(sum, term) : term;
  }
  return plan_sum(sum);
}

static plan_value vector(recording *r) { return leaf(r, "x", PLAN_SHAPE(r->row->n)); }
static plan_value matrix(recording *r) { return leaf(r, "x", PLAN_SHAPE(r->row->n, 100)); }

static plan_value cube(recording *r) { return plan_pow(vector(r), number(r, 3)); }
static plan_value root(recording *r) { return plan_sqrt(vector(r)); }
static plan_value total(recording *r) { return plan_sum(vector(r)); }

static plan_value mean_axis_0(recording *r) {
  return plan_mean_over(matrix(r), PLAN_AXES(0), false);
}

static plan_value norm_axis_0(recording *r) {
  return plan_norm_over(matrix(r), PLAN_AXES(0), false);
}

static plan_value one_op(recording *r) { return plan_relu(leaf(r, "x", PLAN_SHAPE(8))); }

// With the peers, these mostly measure Python's dispatch.
#define MANY_NODES .minor = true, .time_recording = true

const bench_case tape_cases[] = {
    {"tape/deep-forward", SHARED(deep), MANY_NODES},
    {"tape/deep-backward", SHARED(deep), GRADIENT, .target = 4, MANY_NODES},
    {"tape/wide-forward", SHARED(wide), MANY_NODES},
    {"tape/wide-backward", SHARED(wide), GRADIENT, .target = 30, MANY_NODES},
    {"tape/cube-forward", SHARED(cube), .n = 20000, .time_recording = true},
    {"tape/cube-backward", SHARED(cube), GRADIENT, .n = 20000, .time_recording = true},
    {"tape/sqrt-backward", SHARED(root), GRADIENT, .n = 20000, .time_recording = true},
    {"tape/mean-backward", SHARED(mean_axis_0), GRADIENT, .n = 200, .time_recording = true},
    {"tape/sum-backward", SHARED(total), GRADIENT, .n = 100000, .time_recording = true},
    {"tape/l2norm-backward", SHARED(norm_axis_0), GRADIENT, .n = 2000, .target = 2,
     .time_recording = true},
    {"tape/one-op", one_op, .minor = true},
    {0}};
