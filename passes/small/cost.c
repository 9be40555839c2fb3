// What fused nodes cost to compile and to run, beside the steps that they replace. The figures need
// only tell a clear gain from a clear loss.
#include "passes/small/survey.h"

#include <math.h>

// What it takes to start a kernel and pass its values through memory: on a CPU, and on a GPU.
#define STEP_TIME 80
#define LAUNCH_TIME 4000
// Any other node has about this share of a step.
#define STEPS_A_NODE 0.15
// Work of this length is spread over the cores.
#define PARALLEL_TIME 16384
// Nothing is known of a while loop.
#define GUESSED_TURNS 32
// A test, a branch and a report.
#define CHECK_CODE 6

static double turns_of(const ir_node *node) {
  return node->op == OP_SCAN    ? (double)node->attrs->count
         : node->op == OP_WHILE ? GUESSED_TURNS
                                : 1;
}

// How many times a node does its arithmetic.
static double operations_of(const ir_node *node) {
  if (node->op == OP_MATMUL) return (double)ir_count(node) * (double)ir_dim(node->inputs[0], -1);
  if (ir_class_of(node) == CLASS_REDUCE) return (double)ir_count(node->inputs[0]);
  if (op_is_partial_update(node->op)) return (double)ir_count(node->inputs[2]);
  bool computes = ir_class_of(node) == CLASS_ELEMENTWISE || ir_class_of(node) == CLASS_SERIAL ||
                  node->op == OP_GATHER || node->op == OP_SLICE_AT;
  return computes ? (double)ir_count(node) : 0;
}

static bool is_costly(const ir_node *node) { return ir_ops[node->op].cost >= SMALL_COSTLY; }

static const ir_node *behind_views(const ir_node *x) {
  while (small_is_strided(x)) x = x->inputs[0];
  return x;
}

double cost_unrolled(const ir_node *node) {
  double operations = operations_of(node);
  if (node->op == OP_CHECK) return CHECK_CODE * operations;
  if (node->op == OP_SELECT && node->inputs[0]->op == OP_CONSTANT) return 0;
  if (node->op == OP_MUL) return operations / 2; // most become a part of an FMA
  for (int i = 0; node->op == OP_ADD && i < 2; i++) {
    const ir_node *term = behind_views(node->inputs[i]);
    if (term->op == OP_PAD)
      operations *= (double)ir_count(term->inputs[0]) / (double)ir_count(term);
  }
  return operations * (is_costly(node) ? ir_ops[node->op].cost : 1);
}

// ---- A fused node ----

typedef struct estimate {
  double code, time, flops;
} estimate;

static double vectors_an_element(const small_kernel *kernel, const small_value *v) {
  if (v->packed < 0) return 1;
  int64_t length = v->type->shape.dims[v->packed];
  return (double)ceil_div(length, kernel->width) / (double)length;
}

static double code_of(const small_kernel *kernel, const small_value *v) {
  const ir_node *node = v->node;
  double count = (double)ir_count(node), share = vectors_an_element(kernel, v);
  if (node->op == OP_ARG || node->op == OP_OUTPUT)
    return v->in_memory ? 0 : count * share * (v->varies ? 2 : 1);
  if (node->op == OP_PERMUTE && v->packed >= 0) return count / 2;
  if (is_costly(node) && kernel->width > 1 && count > 1)
    return 2 * count + ceil(count / kernel->width) * ir_ops[node->op].cost;
  bool selects =
      (op_is_partial_update(node->op) || node->op == OP_GATHER || node->op == OP_SLICE_AT) &&
      !small_input(v, 0)->in_memory && !small_input(v, 1)->literal;
  if (selects) return cost_unrolled(node) * (double)ir_dim(node->inputs[0], node->attrs->axis);
  if (ir_class_of(node) == CLASS_REDUCE) share = vectors_an_element(kernel, small_input(v, 0));
  bool shuffles = share < 1 && ir_class_of(node) != CLASS_ELEMENTWISE;
  return cost_unrolled(node) * share * (shuffles ? 2 : 1);
}

static estimate estimate_body(const small_kernel *kernel, const small_body *body) {
  estimate sum = {0};
  VEC_EACH (each, body->graph->nodes) {
    const ir_node *node = *each;
    const small_value *v = small_value_of(body, node);
    for (int i = 0; i < 2 && v->bodies[i]; i++) {
      estimate inner = estimate_body(kernel, v->bodies[i]);
      sum.code += inner.code;
      sum.time += inner.time * turns_of(node);
      sum.flops += inner.flops * (node->op == OP_SCAN ? turns_of(node) : 1);
    }
    if (node->result_count) continue;
    double code = code_of(kernel, v);
    sum.code += code;
    sum.time +=
        v->invariant ? 0 : code * (is_costly(node) ? 1 : fmax(1, ir_ops[node->op].cost / 2.0));
    if (ir_class_of(node) != CLASS_VIEW && op_does_arithmetic(node->op))
      sum.flops += operations_of(node) * (node->op == OP_FMA || node->op == OP_MATMUL ? 2 : 1);
  }
  return sum;
}

void cost_estimate(small_kernel *kernel) {
  estimate whole = estimate_body(kernel, kernel->body);
  kernel->code = whole.code;
  kernel->time = whole.time;
  kernel->flops = (int64_t)fmin(whole.flops * (double)shape_count(&kernel->batch), 0x1p62);
}

static double step_time(const ir_target *target) {
  return target->has_thread_blocks ? LAUNCH_TIME : STEP_TIME;
}

// `parts` that are independent, of `each` instructions.
static double spread(const ir_target *target, double parts, double each) {
  if (target->has_thread_blocks) return each * ceil(parts / (128.0 * target->cores));
  return each * (parts * each < PARALLEL_TIME ? parts : ceil(parts / fmax(target->cores, 1)));
}

double cost_of_kernel(const small_kernel *kernel, const pass_options *options) {
  const plan_shape *batch = &kernel->batch;
  int64_t last = batch->rank ? batch->dims[batch->rank - 1] : 1;
  int64_t passes = shape_count(batch) / last * ceil_div(last, kernel->lanes);
  return step_time(options->target) + spread(options->target, (double)passes, kernel->time);
}

// ---- Ordinary steps ----

// A slice of what has just been computed waits for all of that.
bool cost_starts_step(const ir_node *node) {
  return node->op == OP_CONCAT || node->op == OP_PAD || node->op == OP_CHECK ||
         (node->op == OP_SLICE && ir_class_of(node->inputs[0]) == CLASS_ELEMENTWISE) ||
         (op_class_info(node->op).computed && !op_class_info(node->op).inlinable);
}

static double lanes_of(const ir_target *target, plan_dtype dtype) {
  return target->has_thread_blocks ? 1 : target->vector_bytes * 8.0 / dtype_bits(dtype);
}

double cost_of_steps(const ir_node *node, const pass_options *options) {
  const ir_target *target = options->target;
  double time = 0;
  for (int i = 0; i < 2 && node->attrs->body[i]; i++) {
    time += step_time(target) * turns_of(node);
    VEC_EACH (inner, node->attrs->body[i]->nodes)
      time += cost_of_steps(*inner, options) * turns_of(node);
  }
  bool starts = cost_starts_step(node);
  if (!op_class_info(node->op).computed || (small_is_strided(node) && !starts)) return time;
  double elements = op_is_partial_update(node->op) ? 0 : (double)ir_count(node);
  double lanes = lanes_of(target, ir_dtype(node));
  if (starts) // short rows leave lanes empty
    lanes = fmin(lanes, (double)max_i64(ir_dim(node, -1), ir_dim(node->inputs[0], -1)));
  return step_time(target) * (starts ? 1 : STEPS_A_NODE) +
         spread(target, ceil(fmax(operations_of(node), elements) / lanes),
                1 + ir_ops[node->op].cost);
}

double cost_of_copies(const ir_node *control, const pass_options *options) {
  int64_t changed = control->op == OP_SCAN ? control->attrs->carried : control->result_count;
  double time = 0;
  for (const ir_type *type = control->type; type < control->type + changed; type++) {
    double count = (double)shape_count(&type->shape);
    if (count > SMALL_MOST_HELD)
      time += spread(options->target, count / lanes_of(options->target, type->dtype), 2);
  }
  return time;
}
