// Kernels without an anchor: elementwise ops, and reductions with the ops around them.
#include "codegen/cuda/grid.h"

void cuda_rows_finish(generator *g, const int *partials, int64_t parts) {
  plan_shape shape = PLAN_SHAPE(parts, shape_count_over(&g->step->domain, ~g->step->reduced));
  members_job job = {g, {.partials = partials}};
  cuda_launch_nest(
      g, &shape, (nest_spec){.reduced = axes_one(0), .describe = describe_finish, .context = &job},
      false);
}

// Whether nothing inside a row needs one of the values that are computed once a row.
static bool can_split(const generator *g) {
  VEC_EACH (member, g->step->members) {
    const sched_value *value = sched_value_of(g->block, *member);
    if (g->step->whole_rows && value->level == LEVEL_ROW && value->pass == 0) return false;
  }
  return g->step->reduced && g->step->passes == 1;
}

typedef struct rows_job {
  members_job members;
  int results; // the buffer that holds the anchor's value, if there is an anchor
  plan_dtype stored;
  int64_t parts;
} rows_job;

static void describe_rows(recipe *b, const kir_index *at, void *context) {
  rows_job *job = context;
  generator *g = job->members.generator;
  const ir_node *anchor = g->step->anchor;
  if (anchor) {
    evaluation e = launch_evaluation(g, b);
    kir_value *x = kir_load(b->k, kir_buffer(b->k, job->results, job->stored, false),
                            evaluate_offset(&e, anchor, at), NULL);
    job->members.plan.anchor = operand_as(b->k, x, ir_dtype(anchor));
  }
  job->members.plan.part = kir_index_of(b->k, kir_axis(b->k, GRID_PART_AXIS, job->parts));
  describe_members(b, at, &job->members);
}

// A first plan, with whole rows, finds whether parts would be better.
void cuda_rows_epilogue(generator *g, int results, plan_dtype stored) {
  const sched_step *step = g->step;
  rows_job job = {{g, {&step->domain}}, results, stored, 1};
  nest_spec spec = {.reduced = step->reduced, .describe = describe_rows, .context = &job};
  const grid *whole =
      grid_plan(cuda_function_new(g), &step->domain, spec, can_split(g) ? GRID_ANY_PARTS : 1);
  if (!step->reduced || whole->parts == 1) {
    grid_launch(g, whole, false);
    return;
  }
  job.parts = whole->parts;
  job.members.plan.partials = launch_partials(g, job.parts);
  grid_launch(g, grid_plan(cuda_function_new(g), &step->domain, spec, job.parts), false);
  cuda_rows_finish(g, job.members.plan.partials, job.parts);
}

void cuda_generate_rows(generator *g) { cuda_rows_epilogue(g, -1, PLAN_F32); }
