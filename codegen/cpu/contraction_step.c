// Emits a contraction's step, directly, depthwise, in Winograd's form, or on a quantized matrix:
//
//   pack the operands that all tasks share        a launch each; for weights, ahead of time
//   for each task's block of results:
//     for each block of the sum:
//       stage the other operands' blocks
//       multiply them, into the task's scratch
//     the epilogue, over the block in scratch; or after a short sum, in the tiles' registers
//
// A task that sweeps stages its columns of `right` first, and then does several blocks of rows.
#include "codegen/cpu/blocks/blocks.h"
#include "codegen/cpu/depthwise.h"
#include "codegen/cpu/winograd/winograd.h"

typedef struct epilogue {
  generator *generator;
  const con_box *results;
  member_plan plan;
  int shares; // if tasks share the sum: the buffer of their results, [parts, the anchor's layout]
} epilogue;

static kir_index share_offset(evaluation *e, const ir_node *anchor, kir_index part,
                              const kir_index *at) {
  return kir_add_scaled(e->recipe->k, evaluate_offset(e, anchor, at), part, ir_count(anchor));
}

static void describe_epilogue(recipe *b, const kir_index *at, void *context) {
  epilogue *job = context;
  evaluation e = launch_evaluation(job->generator, b);
  const ir_node *anchor = e.step->anchor;
  kir_index offset = contraction_box_offset(b->k, job->results, at, ir_rank(anchor));
  job->plan.anchor = kir_load(b->k, job->results->place.memory, offset, NULL);
  if (job->shares < 0)
    evaluate_members(&e, &job->plan, at);
  else
    recipe_store(b, 0, kir_buffer(b->k, job->shares, ir_dtype(anchor), true),
                 share_offset(&e, anchor, job->plan.part, at), job->plan.anchor);
}

static nest_spec epilogue_nest(epilogue *job) {
  const sched_step *step = job->generator->step;
  nest_spec spec = {ir_rank(step->anchor), .reduced = step->reduced, .describe = describe_epilogue,
                    .context = job};
  for (int dim = 0; dim < spec.rank; dim++) spec.box[dim] = job->results->inside[dim];
  return spec;
}

// The nest's last axis runs over the parts.
static void describe_shared_epilogue(recipe *b, const kir_index *at, void *context) {
  epilogue *job = context;
  evaluation e = launch_evaluation(job->generator, b);
  const ir_node *anchor = e.step->anchor;
  const kir_memory *shares = kir_buffer(b->k, job->shares, ir_dtype(anchor), false);
  kir_value *share =
      kir_load(b->k, shares, share_offset(&e, anchor, at[ir_rank(anchor)], at), NULL);
  evaluate_members(
      &e, &(member_plan){ir_shape(anchor), recipe_reduce(b, 0, OP_ADD, share), .after_row = true},
      at);
}

static void finish_shared_sum(generator *g, epilogue *job, int64_t parts) {
  const ir_node *anchor = g->step->anchor;
  int rank = ir_rank(anchor);
  int64_t tasks =
      launch_tasks_for(g, (rows_cost(g) + 3.0 * (double)parts) * (double)ir_count(anchor));
  tiling t =
      rows_tile(ir_shape(anchor), sched_value_of(g->block, anchor)->minor, axes_all(rank), tasks);
  nest_spec spec = {rank + 1, .reduced = axes_one(rank), .describe = describe_shared_epilogue,
                    .context = job};
  spec.box[rank] = span_of(parts);
  rows_launch(g, &t, &spec);
}

// Side sums have a partial result for each block along the axes that they reduce.
static int64_t number_side_part(kir_function *k, const generator *g, const contraction *c,
                                const kir_index *numbers, kir_index *out_part) {
  int64_t parts = 1;
  *out_part = kir_fixed(0);
  for (int i = 0; i < c->count; i++) {
    const con_axis *axis = &c->axes[i];
    if (con_is_summed(axis) || !axes_has(g->step->reduced, axis->moves[OUT].dim)) continue;
    *out_part = kir_add_scaled(k, *out_part, numbers[i], parts);
    parts *= ceil_div(axis->extent, contraction_task_block(axis));
  }
  return parts;
}

void generate_contraction(generator *g) {
  const ir_node *anchor = g->step->anchor;
  bool is_quantized = anchor->op == OP_BLOCK_MATMUL;
  contraction c;
  bool is_depthwise = depthwise_plan(g, &c);
  if (!is_depthwise) c = is_quantized ? blocks_plan(g) : contraction_plan(g);
  if (!is_quantized && !is_depthwise && !winograd_plan(g, &c)) contraction_vary(g, &c);
  (c.winograd ? winograd_pack : contraction_pack)(g, &c);
  if (c.sorts_terms) contraction_sort_terms(g, &c);

  kir_index numbers[TILING_MAX_AXES];
  con_block *block = ARENA_NEW(g->schedule->arena, con_block, 1);
  con_task task = contraction_begin_task(g, &c, block, numbers);
  kir_function *k = task.k;
  epilogue job = {
      g, contraction_box(k, &c, OUT, block->spans), {ir_shape(anchor), .part = task.part}, -1};
  block->places[OUT] = job.results->place;
  int64_t side_parts = g->step->reduced ? number_side_part(k, g, &c, numbers, &job.plan.part) : 0;
  if (side_parts) job.plan.partials = launch_partials(g, side_parts);
  if (c.parts > 1) job.shares = launch_workspace(g, c.dtype, c.parts * ir_count(anchor), false);
  nest_spec finishing = epilogue_nest(&job);
  block->finisher = contraction_finisher(g, k, &c);

  if (is_quantized)
    blocks_emit_sum(g, k, &c, block);
  else if (is_depthwise)
    depthwise_emit_sum(&task, &finishing, block);
  else if (c.winograd)
    winograd_emit_sum(&task, &finishing, block);
  else
    contraction_emit_sum(&task, &finishing, block);
  if (!block->finisher) nest_emit(k, &finishing);
  contraction_end_task(&task);

  if (side_parts) rows_finish(g, job.plan.partials, side_parts);
  if (c.parts > 1) finish_shared_sum(g, &job, c.parts);
}
