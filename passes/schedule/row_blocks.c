// Computes a stretch of the graph for one block of rows after another, so that its large values
// never exist whole. The stretch may be a language model's head, from the logits to the products
// that take their gradient, or all of a network whose samples never meet. What it sums over the
// rows, such as a weight's gradient, is added up from block to block.
#include "ir/build.h"
#include "ir/rewrite.h"
#include "passes/describe/summary.h"
#include "passes/schedule/separable.h"
#include "passes/schedule/steps.h"

#include <math.h>

// Without a memory limit, a plan that holds less is left alone, and no block holds less.
#define LEAST_PEAK_BYTES (32 << 20)
#define LEAST_BLOCK_BYTES (4 << 20)
// The share of the peak that blocks must save, and that twice as many must save again.
#define LEAST_SAVING 0.1
// The share of the plan's time that they may cost. Each level of effort allows this many times
// more.
#define FREE_TIME 0.01
#define EFFORT_FACTOR 4
// Time, in flops: for a byte to come from beyond a core's caches, and for a core to wait out a
// launch.
#define BYTE_FLOPS 4
#define LAUNCH_FLOPS 1e5
// What a stored byte saves, if blocks let it stay in the last cache.
#define CACHED_BYTE_FLOPS 1
// Each block is a copy of the stretch's nodes, so these bound the time to compile.
#define MOST_BLOCKS 32
#define MOST_COPIED_NODES 16384
// The generators take no product with a side of 1 (see legalize.c).
#define LEAST_PRODUCT_ROWS 2
// How often a stretch grows from the values that it reads, and how many counts of rows are tried.
#define GROWTH_ROUNDS 3
#define MOST_ROW_COUNTS 3
#define SMALL_SHARE 8

typedef enum role {
  BEFORE, // it needs nothing of the stretch
  COPIED, // nor does this, but each block has a copy to inline
  INSIDE,
  TOTAL, // it combines all the rows, which its first operand has at `axis`
  AFTER
} role;

typedef struct mark {
  role role;
  int axis;
  bool is_seed;                // inside, though its operands are not
  bool is_needed, is_exported; // by the stretch, and by what comes after it
} mark;

typedef struct stretch {
  const sched_block *block;
  int64_t rows;
  int64_t wide; // the fewest elements of a value that should not exist whole
  mark *marks;  // by node id
  int64_t block_rows;
  double peak;    // with such blocks, as estimated
  double dropped; // of that, by computing values again
} stretch;

static bool is_in_blocks(const mark *m) { return m->role != BEFORE && m->role != AFTER; }
static bool is_wide(const stretch *s, const ir_node *x) { return ir_count(x) >= s->wide; }

static int operand_axis(const stretch *s, const ir_node *node, const mark *m, int index) {
  if (m->role == TOTAL) return m->axis - index; // a product's terms go down its second operand
  return separable_operand(node, m->axis, s->rows, index);
}

// ---- Finding the stretch ----

static bool fits(const stretch *s, const ir_node *node, const mark *m) {
  if (m->role == TOTAL && !separable_combiner(node, m->axis, s->rows)) return false;
  for (int i = 0; i < node->input_count; i++) {
    const mark *operand = &s->marks[node->inputs[i]->id];
    int axis = operand_axis(s, node, m, i);
    if (axis == ROWS_MIX || (operand->role == INSIDE && operand->axis != axis)) return false;
  }
  return node->input_count > 0;
}

static mark mark_from_operands(const stretch *s, const ir_node *node) {
  mark old = s->marks[node->id];
  bool follows = false;
  for (int i = 0; i < node->input_count; i++) {
    role operand = s->marks[node->inputs[i]->id].role;
    if (operand > INSIDE) return (mark){AFTER};
    follows |= operand == INSIDE;
  }
  if (!follows) return old.is_seed ? (mark){INSIDE, old.axis, true} : (mark){BEFORE};
  for (mark m = {INSIDE}; m.role <= TOTAL && !node->result_count; m.role++)
    for (m.axis = 0; m.axis < ir_rank(node); m.axis++)
      if (fits(s, node, &m)) return m;
  return (mark){AFTER};
}

// From the last node back: leaves out what no wide value needs, and takes in the wide operands.
// Returns whether any of those is a root, whose other users then belong inside too.
static bool trim_and_widen(const stretch *s) {
  bool has_grown = false;
  for (int id = s->block->graph->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = s->block->graph->nodes.items[id];
    mark *m = &s->marks[id];
    if (m->role == INSIDE || m->role == TOTAL) {
      bool stays = m->is_needed || (m->role == INSIDE && is_wide(s, node));
      for (int i = 0; i < node->input_count; i++)
        stays |= s->marks[node->inputs[i]->id].role == INSIDE && is_wide(s, node->inputs[i]);
      if (!stays) m->role = AFTER;
    }
    for (int i = 0; i < node->input_count; i++) {
      const ir_node *x = node->inputs[i];
      mark *operand = &s->marks[x->id];
      operand->is_needed |= is_in_blocks(m) || m->is_needed;
      operand->is_exported |= m->role == AFTER;
      if (!is_in_blocks(m) || operand->role != BEFORE || !is_wide(s, x) || x->result_count)
        continue;
      mark copy = {COPIED, operand_axis(s, node, m, i), sched_value_of(s->block, x)->root, true};
      if (copy.axis == ROWS_SHARE || !fits(s, x, &copy)) continue;
      *operand = copy;
      has_grown |= copy.is_seed;
    }
  }
  return has_grown;
}

static bool find_stretch(stretch *s, const ir_node *seed) {
  const ir_graph *g = s->block->graph;
  mark first = {INSIDE, 0, true};
  while (first.axis < ir_rank(seed) - 1 && ir_dim(seed, first.axis) == 1) first.axis++;
  s->marks = ARENA_NEW(g->arena, mark, g->nodes.count);
  s->wide = ir_count(seed) / 2;
  if (!fits(s, seed, &first)) return false;
  s->marks[seed->id] = first;
  for (int round = 0; round < GROWTH_ROUNDS; round++) {
    VEC_EACH (node, g->nodes) s->marks[(*node)->id] = mark_from_operands(s, *node);
    if (!trim_and_widen(s)) return true;
  }
  return false;
}

// ---- How many blocks ----

typedef struct account {
  double *shrinking; // by step: the bytes held that blocks divide
  int first, last;   // the stretch's steps
  double added;      // bytes that are held meanwhile, and were not
  double once, each; // flops: what blocks cost at all, and what each further one does
  double stored;     // bytes, in all
  int64_t nodes, least_rows;
} account;

static void charge_product(const stretch *s, const ir_node *node, const mark *m, account *a) {
  for (int i = 0; i < node->input_count; i++) {
    const ir_node *x = node->inputs[i];
    int axis = operand_axis(s, node, m, i);
    if (axis == ROWS_SHARE)
      a->each += BYTE_FLOPS * (double)ir_bytes(x);
    else if (axis >= ir_rank(x) - 2 || node->op != OP_MATMUL)
      a->least_rows =
          max_i64(a->least_rows, ceil_div(LEAST_PRODUCT_ROWS * s->rows, ir_dim(x, axis)));
  }
}

static account find_account(const stretch *s, const schedule *whole, const holding *h,
                            const ir_target *target) {
  account a = {.first = s->block->steps.count, .least_rows = 1};
  bool *shrinks = ARENA_NEW(whole->arena, bool, whole->buffers.count),
       *is_counted = ARENA_NEW(whole->arena, bool, s->block->steps.count);
  VEC_EACH (each, s->block->graph->nodes) {
    const ir_node *node = *each;
    const mark *m = &s->marks[node->id];
    const sched_value *value = sched_value_of(s->block, node);
    if (!is_in_blocks(m)) continue;
    a.nodes++;
    double moved = 2 * BYTE_FLOPS * (double)ir_bytes(node);
    if (m->role == TOTAL) a.each += moved;
    if (m->role == INSIDE && m->is_exported) a.once += moved;
    if (m->role == TOTAL || (m->role == INSIDE && m->is_exported))
      a.added += (double)ir_bytes(node);
    if (m->role == INSIDE && value->buffer >= 0) {
      shrinks[value->buffer] = true;
      a.stored += (double)ir_bytes(node);
    }
    if (ir_class_of(node) == CLASS_CONTRACT) charge_product(s, node, m, &a);
    if (!value->step || is_counted[value->step->index]) continue;
    is_counted[value->step->index] = true;
    a.each += LAUNCH_FLOPS * target->cores;
    a.first = (int)min_i64(a.first, value->step->index);
    a.last = (int)max_i64(a.last, value->step->index);
  }
  a.shrinking = steps_held_by(whole, h, shrinks);
  return a;
}

static double peak_with(const stretch *s, const account *a, const holding *h, int64_t block_rows) {
  double peak = 0, saved = 1 - (double)block_rows / (double)s->rows;
  for (int i = 0; i < s->block->steps.count; i++) {
    bool is_during = a->first <= i && i <= a->last;
    peak = fmax(peak, h->bytes[i] + (is_during ? a->added - saved * a->shrinking[i] : 0));
  }
  return peak;
}

static double flops_of_plan(const sched_block *block) {
  double flops = 0;
  VEC_EACH (node, block->graph->nodes) {
    flops += (double)summary_flops(*node);
    if (sched_value_of(block, *node)->buffer >= 0) flops += BYTE_FLOPS * (double)ir_bytes(*node);
  }
  return flops;
}

// Sets `block_rows` and `peak`, unless no blocks are worth their time.
static void choose_blocks(stretch *s, const schedule *whole, const holding *h,
                          const pass_options *options) {
  account a = find_account(s, whole, h, options->target);
  double budget = FREE_TIME * flops_of_plan(s->block) * pow(EFFORT_FACTOR, options->effort);
  for (int blocks = 2; blocks <= MOST_BLOCKS && blocks * a.nodes <= MOST_COPIED_NODES;
       blocks *= 2) {
    int64_t rows = ceil_div(s->rows, blocks), last = (s->rows - 1) % rows + 1;
    double held = a.shrinking[h->peak], cache = (double)options->target->l3_bytes;
    if (last < a.least_rows || (!options->effort && held / blocks < LEAST_BLOCK_BYTES)) break;
    double gain = held > cache && held / blocks <= cache / 2 ? CACHED_BYTE_FLOPS * a.stored : 0;
    if (a.once + (blocks - 1) * a.each - gain > budget) continue;
    double peak = peak_with(s, &a, h, rows);
    if (s->peak - peak < LEAST_SAVING * fmax(s->peak - s->dropped, 1)) continue;
    s->block_rows = rows;
    s->peak = peak;
  }
}

// ---- The new graph ----

typedef struct blocking {
  const stretch *stretch;
  ir_graph *to;
  ir_node **wholes; // by old id: the copy of all its rows, or the total so far
  ir_nodes *parts;  // by old id: one for each block so far
} blocking;

// A narrow slice is copied out, so that the kernels that read it are the same for every block.
static ir_node *operand_in_block(const blocking *b, const ir_node *node, int index,
                                 row_range range) {
  const stretch *s = b->stretch;
  const ir_node *x = node->inputs[index];
  const mark *operand = &s->marks[x->id];
  int axis = operand_axis(s, node, &s->marks[node->id], index);
  if (axis == ROWS_SHARE) return b->wholes[x->id];
  if (is_in_blocks(operand) && operand->axis == axis)
    return b->parts[x->id].count ? VEC_LAST(b->parts[x->id]) : NULL;
  ir_node *slice = separable_slice(b->wholes[x->id], axis, range);
  return is_wide(s, x) || x->op == OP_FILL ? slice : ir_unary(OP_BARRIER, slice);
}

static void record_block(const blocking *b, row_range range) {
  const stretch *s = b->stretch;
  arena *a = b->to->arena;
  VEC_EACH (node,
            s->block->graph->nodes) // barriers first, so that none parts steps that would fuse
    for (int i = 0; is_in_blocks(&s->marks[(*node)->id]) && i < (*node)->input_count; i++)
      operand_in_block(b, *node, i, range);
  VEC_EACH (each, s->block->graph->nodes) {
    ir_node sketch = **each;
    const mark *m = &s->marks[sketch.id];
    if (!is_in_blocks(m)) continue;
    ir_type type = m->role == TOTAL ? *sketch.type : separable_type(*each, m->axis, range);
    sketch.type = &type;
    sketch.inputs = ARENA_NEW(a, ir_node *, sketch.input_count);
    for (int i = 0; i < sketch.input_count; i++)
      sketch.inputs[i] = operand_in_block(b, *each, i, range);
    b->to->origin = sketch.origin;
    ir_node *part = ir_record(b->to, &sketch), **total = &b->wholes[sketch.id];
    b->to->origin = NULL;
    VEC_PUSH(a, b->parts[sketch.id], part);
    if (m->role == TOTAL)
      *total = *total ? ir_binary(separable_combiner(*each, m->axis, s->rows), *total, part) : part;
  }
  VEC_EACH (node, s->block->graph->nodes) { // or what it is computed from would wait instead
    const mark *m = &s->marks[(*node)->id];
    ir_nodes *parts = &b->parts[(*node)->id];
    if (m->role == INSIDE && m->is_exported)
      VEC_LAST(*parts) = ir_unary(OP_BARRIER, VEC_LAST(*parts));
  }
}

static void copy_whole(const blocking *b, const ir_node *node) {
  ir_node **inputs = ARENA_NEW(b->to->arena, ir_node *, node->input_count);
  for (int i = 0; i < node->input_count; i++) inputs[i] = b->wholes[node->inputs[i]->id];
  b->wholes[node->id] = ir_clone(b->to, node, inputs);
}

static const ir_graph *record_in_blocks(const stretch *s) {
  const ir_graph *g = s->block->graph;
  blocking b = {s, ir_graph_new(g->arena, true), ARENA_NEW(g->arena, ir_node *, g->nodes.count),
                ARENA_NEW(g->arena, ir_nodes, g->nodes.count)};
  bool has_begun = false;
  VEC_EACH (node, g->nodes) {
    const mark *m = &s->marks[(*node)->id];
    has_begun |= m->role == INSIDE;
    if (m->role <= COPIED && (!has_begun || m->is_needed || sched_is_given(*node)))
      copy_whole(&b, *node);
  }
  for (int64_t first = 0; first < s->rows; first += s->block_rows)
    record_block(&b, (row_range){s->rows, first, min_i64(s->block_rows, s->rows - first)});
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    const mark *m = &s->marks[node->id];
    if (m->role == INSIDE && m->is_exported)
      b.wholes[node->id] = separable_join(node, m->axis, s->rows, b.parts[node->id]);
    else if (m->role != INSIDE && !b.wholes[node->id])
      copy_whole(&b, node);
  }
  return ir_rewrite(b.to, NULL, NULL);
}

// ---- Where to start ----

// A stretch grows from the largest value at the peak, or from the first that is no small share of
// it.
static bool find_seeds(const schedule *s, const holding *h, const ir_node *out_seeds[2]) {
  ir_nodes held = {0};
  for (int i = 0; i < s->buffers.count; i++) {
    const ir_node *node = s->buffers.items[i].node;
    if (!node || h->lives[i].first > h->peak || h->lives[i].end <= h->peak) continue;
    VEC_PUSH(s->arena, held, (ir_node *)node);
    if (!out_seeds[0] || ir_bytes(node) > ir_bytes(out_seeds[0])) out_seeds[0] = node;
  }
  VEC_EACH (node, held)
    if (!out_seeds[1] && ir_bytes(*node) >= ir_bytes(out_seeds[0]) / SMALL_SHARE)
      out_seeds[1] = *node;
  return held.count > 0;
}

// The rows are all the seed's axes but the last; or a batch, which some reshape of its size shows.
static int find_row_counts(const ir_node *seed, int64_t out_counts[MOST_ROW_COUNTS]) {
  int found = 0;
  out_counts[found++] = ir_count(seed) / max_i64(ir_dim(seed, -1), 1);
  for (int id = seed->id; id < seed->graph->nodes.count && found < MOST_ROW_COUNTS; id++) {
    const ir_node *node = seed->graph->nodes.items[id];
    bool is_new = node == seed || (node->op == OP_RESHAPE && ir_count(node) == ir_count(seed));
    for (int i = 0; is_new && i < found; i++) is_new = out_counts[i] != ir_dim(node, 0);
    if (is_new) out_counts[found++] = ir_dim(node, 0);
  }
  return found;
}

const ir_graph *steps_in_row_blocks(const schedule *s, double leanest,
                                    const pass_options *options) {
  // On a GPU, a block's products miss the tensor cores, so only a limit is worth that.
  if (options->target->has_thread_blocks && !options->effort) return NULL;
  holding h = steps_holding(s);
  const ir_node *seeds[2] = {0};
  if ((leanest < LEAST_PEAK_BYTES && !options->effort) || !find_seeds(s, &h, seeds)) return NULL;
  stretch best = {.peak = h.bytes[h.peak]};
  for (int i = 0; i < 2 && seeds[i] && (i == 0 || seeds[1] != seeds[0]); i++) {
    int64_t counts[MOST_ROW_COUNTS];
    for (int j = 0, found = find_row_counts(seeds[i], counts); j < found; j++) {
      stretch tried = {s->blocks.items[0], counts[j], .peak = best.peak,
                       .dropped = h.bytes[h.peak] - leanest};
      if (tried.rows < 2 || !find_stretch(&tried, seeds[i])) continue;
      choose_blocks(&tried, s, &h, options);
      if (tried.block_rows) best = tried;
    }
  }
  return best.block_rows ? record_in_blocks(&best) : NULL;
}
