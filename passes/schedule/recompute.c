// Trades arithmetic for memory. A value that only waits in memory while that is fullest, as an
// activation does for the backward pass, is dropped if it is cheap enough to compute again from
// what is kept anyway. Values are judged in order, so costs add up along a chain of dropped ones
// until one has to be kept: those are the checkpoints of gradient checkpointing.
#include "ir/build.h"
#include "ir/rewrite.h"
#include "passes/describe/summary.h"
#include "passes/schedule/steps.h"

// Without a memory limit: what 4 bytes are worth in instructions, which a norm and a ReLU, a hard
// swish or a sigmoid take; but not GELU. Each level of effort allows this many times more.
#define FREE_INSTRUCTIONS 40
#define EFFORT_FACTOR 4
// Nor is anything dropped then that is small, or from a plan that fits the caches.
#define LEAST_BYTES (64 << 10)
#define LEAST_PEAK_BYTES (4 << 20)
// The most nodes that one value is computed again from, which keeps the pass linear.
#define MOST_NODES(effort) ((effort) ? 1024 : 96)
// A value of this share or less, such as a row's mean, is kept for the one that it helps to drop.
#define SMALL_SHARE 8

typedef struct fate {
  int before, after; // the last step up to the peak that makes or reads it; the first past it, or 0
  int last;          // the last that reads it
  bool pinned;       // it is delivered, or has an alias
  bool overwritten;  // by an update, which would otherwise need a copy
  bool compared;     // a test for equality depends on its bits
  bool kept, dropped;
  int64_t credit; // the bytes that could be dropped, were this kept
  int stamp;
  ir_node *copy, *late, *again; // in the new graph: as it was, past the peak, and recomputed
} fate;

typedef struct thinning {
  arena *arena;
  const sched_block *block;
  int effort, peak, stamp;
  fate *fates; // by node id
  ir_nodes pending, missing;
  ir_graph *to;
} thinning;

static const sched_value *value_of(const thinning *t, const ir_node *node) {
  return sched_value_of(t->block, node);
}

static bool is_stored(const thinning *t, const ir_node *node) {
  const sched_value *value = value_of(t, node);
  return value->step && value->buffer >= 0 && !value->invariant && value->step->kind != STEP_ALIAS;
}

static const ir_node *holder_of(const thinning *t, const ir_node *node) {
  while (value_of(t, node)->step && value_of(t, node)->step->kind == STEP_ALIAS)
    node = node->inputs[0];
  return node;
}

// ---- What waits at the peak ----

static void note_uses(thinning *t) {
  VEC_EACH (step, t->block->steps) {
    VEC_EACH (read, (*step)->reads) {
      const ir_node *holder = holder_of(t, read->node);
      t->fates[holder->id].last = (*step)->index;
      t->fates[holder->id].pinned |= holder != read->node;
    }
  }
  for (int id = t->block->graph->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = t->block->graph->nodes.items[id], *old = steps_updated_operand(node);
    if (old) t->fates[old->id].overwritten = true;
    if (ir_class_of(node) == CLASS_SINK) {
      fate *delivered = &t->fates[holder_of(t, node->inputs[node->input_count - 1])->id];
      delivered->pinned = delivered->kept = true;
    }
    bool tests = (node->op == OP_EQ || node->op == OP_NE) &&
                 dtype_is_float(ir_dtype(node->inputs[0])) && node->inputs[0] != node->inputs[1] &&
                 node->inputs[0]->op != OP_FILL && node->inputs[1]->op != OP_FILL;
    bool passes_on = t->fates[id].compared && op_class_info(node->op).inlinable;
    for (int i = 0; (tests || passes_on) && i < node->input_count; i++)
      t->fates[node->inputs[i]->id].compared = true;
  }
}

// Sets `peak`, and returns the bytes there.
static int64_t find_peak(thinning *t) {
  double *changes = ARENA_NEW(t->arena, double, t->block->steps.count + 1), held = 0, most = 0;
  VEC_EACH (node, t->block->graph->nodes) {
    const fate *f = &t->fates[(*node)->id];
    if (!is_stored(t, *node) || !f->last || f->kept) continue;
    changes[value_of(t, *node)->step->index] += (double)ir_bytes(*node);
    changes[f->last + 1] -= (double)ir_bytes(*node);
  }
  for (int i = 0; i < t->block->steps.count; i++) {
    held += changes[i];
    if (held <= most) continue;
    most = held;
    t->peak = i;
  }
  return most < (double)INT64_MAX ? (int64_t)most : INT64_MAX;
}

static bool is_late(const thinning *t, const ir_node *node) {
  return value_of(t, node)->step && value_of(t, node)->step->index > t->peak;
}

static void find_kept(thinning *t) {
  VEC_EACH (each, t->block->steps) {
    const sched_step *step = *each;
    VEC_EACH (member, step->members) t->fates[(*member)->id].before = step->index;
    VEC_EACH (read, step->reads) {
      const ir_node *holder = holder_of(t, read->node);
      fate *f = &t->fates[holder->id];
      if (step->index <= t->peak)
        f->before = step->index;
      else if (!f->after && !is_late(t, holder))
        f->after = step->index;
      f->kept |= f->after > 0;
    }
  }
}

static bool only_waits(const thinning *t, const ir_node *node) {
  const fate *f = &t->fates[node->id];
  return is_stored(t, node) && f->after && f->before < t->peak && !f->pinned &&
         (t->effort || ir_bytes(node) >= LEAST_BYTES);
}

// ---- What is dropped ----

static bool is_at_hand(const thinning *t, const ir_node *node) {
  node = holder_of(t, node);
  return t->fates[node->id].kept || sched_is_given(node) || value_of(t, node)->invariant;
}

// In another kernel, a sum may round otherwise. A maximum's gradient would then find no winner.
static bool can_repeat(const thinning *t, const ir_node *node) {
  const sched_step *step = value_of(t, node)->step;
  if ((step && step->kind != STEP_KERNEL) || node->op == OP_CHECK) return false;
  if (ir_class_of(node) == CLASS_CONTRACT || node->op == OP_ATTENTION)
    return t->effort && !t->fates[node->id].compared;
  return op_class_info(node->op).inlinable && ir_class_of(node) != CLASS_REDUCE;
}

static double instructions_of(const ir_node *node) {
  if (op_class_info(node->op).inlinable) return ir_ops[node->op].cost * (double)ir_count(node);
  return (double)summary_flops(node) / 2;
}

// Whether computing `root` again is worth it, if the values that go into t->missing are kept.
static bool is_cheap(thinning *t, const ir_node *root) {
  double budget = FREE_INSTRUCTIONS * (double)ir_bytes(root) / 4;
  for (int i = 0; i < t->effort; i++) budget *= EFFORT_FACTOR;
  t->stamp++;
  t->missing.count = t->pending.count = 0;
  VEC_PUSH(t->arena, t->pending, (ir_node *)root);
  for (int next = 0; next < t->pending.count; next++) {
    ir_node *node = t->pending.items[next];
    if (next >= MOST_NODES(t->effort) || t->fates[holder_of(t, node)->id].overwritten) return false;
    if (node != root && is_at_hand(t, node)) continue;
    bool is_root = value_of(t, node)->root;
    if (is_root && (!can_repeat(t, node) || instructions_of(node) > budget ||
                    ir_bytes(node) <= ir_bytes(root) / SMALL_SHARE)) {
      if (node == root) return false;
      VEC_PUSH(t->arena, t->missing, node);
      continue;
    }
    budget -= instructions_of(node);
    for (int i = 0; i < node->input_count; i++) {
      fate *f = &t->fates[node->inputs[i]->id];
      if (f->stamp != t->stamp) VEC_PUSH(t->arena, t->pending, node->inputs[i]);
      f->stamp = t->stamp;
    }
  }
  return budget >= 0;
}

// Such as a product's result, if an activation and its slope are both kept.
static void keep_common_sources(thinning *t) {
  VEC_EACH (node, t->block->graph->nodes) {
    if (!only_waits(t, *node) || !is_cheap(t, *node)) continue;
    const ir_node *source = NULL;
    int large = 0;
    VEC_EACH (each, t->missing) {
      if (ir_bytes(*each) <= ir_bytes(*node) / SMALL_SHARE) continue;
      source = *each;
      large++;
    }
    fate *f = large == 1 ? &t->fates[holder_of(t, source)->id] : NULL;
    if (f) f->credit = saturating_sum(f->credit, ir_bytes(*node));
  }
  VEC_EACH (node, t->block->graph->nodes) {
    fate *f = &t->fates[(*node)->id];
    f->kept |= f->credit && f->credit - ir_bytes(*node) > ir_bytes(*node) / SMALL_SHARE;
  }
}

static bool choose_dropped(thinning *t) {
  bool any = false;
  VEC_EACH (node, t->block->graph->nodes) {
    if (!only_waits(t, *node) || !is_cheap(t, *node)) continue;
    int64_t extra = 0;
    VEC_EACH (each, t->missing) extra = saturating_sum(extra, ir_bytes(*each));
    if (extra > ir_bytes(*node) / 4) continue;
    VEC_EACH (each, t->missing) t->fates[holder_of(t, *each)->id].kept = true;
    t->fates[(*node)->id].kept = false;
    any = t->fates[(*node)->id].dropped = true;
  }
  return any;
}

// ---- The new graph ----

typedef ir_node *version(thinning *t, const ir_node *node);

static ir_node *clone_over(thinning *t, const ir_node *node, version *operand) {
  ir_node **inputs = ARENA_NEW(t->arena, ir_node *, node->input_count);
  for (int i = 0; i < node->input_count; i++) inputs[i] = operand(t, node->inputs[i]);
  return ir_clone(t->to, node, inputs);
}

static ir_node *as_it_was(thinning *t, const ir_node *node) { return t->fates[node->id].copy; }

// A barrier keeps the copy from being merged with the original, or fused into an early step.
static ir_node *computed_again(thinning *t, const ir_node *node) {
  fate *f = &t->fates[node->id];
  if (f->again) return f->again;
  if (!is_at_hand(t, node)) return f->again = clone_over(t, node, computed_again);
  bool is_weight = node->op == OP_VARIABLE || value_of(t, node)->invariant;
  return f->again = is_weight ? f->copy : ir_unary(OP_BARRIER, f->copy);
}

static ir_node *past_the_peak(thinning *t, const ir_node *node) {
  fate *f = &t->fates[node->id];
  if (value_of(t, node)->root) return f->dropped ? computed_again(t, node) : f->copy;
  if (!f->late) f->late = clone_over(t, node, past_the_peak);
  return f->late;
}

const ir_graph *steps_recompute(const schedule *s, int effort) {
  const sched_block *block = s->blocks.items[0];
  thinning t = {s->arena, block, effort,
                .fates = ARENA_NEW(s->arena, fate, block->graph->nodes.count)};
  note_uses(&t);
  if (find_peak(&t) < LEAST_PEAK_BYTES && !effort) return NULL;
  find_kept(&t);
  keep_common_sources(&t);
  if (!choose_dropped(&t)) return NULL;
  t.to = ir_graph_new(t.arena, true);
  int fenced =
      0; // the barriers all stand at the peak, so that none parts two steps that would fuse
  VEC_EACH (each, block->graph->nodes) {
    const ir_node *node = *each;
    for (; is_late(&t, node) && fenced < node->id; fenced++)
      if (t.fates[fenced].kept) computed_again(&t, block->graph->nodes.items[fenced]);
    t.fates[node->id].copy = clone_over(&t, node, is_late(&t, node) ? past_the_peak : as_it_was);
  }
  return ir_rewrite(t.to, NULL, NULL);
}
