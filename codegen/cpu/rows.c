// Kernels without an anchor: elementwise ops, and reductions with the ops around them.
#include "codegen/cpu/generator.h"

// Blocks along the axes that may become vectors are multiples of this, if those are long enough.
#define VECTOR_GRANULE 32
// A reduction down columns walks at least this many rows side by side, and more while they fit in
// L1. More leave fewer partial results; fewer suit the prefetcher. The cap bounds the launch that
// combines them.
#define MIN_PART_LENGTH 8
#define MAX_PARTS 256
// What a load or a store counts for, beside an instruction.
#define ACCESS_COST 3
// Fewer don't repay compiling a padded kernel's interior apart from its border.
#define MIN_TWO_BODY_ELEMENTS 4096

double rows_cost(const generator *g) {
  double cost = ACCESS_COST * (g->step->reads.count + 1);
  VEC_EACH (node, g->step->covered) cost += ir_ops[(*node)->op].cost;
  return cost * (plan_dtype_size(ir_dtype(g->step->members.items[0])) == 8 ? 2 : 1);
}

// ---- Cutting a domain into tasks ----

static void cut(tiling *t, ir_axes cuttable, int64_t tasks) {
  int innermost = t->count - 1;
  while (innermost > 0 && t->extent[t->order[innermost]] == 1) innermost--;
  for (int i = 0; i < t->count && tiling_blocks(t) < tasks; i++) {
    int axis = t->order[i];
    int64_t extent = t->extent[axis], wanted = ceil_div(tasks, tiling_blocks(t));
    bool may_be_vectors = i == innermost || extent >= wanted * VECTOR_GRANULE;
    if (axes_has(cuttable, axis))
      t->block[axis] = tiling_even_block(extent, wanted, may_be_vectors ? VECTOR_GRANULE : 1);
  }
}

tiling rows_tile(const plan_shape *shape, int minor, ir_axes cuttable, int64_t tasks) {
  tiling t = {.count = 0};
  for (int i = 0; i < shape->rank; i++)
    if (i != minor) tiling_add(&t, i, shape->dims[i], shape->dims[i]);
  if (minor >= 0) tiling_add(&t, minor, shape->dims[minor], shape->dims[minor]);
  cut(&t, cuttable, tasks);
  for (int i = 0; i < t.count && !t.varying; i++) // a batch or a sequence, as a rule
    if (t.extent[t.order[i]] > 1 && axes_has(cuttable, t.order[i]))
      t.varying = axes_one(t.order[i]);
  return t;
}

void rows_launch(generator *g, const tiling *t, nest_spec *spec) {
  kir_index task;
  kir_function *k = launch_begin(g, tiling_blocks(t), true, &task);
  tiling_locate(k, t, task, spec->box, NULL);
  nest_emit(k, spec);
  launch_end(g, k, false);
}

// ---- Reductions that span tasks ----

void rows_finish(generator *g, const int *partials, int64_t parts) {
  plan_shape shape = PLAN_SHAPE(parts, shape_count_over(&g->step->domain, ~g->step->reduced));
  tiling t = rows_tile(&shape, -1, axes_one(1),
                       launch_tasks_for(g, ACCESS_COST * (double)shape_count(&shape)));
  members_job job = {g, {.partials = partials}};
  rows_launch(
      g, &t, &(nest_spec){2, .reduced = axes_one(0), .describe = describe_finish, .context = &job});
}

// How many rows lie side by side in memory: those of the axes inside the outermost reduced one.
static int64_t rows_abreast(const sched_step *step, int minor) {
  ir_axes inside = minor >= 0 ? axes_one(minor) : 0;
  for (int i = step->domain.rank - 1; i >= 0; i--)
    if (step->reduced & axes_all(i)) inside |= axes_one(i);
  return shape_count_over(&step->domain, inside & ~step->reduced);
}

static void generate_split(generator *g, int minor, int64_t tasks) {
  const sched_step *step = g->step;
  int64_t length = shape_count_over(&step->domain, step->reduced),
          rows = shape_count(&step->domain) / length;
  int innermost = minor >= 0 ? minor : step->domain.rank - 1;
  bool is_strided = !axes_has(step->reduced, innermost) && rows > VECTOR_GRANULE;
  // A few rows abreast would wait on their own totals. Short parts of many let those overlap.
  int64_t abreast = rows_abreast(step, minor);
  int64_t row_bytes = (abreast < VECTOR_GRANULE ? rows : abreast) *
                      (int64_t)plan_dtype_size(ir_dtype(
                          step->reads.count ? step->reads.items[0].node : step->members.items[0]));
  int64_t part_length = max_i64(g->kernels->target->l1_bytes / row_bytes, MIN_PART_LENGTH);
  int64_t wanted = is_strided ? min_i64(ceil_div(length, part_length), MAX_PARTS) : tasks;
  tiling t = rows_tile(&step->domain, minor, step->reduced, wanted);
  int64_t parts = tiling_blocks(&t);
  cut(&t, ~step->reduced, tasks);

  kir_index task, numbers[PLAN_MAX_RANK];
  members_job job = {g, {&step->domain, .partials = launch_partials(g, parts)}};
  nest_spec spec = {step->domain.rank, .reduced = step->reduced, .describe = describe_members,
                    .context = &job};
  kir_function *k = launch_begin(g, tiling_blocks(&t), tasks > 1, &task);
  tiling_locate(k, &t, task, spec.box, numbers);
  for (int i = 0; i < step->domain.rank; i++)
    if (axes_has(step->reduced, i))
      job.plan.part = kir_add_scaled(k, numbers[i], job.plan.part, tiling_blocks_along(&t, i));
  nest_emit(k, &spec);
  launch_end(g, k, false);
  rows_finish(g, job.plan.partials, parts);
}

// The layout of the member that has given the step its domain.
static int minor_of_domain(const generator *g) {
  VEC_EACH (member, g->step->members)
    if (sched_value_of(g->block, *member)->level == LEVEL_REDUCE)
      return sched_value_of(g->block, (*member)->inputs[0])->minor;
  return sched_value_of(g->block, g->step->members.items[0])->minor;
}

void generate_rows(generator *g) {
  const sched_step *step = g->step;
  int minor = minor_of_domain(g);
  int64_t tasks = launch_tasks_for(g, rows_cost(g) * (double)shape_count(&step->domain));
  if (step->reduced && !step->whole_rows) {
    generate_split(g, minor, tasks);
    return;
  }
  tiling t = rows_tile(&step->domain, minor, ~step->reduced, tasks);
  members_job job = {g, {&step->domain}};
  rows_launch(g, &t,
              &(nest_spec){step->domain.rank, .reduced = step->reduced,
                           .describe = describe_members, .context = &job,
                           .skips_tests = shape_count(&step->domain) >= MIN_TWO_BODY_ELEMENTS});
}
