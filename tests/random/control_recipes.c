// Recipes for control flow and the transforms. Their bodies are short smooth functions that keep
// their argument's shape, and that reach for values from outside.
#include "tests/random/generator.h"

#include "ir/type.h"

static plan_value smooth_function(generator *gen, plan_value x) {
  plan_shape shape = plan_value_shape(x);
  int64_t width = shape.rank ? shape.dims[shape.rank - 1] : 0;
  if (width > 0 && width < 70 && one_in(2))
    x = plan_mul(plan_matmul(x, fresh(gen, PLAN_SHAPE(width, width))),
                 number(0.5 / sqrt((double)width)));
  if (width > 0 && one_in(4)) x = plan_softmax(x, any_axis(x));
  if (width > 0 && one_in(4)) x = plan_flip(x, PLAN_AXES(-1));
  x = plan_add(x, partner(gen, shape));
  return one_in(2) ? plan_sin(x) : plan_tanh(x);
}

static void record_smooth(void *gen, const plan_value *args, plan_value *out_results) {
  out_results[0] = smooth_function(gen, args[0]);
}

static plan_function smooth_body(generator *gen) {
  return plan_function_of(record_smooth, gen, 1, 1);
}

// ---- Control flow ----

// (carried, slice) to (carried, slice to stack).
static void record_turn(void *gen, const plan_value *args, plan_value *out_results) {
  plan_value mixed = plan_mul(plan_add(args[0], args[1]), number(0.5));
  out_results[0] = one_in(6) ? args[1] : smooth_function(gen, mixed);
  out_results[1] = one_in(3) ? args[0] : plan_mul(out_results[0], args[1]);
}

static plan_value scan(generator *gen, plan_value x) {
  x = with_axes(x);
  if (plan_dim(x, 0) > 40) x = plan_slice(x, 0, 0, 40, 1);
  plan_shape slice = plan_value_shape(x);
  shape_remove(&slice, 0);
  plan_value args[] = {plan_expand(partner(gen, slice), slice), x}, results[2];
  plan_scan_options options = {.reverse = one_in(2)};
  options.remat = one_in(3);
  plan_scan(test_graph(), plan_function_of(record_turn, gen, 2, 2), args, 1, plan_dim(x, 0),
            &options, results);
  return one_in(3) ? results[0] : plan_add(results[0], results[1]);
}

static plan_value cond(generator *gen, plan_value x) {
  plan_value y;
  plan_cond(test_random(PLAN_BOOL, PLAN_SCALAR, 0, 2), smooth_body(gen), smooth_body(gen), &x, &y);
  return y;
}

// Both take (turns left, x).
static void record_has_turns(void *gen, const plan_value *args, plan_value *out_results) {
  (void)gen;
  out_results[0] = plan_gt(args[0], number(0));
}

static void record_countdown(void *gen, const plan_value *args, plan_value *out_results) {
  out_results[0] = plan_sub(args[0], number(1));
  out_results[1] = smooth_function(gen, args[1]);
}

static plan_value while_loop(generator *gen, plan_value x) {
  plan_value args[] = {test_random(PLAN_I32, PLAN_SCALAR, 0, 4), x}, results[2];
  plan_while(plan_function_of(record_has_turns, gen, 2, 1),
             plan_function_of(record_countdown, gen, 2, 2), args, results);
  return plan_add(x, plan_stop_gradient(results[1])); // a while loop has no reverse derivative
}

// ---- Transforms ----

static plan_value slope_of(generator *gen, plan_value x) {
  plan_value slope;
  x = plan_sin(x); // a value of its own, which no partner depends on
  plan_grad(plan_sum(plan_sin(smooth_function(gen, x))), &x, 1, &slope);
  return slope;
}

static void record_slope(void *gen, const plan_value *args, plan_value *out_results) {
  out_results[0] = slope_of(gen, args[0]);
}

static plan_value vmap(generator *gen, plan_value x) {
  plan_value y;
  x = with_axes(x);
  plan_vmap(one_in(2) ? smooth_body(gen) : plan_function_of(record_slope, gen, 1, 1), &x, &y);
  return y;
}

static plan_value tangent(generator *gen, plan_value x) {
  x = plan_sin(x);
  plan_value y = one_in(3) ? scan(gen, x) : smooth_function(gen, x), result;
  plan_value direction = fresh(gen, plan_value_shape(x));
  plan_jvp(&y, 1, &x, &direction, 1, &result);
  return result;
}

static plan_value remat(generator *gen, plan_value x) {
  plan_value y;
  plan_remat(smooth_body(gen), &x, &y);
  return y;
}

const recipe control_recipes[] = {{"scan", scan, SMOOTH, 2},
                                  {"cond", cond, SMOOTH, 1},
                                  {"while", while_loop, SMOOTH, 1},
                                  {"gradient", slope_of, SMOOTH, 1},
                                  {"vmap", vmap, SMOOTH, 1},
                                  {"tangent", tangent, SMOOTH, 1},
                                  {"remat", remat, SMOOTH, 1},
                                  {"small loops", small_loops, SMOOTH, 1},
                                  {0}};
