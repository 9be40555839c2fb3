// Decides which nodes are roots, computed once, and which are inlined into their users.
//
// A node is inlined if each of its elements would then be computed about once, or if computing it
// again is cheaper than reading it. Views are index arithmetic, and are nearly always inlined.
#include "passes/schedule/steps.h"

// The most instructions an element that are worth repeating to save a store and a load.
#define MAX_RECOMPUTED_COST 10
// Bounds on one root's expression. They keep kernels small, and compile time linear.
#define MAX_TREE_NODES 96
#define MAX_VIEW_DEPTH 12
// A part of a tensor is small if it is no more than this share.
#define SMALL_SHARE 8
// A product with fewer results does not repay a launch that stores its operand.
#define MIN_LARGE_RESULTS 4096
// Bounds on concats that are never stored. Each piece of one is a loop nest to compile.
#define MAX_NESTED_PIECES 64
#define MAX_NESTING 8

typedef struct placing {
  // From the operands: what it takes to compute the node from stored values.
  bool cheap;
  int cost, view_depth;
  int64_t bytes;
  bool is_again; // it follows cheaply from a barrier, as what is computed again does
  int stage;     // the last contraction that it depends on, or 0

  // From the users.
  int users;
  int last_stage; // of theirs
  uint64_t path;  // names the root that needs it and the views on the way; 0 if nothing does
  int owner;      // that root
  bool shared;    // needed along several paths
  bool repeated;  // each element is read many times, as by an expand or a contraction
  bool feeds_varying;
  bool is_factor;    // of a large product, or of attention
  bool meets_weight; // as the first operand of a matmul on a CPU
  bool is_copied;    // as the second operand of such a matmul, which copies that into panels anyway
  int tree_nodes;    // of a root
  bool is_read;      // other than as a part of a concat, through slices and expands
  int placements;    // how many paths make it such a part
  int nesting;       // how many concats the longest of them passes
} placing;

static bool is_free_view(const ir_node *node) {
  return ir_class_of(node) == CLASS_VIEW && node->op != OP_GATHER;
}

// Users come first: a barrier is its operand's memory, so it passes on their need for row-major.
static void mark_forced_roots(const scheduling *s) {
  sched_value *values = s->block->values;
  for (int id = s->block->graph->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = s->block->graph->nodes.items[id];
    sched_kind kind = s->kinds[node->id];
    values[node->id].root |= sched_is_given(node) || !op_class_info(node->op).inlinable ||
                             node->op == OP_CHECK || node->op == OP_CONCAT || kind != STEP_KERNEL;
    for (int i = 0; node->op == OP_FUSED && i < node->input_count; i++)
      values[node->inputs[i]->id].root = true;
    // Only floats are staged for a product with quantized blocks. The rest is read as words.
    for (int i = node->input_count == 2; node->op == OP_BLOCK_MATMUL && i < node->input_count; i++)
      values[node->inputs[i]->id].root = values[node->inputs[i]->id].row_major = true;
    for (int i = 0; kind != STEP_KERNEL && i < node->input_count; i++) {
      sched_value *operand = &values[steps_operand(s, node, i)->id];
      operand->root = true;
      operand->row_major |= node->op != OP_BARRIER || (i == 0 && values[id].row_major);
    }
    values[node->id].row_major |= kind != STEP_KERNEL && node->op != OP_BARRIER;
  }
}

// A small part of a tensor is copied out before that is updated, or the whole would be.
static void mark_reads_of_updated(const scheduling *s) {
  const ir_nodes *nodes = &s->block->graph->nodes;
  bool *is_updated = ARENA_NEW(s->schedule->arena, bool, nodes->count);
  VEC_EACH (node, *nodes) {
    const ir_node *old = steps_updated_operand(*node);
    if (old) is_updated[old->id] = true;
  }
  VEC_EACH (each, *nodes) {
    const ir_node *node = *each;
    if (ir_class_of(node) != CLASS_VIEW || !is_updated[node->inputs[0]->id]) continue;
    if (ir_count(node) <= ir_count(node->inputs[0]) / SMALL_SHARE)
      sched_value_of(s->block, node)->root = true;
    else if (node->op == OP_RESHAPE || node->op == OP_PERMUTE)
      is_updated[node->id] = true;
  }
}

static bool repeats_operand(const ir_node *node, int index) {
  if (ir_class_of(node) == CLASS_CONTRACT || node->op == OP_EXPAND) return true;
  if (node->op == OP_UNFOLD) return ir_count(node) > ir_count(node->inputs[0]);
  if (node->op == OP_GATHER) return index == 0;
  return index == 1 && (node->op == OP_SLICE_AT || node->op == OP_UPDATE_AT);
}

static void measure(const scheduling *s, const ir_node *node, placing *all) {
  placing *p = &all[node->id];
  sched_value *value = sched_value_of(s->block, node);
  if (value->root) return;
  p->cost = ir_ops[node->op].cost;
  for (int i = 0; i < node->input_count; i++) {
    const ir_node *x = node->inputs[i];
    const placing *from = &all[x->id];
    if (i > 0 && x == node->inputs[i - 1]) continue;
    p->cost += from->cheap && !repeats_operand(node, i) ? from->cost : 0; // or it will be a root
    p->bytes += from->cheap ? from->bytes : ir_bytes(x);
    p->is_again |= x->op == OP_BARRIER || (from->cheap && from->is_again);
    if (from->cheap) p->view_depth = (int)max_i64(p->view_depth, from->view_depth);
  }
  p->bytes = is_free_view(node) ? min_i64(p->bytes, ir_bytes(node)) : p->bytes;
  p->view_depth += ir_class_of(node) == CLASS_VIEW;
  // A view that grows is dear to store, so its chain may run on for a while to a better place.
  bool grows = node->input_count && ir_count(node) > ir_count(node->inputs[0]);
  value->root = p->view_depth > (grows ? 2 : 1) * MAX_VIEW_DEPTH;
  bool reads_little = p->bytes <= ir_bytes(node) + ir_bytes(node) / 4;
  p->cheap =
      !value->root && (is_free_view(node) || (p->cost <= MAX_RECOMPUTED_COST && reads_little));
}

static void find_stage(const ir_node *node, placing *all) {
  placing *p = &all[node->id];
  if (ir_class_of(node) == CLASS_CONTRACT) p->stage = node->id;
  for (int i = 0; i < node->input_count; i++)
    p->stage = (int)max_i64(p->stage, all[node->inputs[i]->id].stage);
  for (int i = 0; i < node->input_count; i++) {
    placing *operand = &all[node->inputs[i]->id];
    operand->users += i == 0 || node->inputs[i] != node->inputs[i - 1];
    operand->last_stage = (int)max_i64(operand->last_stage, p->stage);
  }
}

static bool waits(const placing *p) { return p->last_stage > p->stage; }

typedef struct leaf_search {
  const ir_node *first;
  bool has_second, some_wait;
  int budget;
} leaf_search;

// Finds the values that would be stored for an elementwise node to read.
static void find_leaves(const scheduling *s, const ir_node *node, const placing *all, bool shared,
                        leaf_search *search) {
  for (int i = 0; i < node->input_count && --search->budget > 0; i++) {
    const ir_node *x = node->inputs[i];
    const placing *p = &all[x->id];
    int stage = all[node->id].stage;
    if (ir_count(x) < ir_count(node)) continue;
    // A product's residual or running total, which nothing needs after that.
    search->has_second |=
        p->stage && p->stage < stage && p->last_stage == stage && node->op == OP_ADD;
    if (p->stage != stage) continue;
    search->some_wait |= waits(p);
    bool is_shared = shared || p->users > 1;
    if (!sched_value_of(s->block, x)->root && (p->cheap || !is_shared))
      find_leaves(s, x, all, is_shared, search);
    else if (!search->first)
      search->first = x;
    else
      search->has_second |= x != search->first;
  }
}

// An activation's slope is wanted only by the backward pass. If it takes two values that nothing
// else needs by then, computing it at once leaves one to keep.
static bool is_better_early(const scheduling *s, const ir_node *node, const placing *all) {
  const placing *p = &all[node->id];
  leaf_search search = {.budget = MAX_TREE_NODES};
  if (p->stage == 0 || !waits(p) || ir_class_of(node) != CLASS_ELEMENTWISE) return false;
  find_leaves(s, node, all, false, &search);
  return search.has_second && !search.some_wait && search.budget > 0;
}

// It is better to read the operand than to store this.
static bool is_conversion_on_the_way(const ir_node *node) {
  return node->op == OP_CAST &&
         (sched_is_given(node->inputs[0]) || ir_bytes(node) > ir_bytes(node->inputs[0]));
}

// Each task of a product with a weight would widen all the rows again, for its few columns.
static bool is_better_wide(const ir_node *node, const placing *p) {
  return p->meets_weight && node->op == OP_CAST && dtype_is_half(ir_dtype(node->inputs[0])) &&
         !sched_is_given(node->inputs[0]);
}

// Attention's heads, side by side again. No strides describe that, and a product that reads it
// transposed would gather each element. So if there are several, it is stored in this order.
static bool merges_heads(const ir_node *node) {
  const ir_node *x = node->op == OP_RESHAPE ? node->inputs[0] : NULL;
  if (!x || x->op != OP_PERMUTE || ir_rank(node) == 0 || ir_dim(node, -1) <= ir_dim(x, -1))
    return false;
  int last = ir_rank(x) - 1;
  return x->attrs->order[last] == last && x->attrs->order[last - 1] != last - 1;
}

// They take half floats straight from memory, at fixed strides; and a library takes a bias so too.
static bool is_for_tensor_cores(const scheduling *s, const ir_node *node, const placing *p) {
  if (!s->options->target->has_tensor_cores || !dtype_is_half(ir_dtype(node))) return false;
  if (node->op == OP_RESHAPE) return p->is_factor && node->inputs[0]->op == OP_PERMUTE;
  return node->op == OP_CAST &&
         (p->is_factor || (p->repeated && ir_rank(node) == 1 && ir_count(node) > 1));
}

static bool is_large_product(const ir_node *node) {
  return (ir_class_of(node) == CLASS_CONTRACT || ir_class_of(node) == CLASS_COMPOSITE) &&
         ir_count(node) >= MIN_LARGE_RESULTS;
}

// A product that is quantized waits for a later one as bytes, and not as its sums.
static bool is_better_narrow(const ir_node *node, const placing *all) {
  const placing *p = &all[node->id];
  return node->op == OP_CAST && ir_dtype(node->inputs[0]) == PLAN_I32 &&
         ir_bytes(node) == ir_count(node) && ir_dtype(node) != PLAN_BOOL && p->stage > 0 &&
         all[p->owner].stage > p->stage;
}

static bool deserves_root(const scheduling *s, const ir_node *node, const placing *all) {
  const placing *p = &all[node->id];
  if (p->repeated && p->shared && merges_heads(node))
    return !sched_value_of(s->block, node)->invariant;
  if (is_free_view(node) || ir_class_of(node) == CLASS_LITERAL) return false;
  if (node->origin && node->origin->op == OP_DEQUANTIZE && s->options->target->has_thread_blocks)
    return false; // the weight stays narrow, and is decoded as tiles load it
  if (is_for_tensor_cores(s, node, p)) return true;
  if (p->is_copied && p->is_again && p->cheap && !p->shared) return false;
  if (p->repeated) return !is_conversion_on_the_way(node) || is_better_wide(node, p);
  if (!p->cheap && p->feeds_varying && sched_value_of(s->block, node)->invariant) return true;
  if (is_better_early(s, node, all) || is_better_narrow(node, all)) return true;
  return p->shared ? !p->cheap : all[p->owner].tree_nodes >= MAX_TREE_NODES;
}

// A concat that only goes into others, as where two axes are padded, has its pieces put straight
// into those (codegen/cpu/concat.c).
static bool is_nested(const scheduling *s, const ir_node *node, const placing *p) {
  return node->op == OP_CONCAT && s->kinds[node->id] == STEP_KERNEL && !p->is_read &&
         !s->options->target->has_thread_blocks && p->nesting < MAX_NESTING &&
         (int64_t)p->placements * node->input_count <= MAX_NESTED_PIECES &&
         !(p->feeds_varying && sched_value_of(s->block, node)->invariant);
}

static void tell_parts(const scheduling *s, const ir_node *node, placing *all) {
  const placing *p = &all[node->id];
  bool is_root = sched_value_of(s->block, node)->root, joins = node->op == OP_CONCAT;
  bool places = joins ? s->kinds[node->id] == STEP_KERNEL
                      : (node->op == OP_SLICE || node->op == OP_EXPAND) && !is_root && !p->is_read;
  for (int i = 0; i < node->input_count; i++) {
    placing *part = &all[steps_operand(s, node, i)->id];
    part->is_read |= !places;
    part->placements =
        (int)min_i64(part->placements + (is_root ? 1 : p->placements), MAX_NESTED_PIECES + 1);
    part->nesting = (int)max_i64(part->nesting, (is_root ? 0 : p->nesting) + joins);
  }
}

static void tell_operands(const scheduling *s, const ir_node *node, placing *all) {
  const sched_value *value = sched_value_of(s->block, node);
  placing *p = &all[node->id];
  if (value->root) {
    p->path = hash_mix(1, (uint64_t)node->id) | 1;
    p->owner = node->id;
    p->shared = p->repeated = p->is_factor = p->is_copied = false;
  }
  all[p->owner].tree_nodes += ir_class_of(node) != CLASS_LITERAL;
  bool moves = ir_class_of(node) != CLASS_ELEMENTWISE && node->op != OP_RESHAPE;
  for (int i = 0; i < node->input_count; i++) {
    placing *operand = &all[steps_operand(s, node, i)->id];
    uint64_t path =
        moves ? hash_mix(hash_mix(p->path, (uint64_t)node->id), (uint64_t)i) | 1 : p->path;
    operand->shared |= p->shared || (operand->path && operand->path != path);
    operand->repeated |= p->repeated || repeats_operand(node, i);
    operand->feeds_varying |= !value->invariant || (!value->root && p->feeds_varying);
    operand->is_factor |= p->is_factor || is_large_product(node);
    operand->meets_weight |= node->op == OP_MATMUL && i == 0 && !value->invariant &&
                             sched_value_of(s->block, node->inputs[1])->invariant &&
                             !s->options->target->has_thread_blocks;
    operand->is_copied = node->op == OP_MATMUL
                             ? i == 1 && dtype_is_float(ir_dtype(node)) && !value->invariant &&
                                   !s->options->target->has_thread_blocks
                             : p->is_copied && !repeats_operand(node, i);
    operand->path = path;
    operand->owner = p->owner;
  }
}

void steps_choose_roots(const scheduling *s) {
  const ir_nodes *nodes = &s->block->graph->nodes;
  mark_forced_roots(s);
  if (s->options->goal == GOAL_INTERP) return;
  mark_reads_of_updated(s);
  placing *all = ARENA_NEW(s->schedule->arena, placing, nodes->count);
  VEC_EACH (node, *nodes) measure(s, *node, all);
  VEC_EACH (node, *nodes) find_stage(*node, all);
  for (int id = nodes->count - 1; id >= 0; id--) {
    const ir_node *node = nodes->items[id];
    sched_value *value = &s->block->values[id];
    if (!value->root && !all[id].path) continue; // only OpenBLAS read it, and looked through it
    value->root = value->root ? !is_nested(s, node, &all[id]) : deserves_root(s, node, all);
    tell_parts(s, node, all);
    tell_operands(s, node, all);
  }

  // A reshape of memory that no kernel wrote is that same memory.
  VEC_EACH (each, *nodes) {
    const ir_node *node = *each;
    if (node->op != OP_RESHAPE || !s->block->values[node->id].root) continue;
    if (sched_is_given(node->inputs[0]) || s->block->values[node->inputs[0]->id].row_major)
      s->kinds[node->id] = STEP_ALIAS;
  }
}
