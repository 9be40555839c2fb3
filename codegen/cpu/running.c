// Running totals. If a line is contiguous, each vector of it is totalled in its register. If lines
// lie side by side, they are the lanes, and their totals so far wait in memory.
#include "codegen/common/running.h"

#include "codegen/cpu/generator.h"

// With fewer lines side by side than this, each would wait for its own total to be stored.
#define MIN_LINES_AS_LANES 4

typedef struct totalling {
  generator *generator;
  const ir_node *node;
  int axis;
  plan_shape lines; // the node's shape, with 1 along the axis
  int totals;       // the buffer with one for each line
} totalling;

// ---- Lanes across the lines ----

static void describe_step(recipe *b, const kir_index *at, void *context) {
  const totalling *t = context;
  const ir_node *node = t->node;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(t->generator, b);
  int64_t strides[PLAN_MAX_RANK];
  sched_strides(&t->lines, sched_value_of(e.block, node)->minor, strides);
  strides[t->axis] = 0;
  kir_index line = kir_dot(k, at, strides, ir_rank(node));
  const kir_memory *totals = kir_buffer(k, t->totals, running_dtype(node), true);

  kir_value *first = evaluate(&e, node->inputs[0], at, NULL);
  running own =
      running_of(k, node, first, evaluate(&e, node->inputs[node->input_count - 1], at, NULL));
  running total = {kir_load(k, totals, line, NULL)};
  kir_value *goes_on = kir_within(k, at[t->axis], 1, INT64_MAX);
  kir_value *y = kir_select(k, goes_on, running_join(k, node, total, own).value, own.value);
  recipe_store(b, 0, totals, line, y);
  recipe_store(b, 0, evaluate_memory(&e, node), evaluate_offset(&e, node, at),
               kir_convert(k, y, ir_dtype(node)));
}

// ---- Lanes along a line ----

// Lane i gets x's lane `from + i * step`, or `otherwise` if that is negative.
static kir_value *move_lanes(kir_function *k, kir_value *x, int from, int step,
                             kir_value *otherwise) {
  if (!x) return NULL;
  int picks[KIR_MAX_LANES];
  for (int i = 0; i < x->lanes; i++) picks[i] = from + i * step < 0 ? x->lanes : from + i * step;
  return kir_shuffle(k, x, kir_splat(k, otherwise, x->lanes), picks, x->lanes);
}

static running moved(kir_function *k, const ir_node *node, running x, int from, int step) {
  running nothing = running_nothing(k, node);
  kir_value *value = move_lanes(k, x.value, from, step, nothing.value);
  return (running){value, move_lanes(k, x.factor, from, step, nothing.factor)};
}

// Does `lanes` elements from `at`. The `carry` has the total before them in each of its lanes.
static void total_vector(const totalling *t, kir_function *k, kir_index *at, int lanes,
                         kir_value *carry) {
  static const int first_lanes[KIR_MAX_LANES] = {0};
  const ir_node *node = t->node;
  at[t->axis] = kir_add_scaled(k, at[t->axis], kir_lanes(k, lanes), 1);
  running x = running_at(t->generator, k, at);
  x.value = kir_splat(k, x.value, lanes);
  if (x.factor) x.factor = kir_splat(k, x.factor, lanes);
  for (int reach = 1; reach < lanes; reach *= 2)
    x = running_join(k, node, moved(k, node, x, -reach, 1), x);

  running total = {kir_get(k, carry)};
  if (lanes == carry->lanes)
    kir_set(k, carry, running_join(k, node, total, moved(k, node, x, lanes - 1, 0)).value);
  else
    total.value = kir_shuffle(k, total.value, total.value, first_lanes, lanes);
  evaluation e = launch_evaluation(t->generator, &(recipe){k});
  kir_store(k, evaluate_memory(&e, node), evaluate_offset(&e, node, at),
            kir_convert(k, running_join(k, node, total, x).value, ir_dtype(node)));
}

// A few factors of f64 could overflow where the whole product doesn't, so those are not regrouped.
static int lanes_along_line(const totalling *t) {
  const ir_node *node = t->node;
  if (ir_dtype(node) == PLAN_F64 && (node->op == OP_CUMPROD || node->op == OP_RECURRENCE)) return 1;
  int bytes = dtype_bits(running_dtype(node)) == 64 ? 8 : 4;
  return t->generator->kernels->target->vector_bytes / bytes;
}

static void total_lines(const totalling *t, int64_t tasks) {
  int64_t length = ir_dim(t->node, t->axis);
  int lanes = (int)min_i64(lanes_along_line(t), length);
  tiling cut = {.count = 0};
  tiling_add(&cut, 0, shape_count(&t->lines), tiling_even_block(shape_count(&t->lines), tasks, 1));
  kir_index task, at[PLAN_MAX_RANK];
  span own;
  kir_function *k = launch_begin(t->generator, tiling_blocks(&cut), true, &task);
  tiling_locate(k, &cut, task, &own, NULL);

  kir_unflatten(k, kir_add_scaled(k, own.origin, kir_loop(k, own.count), 1), &t->lines, at);
  kir_value *carry = kir_var(k, kir_splat(k, running_nothing(k, t->node).value, lanes));
  at[t->axis] = kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(length / lanes)), lanes);
  total_vector(t, k, at, lanes, carry);
  kir_end(k);
  at[t->axis] = kir_fixed(length - length % lanes);
  if (length % lanes) total_vector(t, k, at, (int)(length % lanes), carry);
  kir_end(k);
  launch_end(t->generator, k, false);
}

void generate_running(generator *g) {
  const ir_node *node = g->step->anchor;
  totalling t = {g, node, (int)node->attrs->axis, *ir_shape(node)};
  int minor = sched_value_of(g->block, node)->minor;
  int64_t tasks = launch_tasks_for(g, 4 * rows_cost(g) * (double)ir_count(node));
  int64_t strides[PLAN_MAX_RANK];
  t.lines.dims[t.axis] = 1;
  sched_strides(ir_shape(node), minor, strides);
  if (strides[t.axis] < MIN_LINES_AS_LANES || ir_dim(node, t.axis) == 1) {
    total_lines(&t, tasks);
    return;
  }
  // A task for each core keeps the runs that it reads long.
  t.totals = launch_workspace(g, running_dtype(node), shape_count(&t.lines), false);
  tasks = min_i64(tasks, g->kernels->target->cores);
  tiling cut = rows_tile(ir_shape(node), minor, ~axes_one(t.axis), tasks);
  rows_launch(g, &cut,
              &(nest_spec){ir_rank(node), .serial = axes_one(t.axis), .describe = describe_step,
                           .context = &t});
}
