// A task's way through its blocks: which it multiplies now, and which comes next.
#include "codegen/cpu/contraction/contraction.h"

// A tensor of more than this many times L2 is taken to be far from the core.
#define FAR_TIMES_L2 8

// ---- Blocks of results ----

static int64_t count_row_blocks(const contraction *c) {
  tiling results = contraction_task_tiling(c);
  return tiling_blocks_along(&results, contraction_swept_axis(c));
}

// Neighbouring tasks sweep the same rows, which then stay with one thread.
static kir_index first_row_block(const con_task *t, kir_index task) {
  tiling results = contraction_task_tiling(t->c);
  kir_index sweep = kir_div(t->k, task, tiling_blocks(&results) / count_row_blocks(t->c));
  return kir_add_scaled(t->k, kir_fixed(0), sweep, t->c->sweep);
}

// The number of the block that a task does in a turn of its sweep.
static kir_index block_number(const con_task *t, kir_index task, kir_index turn) {
  kir_function *k = t->k;
  if (!t->c->sweep) return task;
  tiling results = contraction_task_tiling(t->c);
  int64_t rows = count_row_blocks(t->c);
  kir_index row = kir_add_scaled(k, first_row_block(t, task), turn, 1);
  return kir_add_scaled(k, kir_min(k, row, kir_fixed(rows - 1)),
                        kir_mod(k, task, tiling_blocks(&results) / rows), rows);
}

// Where a task's sweep starts, in a contraction that has its sum in one block.
static contraction locate_sweep(const con_task *t, kir_index task, span *out_spans) {
  contraction whole = *t->c;
  con_axis *terms = &whole.axes[whole.count - 1];
  terms->block = terms->extent;
  tiling results = contraction_task_tiling(t->c);
  tiling_locate(t->k, &results, block_number(t, task, kir_fixed(0)), out_spans, NULL);
  out_spans[whole.count - 1] = span_of(terms->extent);
  return whole;
}

static void open_sweep(con_task *t, con_block *block) {
  kir_function *k = t->k;
  contraction whole = locate_sweep(t, t->number, block->spans);
  block->places[RIGHT] = contraction_find_operand(t->generator, k, &whole, RIGHT, block->spans);
  kir_index left =
      kir_add_scaled(k, kir_fixed(count_row_blocks(t->c)), first_row_block(t, t->number), -1);
  t->turns = kir_min(k, kir_fixed(t->c->sweep), left);
  t->turn = kir_loop(k, t->turns);
}

// ---- What comes next ----

// A thread goes through its share of the tasks forwards or backwards, and a kernel is not told
// which. So it leaves each task's number in scratch. At worst, the wrong lines are prefetched.
static kir_index guess_next_task(kir_function *k, kir_index task, int64_t tasks) {
  const kir_memory *last = kir_scratch(k, PLAN_I64, 1);
  kir_value *above = kir_index_value(k, kir_plus(task, 1), PLAN_I64);
  kir_value *falls = kir_binary(k, OP_EQ, kir_load(k, last, kir_fixed(0), NULL), above);
  kir_store(k, last, kir_fixed(0), kir_index_value(k, task, PLAN_I64));
  int64_t share = ceil_div(tasks, k->target->cores);
  kir_value *ends_share = kir_within(k, kir_mod(k, task, share), share - 1, share);
  if (ends_share) falls = kir_binary(k, OP_OR, falls, ends_share);
  kir_value *next = kir_select(k, falls, kir_index_value(k, kir_plus(task, -1), PLAN_I64), above);
  return evaluate_clamped(k, next, tasks - 1);
}

// `within` if a loop has another turn after this one, and otherwise `after`.
static kir_index unless_last(kir_function *k, kir_index turn, kir_index turns, kir_index within,
                             kir_index after) {
  kir_index left = kir_add_scaled(k, turns, turn, -1);
  if (kir_most(&left) <= 1) return after;
  kir_value *is_last = kir_within(k, left, kir_least(&left), 2);
  return kir_index_of(k, kir_select(k, is_last, kir_index_value(k, after, PLAN_I64),
                                    kir_index_value(k, within, PLAN_I64)));
}

// The block that the thread will multiply next: the task's own, or else the first of another.
static void locate_next_block(const con_task *t, const con_block *block, span *out_spans) {
  kir_function *k = t->k;
  tiling results = contraction_task_tiling(t->c), sums = contraction_sum_tiling(t->c);
  kir_index own = block_number(t, t->number, t->turn);
  kir_index next =
      unless_last(k, t->turn, t->turns, block_number(t, t->number, kir_plus(t->turn, 1)),
                  block_number(t, t->next, kir_fixed(0)));
  next = unless_last(k, block->turn, kir_fixed(block->turns), own, next);
  kir_index terms = kir_add_scaled(k, kir_mod(k, kir_plus(block->turn, 1), block->turns),
                                   kir_div(k, next, tiling_blocks(&results)), block->turns);
  tiling_locate(k, &results, next, out_spans, NULL);
  tiling_locate(k, &sums, terms, out_spans, NULL);
}

static bool is_copied(const contraction *c, con_side side) {
  return c->sides[side].placement == CON_BOXED || c->sides[side].placement == CON_STAGED;
}

// Tiles take a picture that is read in place a few channels at a time, which the hardware's
// prefetcher follows badly. That matters if it comes from far away.
static bool is_awaited(const con_task *t, con_side side) {
  const contraction *c = t->c;
  bool is_picture = c->sides[OUT].node->op != OP_MATMUL && !con_moves(&c->axes[c->vector], LEFT);
  return is_copied(c, side) ||
         (is_picture && c->sides[side].placement == CON_IN_PLACE &&
          ir_bytes(c->sides[side].node) > FAR_TIMES_L2 * t->k->target->l2_bytes);
}

// Where sizes vary, the regions' lengths would be in the code.
static bool looks_ahead(const con_task *t) {
  return !t->k->target->sizes_vary && !t->c->streams && !t->c->sorts_terms;
}

void contraction_look_ahead(const con_task *t, const nest_spec *epilogue, con_block *block) {
  kir_function *k = t->k;
  const contraction *c = t->c;
  if (!looks_ahead(t)) return;
  if (!block->finisher)
    contraction_note_regions(k, epilogue, block->turn, block->turns, &block->ahead);
  if (!is_awaited(t, LEFT) && !is_awaited(t, RIGHT)) return;

  span next[TILING_MAX_AXES];
  nest_spec reading;
  locate_next_block(t, block, next);
  // A sweep meets each block of `left` only once.
  bool wants[] = {is_awaited(t, LEFT) || (c->sweep && c->sides[LEFT].placement == CON_IN_PLACE),
                  is_awaited(t, RIGHT) && !c->sweep};
  for (con_side side = LEFT; side <= RIGHT; side++)
    if (wants[side] && contraction_reading_nest(t->generator, k, c, side, next, &reading))
      contraction_note_regions(k, &reading, kir_fixed(0), 1, &block->ahead);
  if (!c->sweep) return;
  contraction whole = locate_sweep(t, t->next, next);
  if (contraction_reading_nest(t->generator, k, &whole, RIGHT, next, &reading))
    contraction_note_regions(k, &reading, kir_add_scaled(k, block->turn, t->turn, block->turns),
                             c->sweep * block->turns, &block->ahead);
}

// ---- The task ----

con_task contraction_begin_task(generator *g, const contraction *c, con_block *out_block,
                                kir_index *out_numbers) {
  tiling results = contraction_task_tiling(c);
  int64_t tasks = contraction_count_tasks(c);
  con_task t = {g, .c = c, .turns = kir_fixed(1)};
  t.k = launch_begin(g, tasks, c->parallel, &t.number);
  t.part = kir_div(t.k, t.number, tiling_blocks(&results));
  bool needs_next = looks_ahead(&t) && (is_awaited(&t, LEFT) || is_awaited(&t, RIGHT));
  t.next = needs_next && tasks > 1 ? guess_next_task(t.k, t.number, tasks) : t.number;
  if (c->sweep) open_sweep(&t, out_block);
  tiling_locate(t.k, &results, block_number(&t, t.number, t.turn), out_block->spans, out_numbers);
  return t;
}

void contraction_emit_sum(const con_task *t, const nest_spec *epilogue, con_block *block) {
  kir_function *k = t->k;
  const contraction *c = t->c;
  contraction_open_sum(k, c, t->part, block);
  for (con_side side = LEFT; side <= (c->sweep ? LEFT : RIGHT); side++)
    block->places[side] = contraction_find_operand(t->generator, k, c, side, block->spans);
  contraction_look_ahead(t, epilogue, block);
  contraction_emit_tiles(k, c, block);
  kir_end(k);
}

void contraction_end_task(const con_task *t) {
  if (t->c->sweep) kir_end(t->k);
  launch_end(t->generator, t->k, false);
}
