// A scatter of whole rows, as in the gradient of an embedding. Each task owns a range of the
// result's rows, or a part of those, so sources land on a row in their order, however many tasks
// there are:
//
//   copy the operand's rows in the range
//   for each stretch of the index:
//     list the sources whose rows are in the range, without a branch
//     put each in its place
#include "codegen/cpu/generator.h"

// A shorter row takes less time to place than to find.
#define LEAST_ROW_BYTES 32
// With fewer rows for each core, they would not share the work evenly.
#define LEAST_ROWS_A_CORE 8
// Indices that are listed at a time.
#define STRETCH 512
// Whole rows stream best, but parts of rows are even shares whatever the indices are. So cores
// beyond this many ranges take parts, of at least this size.
#define WHOLE_RANGES 4
#define LEAST_PART_BYTES 512

static bool suits(const generator *g) {
  const ir_node *node = g->step->anchor;
  if (!op_is_partial_update(node->op) || node->op == OP_UPDATE_AT ||
      node->inputs[1]->op != OP_EXPAND || g->step->undoable)
    return false;
  int axis = (int)node->attrs->axis;
  const ir_node *index = node->inputs[1]->inputs[0];
  return axis < ir_rank(node) - 1 && ir_count(index) == ir_dim(index, axis) &&
         sched_value_of(g->block, node)->minor < 0 &&
         shape_count_over(ir_shape(node), axes_all(axis)) == 1 &&
         ir_bytes(node) / ir_dim(node, axis) >= LEAST_ROW_BYTES &&
         ir_dim(node, axis) >= LEAST_ROWS_A_CORE * (int64_t)g->kernels->target->cores;
}

// Every task reads the whole index, so a core has only one.
static tiling share_out(const generator *g, bool copies) {
  const ir_node *node = g->step->anchor;
  int axis = (int)node->attrs->axis, last = ir_rank(node) - 1;
  double elements = (double)ir_count(node->inputs[2]) + (copies ? (double)ir_count(node) : 0);
  int64_t tasks = min_i64(launch_tasks_for(g, rows_cost(g) * elements), g->kernels->target->cores);
  int64_t size = (int64_t)plan_dtype_size(ir_dtype(node));
  int64_t parts =
      max_i64(min_i64(ir_dim(node, last) * size / LEAST_PART_BYTES, tasks / WHOLE_RANGES), 1);
  while (tasks % parts) parts--;
  tiling t = {.varying = axes_one(axis)};
  for (int i = 0; i <= last; i++) tiling_add(&t, i, ir_dim(node, i), ir_dim(node, i));
  t.block[last] = tiling_even_block(ir_dim(node, last), parts, MEM_ALIGNMENT / size);
  t.block[axis] = ceil_div(ir_dim(node, axis), tasks / parts);
  return t;
}

typedef struct finding {
  generator *generator;
  const kir_memory *rows;
  kir_index first; // of the stretch
} finding;

static void describe_finding(recipe *b, const kir_index *at, void *context) {
  const finding *job = context;
  evaluation e = launch_evaluation(job->generator, b);
  const ir_node *node = e.step->anchor;
  kir_index from[PLAN_MAX_RANK] = {{0}};
  from[node->attrs->axis] = kir_add_scaled(b->k, job->first, at[0], 1);
  kir_index row = evaluate_clamped(b->k, evaluate(&e, node->inputs[1], from, NULL),
                                   ir_dim(node, node->attrs->axis) - 1);
  recipe_store(b, 0, job->rows, at[0], kir_index_value(b->k, row, PLAN_I64));
}

// Lists the positions among the first `count` of `rows` that hold one of `own`. Returns how many.
static kir_index list_own(kir_function *k, const kir_memory *rows, kir_index count, const span *own,
                          const kir_memory *list) {
  kir_value *found = kir_var(k, kir_int(k, PLAN_I64, 0));
  kir_index i = kir_loop(k, count);
  kir_value *so_far = kir_get(k, found);
  kir_store(k, list, evaluate_clamped(k, so_far, STRETCH - 1), kir_index_value(k, i, PLAN_I64));
  kir_value *offset =
      kir_binary(k, OP_SUB, kir_load(k, rows, i, NULL), kir_index_value(k, own->origin, PLAN_I64));
  kir_value *is_own =
      kir_binary(k, OP_LT, kir_bitcast(k, offset, PLAN_U64),
                 kir_bitcast(k, kir_index_value(k, own->count, PLAN_I64), PLAN_U64));
  kir_set(k, found, kir_binary(k, OP_ADD, so_far, kir_convert(k, is_own, PLAN_I64)));
  kir_end(k);
  return evaluate_clamped(k, kir_get(k, found), STRETCH);
}

bool generate_row_scatter(generator *g) {
  if (!suits(g)) return false;
  const ir_node *node = g->step->anchor, *x = node->inputs[0], *source = node->inputs[2];
  int axis = (int)node->attrs->axis;
  bool copies = sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer;
  tiling shares = share_out(g, copies), stretches = {.varying = axes_one(0)};
  if (tiling_blocks(&shares) == 1) return false;

  kir_index task;
  kir_function *k = launch_begin(g, tiling_blocks(&shares), true, &task);
  nest_spec spec = {ir_rank(node), .describe = describe_placing, .context = &(placing){g, x}};
  tiling_locate(k, &shares, task, spec.box, NULL);
  if (copies) nest_emit(k, &spec);

  span stretch;
  tiling_add(&stretches, 0, ir_dim(source, axis), STRETCH);
  int64_t turns = tiling_blocks(&stretches), end = ir_dim(source, axis) - 1;
  tiling_locate(k, &stretches, kir_loop(k, kir_size(k, turns, 1, turns)), &stretch, NULL);
  finding job = {g, kir_scratch(k, PLAN_I64, STRETCH), stretch.origin};
  stretch.origin = kir_fixed(0);
  nest_emit(k, &(nest_spec){1, {stretch}, .describe = describe_finding, .context = &job});

  const kir_memory *list = kir_scratch(k, PLAN_I64, STRETCH);
  kir_index turn = kir_loop(k, list_own(k, job.rows, stretch.count, &spec.box[axis], list));
  kir_index at = kir_add_scaled(k, job.first, kir_load_index(k, list, turn, 0, STRETCH - 1), 1);
  spec.box[axis] = span_of(1);
  spec.box[axis].origin = kir_min(k, at, kir_size(k, end, end, end));
  spec.serial = axes_one(axis);
  spec.context = &(placing){g, source, .indexed = true};
  nest_emit(k, &spec);
  kir_end(k);
  kir_end(k);
  launch_end(g, k, false);
  return true;
}
