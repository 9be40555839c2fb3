// The gradient checker: recorded gradients against central differences.
#include "frontend/transforms/checker.h"
#include "runtime/interp/interp.h"

#include <gradplan/grad.h>
#include <gradplan/state.h>
#include <math.h>
#include <string.h>

// Each checked element costs two runs.
#define DEFAULT_MAX_ELEMENTS 256

// A step balances the error of the formula, step^2, against rounding, epsilon / step.
static const struct {
  double step, tolerance;
} defaults[] = {[PLAN_F32] = {3e-3, 1e-2}, [PLAN_F64] = {1e-6, 1e-6}};

typedef struct grad_check {
  checker checker;
  plan_value y;
  const plan_value *wrt;
  size_t count;
  const plan_t *forward;
  plan_feed *feeds; // the caller's, but for the one that is being moved
} grad_check;

// y summed in f64 with weights from 0.5 to 1.5. Even ones would hide errors: the sum of a softmax
// has no gradient at all.
static ir_node *weighted_sum(ir_node *y) {
  plan_shape line = PLAN_SHAPE(ir_count(y));
  ir_node *angles = ir_scale(ir_iota(y->graph, PLAN_F64, &line, 0), 2.4);
  ir_node *weights = ir_with(OP_ADD, ir_scale(ir_unary(OP_SIN, angles), 0.5), 1);
  ir_node *terms = ir_mul(ir_cast(ir_reshape(y, &line), PLAN_F64), weights);
  return ir_sum_to(terms, &(plan_shape){0});
}

static void check_arguments(grad_check *job) {
  arena *a = &job->checker.arena;
  if (!dtype_is_float(plan_value_dtype(job->y)))
    arena_fail(a, PLAN_BAD_DTYPE, "y is %s, expected a float dtype",
               ir_type_text(node_of(job->y)->type).text);
  if (!job->wrt) arena_fail(a, PLAN_INVALID_ARGUMENT, "`wrt` is NULL");
  for (size_t i = 0; i < job->count; i++) {
    const ir_node *x = node_of(job->wrt[i]);
    if (x->graph != node_of(job->y)->graph || (x->op != OP_INPUT && x->op != OP_VARIABLE))
      arena_fail(a, PLAN_INVALID_ARGUMENT, "wrt[%zu] is not an input or a variable of y's graph",
                 i);
    if (ir_dtype(x) != PLAN_F64 && ir_dtype(x) != PLAN_F32)
      arena_fail(a, PLAN_BAD_DTYPE, "\"%s\" is %s, expected f64 or f32", x->attrs->name,
                 ir_type_text(x->type).text);
  }
}

// The recorded gradients, then the values at which they were taken.
static const plan_fetch *run_gradients(grad_check *job, plan_value loss) {
  checker *c = &job->checker;
  plan_value *grads = ARENA_NEW(&c->arena, plan_value, job->count);
  plan_grad(loss, job->wrt, job->count, grads);
  plan_entry *entry = plan_entry_new(c->graph);
  for (size_t i = 0; i < 2 * job->count; i++)
    plan_output(entry, arena_printf(&c->arena, "%zu", i),
                i < job->count ? grads[i] : job->wrt[i - job->count]);
  const plan_t *plan = checker_lower(c, entry, &c->options.plan);
  const plan_fetch *fetches = checker_fetches(c, plan);
  plan_state *state = checker_keep(c, checker_state(c, plan));
  plan_error err;
  checker_require(c, plan_run(plan, state, c->feeds, c->feed_count, fetches, 2 * job->count, &err),
                  &err);
  return fetches;
}

// The loss with `data` for x. Every run starts from the same state, so its draws are the same.
static double loss_at(grad_check *job, const ir_node *x, const void *data) {
  checker *c = &job->checker;
  const char *name = x->attrs->name;
  for (size_t i = 0; i < c->feed_count; i++) {
    job->feeds[i] = c->feeds[i];
    if (x->op == OP_INPUT && strcmp(job->feeds[i].name, name) == 0) job->feeds[i].data = data;
  }
  double loss = 0;
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F64, PLAN_SCALAR, &loss);
  plan_error err;
  plan_state *state = checker_state(c, job->forward);
  plan_status status = PLAN_OK;
  if (x->op == OP_VARIABLE)
    status = plan_state_write(state, name, ir_dtype(x), *ir_shape(x), data, &err);
  if (status == PLAN_OK)
    status = plan_run(job->forward, state, job->feeds, c->feed_count, &fetch, 1, &err);
  plan_state_free(state);
  checker_require(c, status, &err);
  return loss;
}

static double central_difference(grad_check *job, const ir_node *x, const plan_fetch *point,
                                 int64_t index) {
  double step = job->checker.options.step ? job->checker.options.step : defaults[point->dtype].step;
  double centre = checker_load(point, index), at[2], loss[2];
  for (int side = 0; side < 2; side++) {
    double moved = centre + (side ? step : -step) * fmax(1, fabs(centre));
    interp_store(point->dtype, point->data, index, (ir_scalar){.real = moved});
    at[side] = checker_load(point, index); // as rounded
    loss[side] = loss_at(job, x, point->data);
  }
  interp_store(point->dtype, point->data, index, (ir_scalar){.real = centre});
  return (loss[1] - loss[0]) / (at[1] - at[0]);
}

static void check_tensor(grad_check *job, const ir_node *x, const plan_fetch *grad,
                         const plan_fetch *point) {
  checker *c = &job->checker;
  int64_t count = ir_count(x), most = c->options.max_elements;
  int64_t samples = min_i64(count, most ? most : DEFAULT_MAX_ELEMENTS);
  int64_t *places = ARENA_NEW(&c->arena, int64_t, samples);
  double *slopes = ARENA_NEW(&c->arena, double, samples);
  double *recorded = ARENA_NEW(&c->arena, double, samples);
  for (int64_t i = 0; i < samples; i++) {
    // One from each equal share, at a varying offset, so that they don't all fall in one column.
    int64_t share = count / samples + (i < count % samples);
    places[i] = i * (count / samples) + min_i64(i, count % samples) + i % share;
    slopes[i] = central_difference(job, x, point, places[i]);
    recorded[i] = checker_load(grad, places[i]);
  }
  bool is_sharp = ir_dtype(x) == PLAN_F64 && plan_value_dtype(job->y) == PLAN_F64;
  double tolerance = c->options.tolerance ? c->options.tolerance
                                          : defaults[is_sharp ? PLAN_F64 : PLAN_F32].tolerance;
  int64_t i =
      checker_difference(&(plan_fetch){NULL, PLAN_F64, PLAN_SHAPE(samples), recorded},
                         &(plan_fetch){NULL, PLAN_F64, PLAN_SHAPE(samples), slopes}, tolerance, 1)
          .first;
  if (i < 0 || c->mismatch.found) return;
  plan_mismatch pair = {.index = places[i], .expected = slopes[i], .actual = recorded[i]};
  checker_report(c, arena_printf(&c->arena, "the gradient of \"%s\"", x->attrs->name), ir_shape(x),
                 pair, "as recorded", "by finite differences");
}

static void check_gradients(void *context) {
  grad_check *job = context;
  checker *c = &job->checker;
  check_arguments(job);
  plan_value loss = value_of(weighted_sum(node_of(job->y)));
  const plan_fetch *tensors = run_gradients(job, loss);

  plan_entry *entry = plan_entry_new(c->graph);
  plan_output(entry, "loss", loss);
  for (size_t i = 0; i < job->count; i++) // so that the state has them, used or not
    plan_output(entry, arena_printf(&c->arena, "%zu", i), job->wrt[i]);
  job->forward = checker_lower(c, entry, &c->options.plan);
  job->feeds = ARENA_NEW(&c->arena, plan_feed, c->feed_count);
  for (size_t i = 0; i < job->count && !c->mismatch.found; i++)
    check_tensor(job, node_of(job->wrt[i]), &tensors[i], &tensors[job->count + i]);
}

plan_status plan_check_grad(plan_value y, const plan_value *wrt, size_t count,
                            const plan_state *state, const plan_feed *feeds, size_t feed_count,
                            const plan_check_options *options, plan_mismatch *out_mismatch,
                            plan_error *err) {
  checker c = {.graph = plan_value_graph(y),
               options ? *options : plan_check_options_default(),
               state,
               feeds,
               feed_count};
  grad_check job = {c, y, wrt, count};
  return checker_finish(&job.checker, "check_grad", check_gradients, &job, out_mismatch, err);
}
