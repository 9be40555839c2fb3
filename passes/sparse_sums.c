#include "ir/rewrite.h"
#include "passes/transforms/body.h"
#include "passes/updates.h"

#include <stdlib.h>

// Fewer pads than this are as well added in the kernel that uses their sum.
#define LEAST_JOINED 8
// A part is worth a kernel of its own if it is no more than this share of a whole that is not tiny.
#define SMALL_SHARE 8
#define LEAST_WHOLE 64
// Smaller or narrower gates are left as pads, which fuse with more.
#define LEAST_GATES 1024
#define LEAST_GATE_LENGTH 8

static ir_node *sum_terms(ir_nodes terms);

static ir_node *plus(ir_node *total, ir_node *term) { return total ? ir_add(total, term) : term; }

static ir_node *update(ir_op op, int64_t axis, ir_node *x, ir_node *index, ir_node *part) {
  return ir_record(x->graph,
                   &(ir_node){op, IR_INPUTS(x, index, part), .attrs = &(ir_attrs){.axis = axis}});
}

// x, with `part` added to the run from `start`.
static ir_node *add_at(ir_node *x, int64_t axis, ir_node *start, ir_node *part) {
  ir_node *old = ir_apply(OP_SLICE_AT, x, start, &(ir_attrs){.axis = axis}, ir_shape(part));
  return update(OP_UPDATE_AT, axis, x, start, ir_add(old, part));
}

// ---- Pads ----

// The first axis along which a term is zeros around a part of half its length or less; or -1.
static int padded_axis(const ir_node *x) {
  for (int i = 0; x->op == OP_PAD && x->value.integer == 0 && i < ir_rank(x); i++)
    if (2 * ir_dim(x->inputs[0], i) <= ir_dim(x, i) && ir_count(x->inputs[0])) return i;
  return -1;
}

typedef struct piece {
  int64_t start, step, length;
  ir_node *part; // padded along the other axes
} piece;

static piece piece_of(const ir_node *pad, int axis) {
  ir_attrs others = *pad->attrs;
  plan_shape shape = *ir_shape(pad);
  piece p = {others.start[axis], others.step[axis], ir_dim(pad->inputs[0], axis), pad->inputs[0]};
  if (p.length == 1) p.step = 1;
  others.start[axis] = 0;
  others.step[axis] = 1;
  shape.dims[axis] = p.length;
  bool moves = !shape_equal(&shape, ir_shape(p.part));
  for (int i = 0; i < shape.rank; i++) moves |= others.start[i] != 0;
  if (moves) p.part = ir_apply(OP_PAD, p.part, NULL, &others, &shape);
  return p;
}

static int by_place(const void *a, const void *b) {
  const piece *x = a, *y = b;
  const int64_t differences[] = {x->start - y->start, x->length - y->length, x->step - y->step,
                                 x->part->id - y->part->id};
  for (int i = 0; i < COUNT_OF(differences); i++)
    if (differences[i]) return differences[i] < 0 ? -1 : 1;
  return 0;
}

// Sorts the pieces, and sums those that have one place. Returns how many are left.
static int merge_pieces(arena *a, piece *pieces, int count) {
  qsort(pieces, (size_t)count, sizeof *pieces, by_place);
  int merged = 0;
  for (int i = 0; i < count; merged++) {
    piece first = pieces[i];
    ir_nodes parts = {0};
    for (; i < count && pieces[i].start == first.start && pieces[i].length == first.length &&
           pieces[i].step == first.step;
         i++)
      VEC_PUSH(a, parts, pieces[i].part);
    first.part = sum_terms(parts);
    pieces[merged] = first;
  }
  return merged;
}

static ir_node *scatter_pieces(const ir_node *like, int axis, const piece *pieces, int count) {
  arena *a = like->graph->arena;
  ir_nodes parts = {0};
  VEC(int64_t) places = {0};
  for (const piece *p = pieces; p < pieces + count; p++) {
    VEC_PUSH(a, parts, p->part);
    for (int64_t i = 0; i < p->length; i++) VEC_PUSH(a, places, p->start + i * p->step);
  }
  ir_node *source = ir_concat(parts.items, count, axis);
  ir_type line = {PLAN_I64, *ir_shape(like)};
  for (int i = 0; i < line.shape.rank; i++) line.shape.dims[i] = i == axis ? places.count : 1;
  ir_node *index = ir_expand(ir_constant(like->graph, &line, places.items), ir_shape(source));
  return update(OP_SCATTER_ADD, axis, ir_like(like, 0), index, source);
}

static ir_node *join_pads(ir_nodes pads, int axis) {
  const ir_node *like = pads.items[0];
  arena *a = like->graph->arena;
  piece *pieces = ARENA_NEW(a, piece, pads.count);
  for (int i = 0; i < pads.count; i++) pieces[i] = piece_of(pads.items[i], axis);
  int count = merge_pieces(a, pieces, pads.count);
  ir_nodes parts = {0};
  plan_shape gap = *ir_shape(like);
  int64_t end = 0;
  for (int i = 0; i <= count; i++) {
    gap.dims[axis] = (i < count ? pieces[i].start : ir_dim(like, axis)) - end;
    if (gap.dims[axis] < 0 || (i < count && pieces[i].step != 1))
      return scatter_pieces(like, axis, pieces, count);
    if (gap.dims[axis]) {
      ir_node *zeros = ir_fill(like->graph, ir_dtype(like), &gap, (ir_scalar){0});
      VEC_PUSH(a, parts, zeros);
    }
    if (i == count) break;
    VEC_PUSH(a, parts, pieces[i].part);
    end = pieces[i].start + pieces[i].length;
  }
  return ir_concat(parts.items, parts.count, axis);
}

// Lists the terms of a short sum, if they are all pads of one shape along one axis.
static bool find_like_pads(ir_node *x, int depth, ir_nodes *pads) {
  if (x->op == OP_ADD)
    return depth < LEAST_JOINED && find_like_pads(x->inputs[0], depth + 1, pads) &&
           find_like_pads(x->inputs[1], depth + 1, pads);
  if (padded_axis(x) < 0 || pads->count == LEAST_JOINED) return false;
  VEC_PUSH(x->graph->arena, *pads, x);
  return shape_equal(ir_shape(x->inputs[0]), ir_shape(pads->items[0]->inputs[0]));
}

// The gradient of a tensor that was cut into equal parts, as a cell's gates are. Under the pads'
// masks, each element would compute every part. NULL if the sum is not that.
static ir_node *join_gates(ir_node *sum) {
  ir_nodes pads = {0};
  if (ir_count(sum) < LEAST_GATES || !find_like_pads(sum, 0, &pads)) return NULL;
  int axis = padded_axis(pads.items[0]);
  int64_t length = ir_dim(pads.items[0]->inputs[0], axis), taken = 0;
  if (ir_dim(sum, axis) != pads.count * length || length < LEAST_GATE_LENGTH) return NULL;
  VEC_EACH (pad, pads) {
    const ir_attrs *attrs = (*pad)->attrs;
    const ir_node *part = (*pad)->inputs[0];
    if (ir_class_of(part) != CLASS_ELEMENTWISE || part->input_count < 2 || attrs->step[axis] != 1 ||
        attrs->start[axis] % length || attrs->start[axis] < 0 ||
        attrs->start[axis] >= ir_dim(sum, axis))
      return NULL;
    taken |= 1 << attrs->start[axis] / length;
  }
  return taken == (1 << pads.count) - 1 ? join_pads(pads, axis) : NULL;
}

// ---- Terms ----

static bool is_small_part(const ir_node *part, const ir_node *whole) {
  return ir_count(whole) >= LEAST_WHOLE && ir_count(part) <= ir_count(whole) / SMALL_SHARE;
}

static bool is_on_zeros(const ir_node *x) {
  return (x->op == OP_UPDATE_AT || x->op == OP_SCATTER_ADD) && ir_is_number(x->inputs[0], 0) &&
         is_small_part(x->inputs[2], x);
}

static bool is_large_scatter(const ir_node *x) {
  return x->op == OP_SCATTER_ADD && ir_is_number(x->inputs[0], 0) && !is_on_zeros(x) &&
         !dtype_is_half(ir_dtype(x));
}

static bool is_small_run(const ir_node *x) {
  int axis = padded_axis(x);
  return axis >= 0 && x->attrs->step[axis] == 1 && ir_count(x) >= LEAST_WHOLE &&
         ir_dim(x->inputs[0], axis) <= ir_dim(x, axis) / SMALL_SHARE;
}

// Whether the term is in memory that an update may take over.
static bool is_running_total(const ir_node *x) {
  return x->op == OP_ARG || x->op == OP_RESULT || op_is_partial_update(x->op);
}

static ir_node *add_part(ir_node *total, ir_node *term) {
  if (term->op == OP_SCATTER_ADD)
    return ir_clone(term->graph, term, (ir_node *[]){total, term->inputs[1], term->inputs[2]});
  if (term->op == OP_UPDATE_AT)
    return add_at(total, term->attrs->axis, term->inputs[1], term->inputs[2]);
  int axis = padded_axis(term);
  piece p = piece_of(term, axis);
  ir_node *start =
      ir_fill(term->graph, PLAN_I64, &(plan_shape){0}, (ir_scalar){.integer = p.start});
  return add_at(total, axis, start, p.part);
}

// Takes out of `terms` the reshapes of sparse terms that have the first such one's shape, and
// gives their sum; or NULL.
static ir_node *sum_reshaped(ir_nodes *terms) {
  ir_nodes inner = {0}, rest = {0};
  const ir_node *like = terms->items[0];
  VEC_EACH (term, *terms) {
    ir_node *x = (*term)->op == OP_RESHAPE ? (*term)->inputs[0] : NULL;
    bool joins = x && (padded_axis(x) >= 0 || is_on_zeros(x) || is_large_scatter(x)) &&
                 (!inner.count || shape_equal(ir_shape(x), ir_shape(inner.items[0])));
    VEC_PUSH(like->graph->arena, *(joins ? &inner : &rest), joins ? x : *term);
  }
  if (inner.count < (inner.count && is_large_scatter(inner.items[0]) ? 2 : LEAST_JOINED))
    return NULL;
  *terms = rest;
  return ir_reshape(sum_terms(inner), ir_shape(like));
}

// Takes out of `terms` the large scatters onto zeros, as from an interpolation's taps, and gives
// their sum; or NULL. Those with one index become one, and each goes on top of the last.
static ir_node *sum_scatters(ir_nodes *terms, arena *a) {
  ir_nodes scatters = {0}, rest = {0};
  VEC_EACH (term, *terms) VEC_PUSH(a, *(is_large_scatter(*term) ? &scatters : &rest), *term);
  if (scatters.count < 2) return NULL;
  *terms = rest;
  ir_node *total = scatters.items[0]->inputs[0];
  while (scatters.count) {
    ir_node *first = scatters.items[0], *index = first->inputs[1];
    ir_nodes sources = {0}, others = {0};
    VEC_EACH (each, scatters) {
      bool joins = (*each)->inputs[1] == index && ir_attrs_equal((*each)->attrs, first->attrs);
      VEC_PUSH(a, *(joins ? &sources : &others), joins ? (*each)->inputs[2] : *each);
    }
    total = ir_clone(first->graph, first, (ir_node *[]){total, index, sum_terms(sources)});
    scatters = others;
  }
  return total;
}

// NULL if there is nothing to gain.
static ir_node *sum_sparsely(ir_nodes terms) {
  if (!terms.items) return NULL;
  arena *a = terms.items[0]->graph->arena;
  ir_node *total = sum_reshaped(&terms), *scattered = sum_scatters(&terms, a);
  if (scattered) total = plus(total, scattered);
  ir_nodes pads[PLAN_MAX_RANK] = {{0}}, loose = {0}, parts = {0};
  VEC_EACH (term, terms) {
    int axis = padded_axis(*term);
    ir_nodes *kind = axis >= 0 ? &pads[axis] : &loose;
    VEC_PUSH(a, *kind, *term);
  }
  for (int axis = 0; axis < PLAN_MAX_RANK; axis++) {
    if (pads[axis].count >= LEAST_JOINED)
      total = plus(total, join_pads(pads[axis], axis));
    else
      nodes_append(a, &loose, pads[axis]);
  }
  int updates = 0, wholes = total != NULL;
  bool has_total = false;
  VEC_EACH (term, loose) {
    updates += is_on_zeros(*term);
    wholes += !is_on_zeros(*term) && !is_small_run(*term);
    has_total |= !is_on_zeros(*term) && is_running_total(*term);
  }
  bool in_place = updates > 1 || (has_total && wholes == 1 && loose.count > 1);
  if (!total && !in_place) return NULL;
  VEC_EACH (term, loose) {
    if (in_place && (is_on_zeros(*term) || is_small_run(*term)))
      VEC_PUSH(a, parts, *term);
    else
      total = plus(total, *term);
  }
  VEC_EACH (part, parts) total = total ? add_part(total, *part) : *part;
  return total;
}

static ir_node *sum_terms(ir_nodes terms) {
  ir_node *total = terms.count > 1 ? sum_sparsely(terms) : NULL;
  if (total) return total;
  VEC_EACH (term, terms) total = plus(total, *term);
  return total;
}

// ---- The rule ----

typedef struct sums {
  const ir_graph *graph;
  bool *is_term; // by id: an operand of an addition
} sums;

static bool are_of(const void *item, const void *graph) {
  return ((const sums *)item)->graph == graph;
}

// Whether an addition is only a step of a longer sum.
static bool is_partial_sum(const ir_rewriter *r, const ir_node *x) {
  if (x->op != OP_ADD || r->uses[x->id] != 1) return false;
  arena *a = r->to->arena;
  uint64_t hash = hash_mix(0, (uintptr_t)r->from);
  sums *known = map_find(r->context, hash, are_of, r->from);
  if (!known) {
    known =
        arena_copy(a, &(sums){r->from, ARENA_NEW(a, bool, r->from->nodes.count)}, sizeof *known);
    VEC_EACH (node, r->from->nodes)
      for (int i = 0; (*node)->op == OP_ADD && i < 2; i++)
        known->is_term[(*node)->inputs[i]->id] = true;
    map_add(a, r->context, hash, known);
  }
  return known->is_term[x->id];
}

// select(p, x with a part changed, x) changes that part alone, or not.
static ir_node *select_part(ir_node *node) {
  ir_node *p = node->inputs[0];
  while (p->op == OP_EXPAND || p->op == OP_RESHAPE) p = p->inputs[0];
  for (int side = 1; side < 3 && ir_count(p) == 1; side++) {
    ir_node *changed = node->inputs[side], *x = node->inputs[3 - side];
    if (changed->op != OP_UPDATE_AT || changed->inputs[0] != x ||
        !is_small_part(changed->inputs[2], x))
      continue;
    ir_node *start = changed->inputs[1], *part = changed->inputs[2];
    ir_node *old = ir_apply(OP_SLICE_AT, x, start, changed->attrs, ir_shape(part));
    part =
        ir_select(ir_reshape(p, &(plan_shape){0}), side == 1 ? part : old, side == 1 ? old : part);
    return update(OP_UPDATE_AT, changed->attrs->axis, x, start, part);
  }
  return node;
}

// Padding on two axes is recorded as two pads, each of which would have a mask and a select.
static ir_node *merge_pads(ir_node *node) {
  const ir_node *inner = node->inputs[0];
  if (inner->op != OP_PAD || inner->value.integer != node->value.integer) return node;
  ir_attrs attrs = *node->attrs;
  for (int i = 0; i < ir_rank(node); i++) {
    if (attrs.step[i] != 1) return node;
    attrs.start[i] += inner->attrs->start[i];
    attrs.step[i] = inner->attrs->step[i];
  }
  return ir_record(node->graph, &(ir_node){OP_PAD, IR_INPUTS(inner->inputs[0]), .type = node->type,
                                           .attrs = &attrs, .value = node->value});
}

// An update of nearly all of an axis, as of a grid's interior, saves nothing by being in place. As
// a select it joins the kernels around it.
static ir_node *select_most(ir_node *node) {
  ir_node *x = node->inputs[0], *start = node->inputs[1], *part = node->inputs[2];
  int axis = (int)node->attrs->axis;
  int64_t rest = ir_dim(x, axis) - ir_dim(part, axis), before = start->value.integer;
  if (start->op != OP_FILL || before < 0 || before > rest || rest > ir_dim(x, axis) / SMALL_SHARE)
    return node;
  plan_shape line = *ir_shape(part);
  for (int i = 0; i < line.rank; i++) line.dims[i] = i == axis ? line.dims[i] : 1;
  ir_node *inside = ir_fill(x->graph, PLAN_BOOL, &line, (ir_scalar){.integer = 1});
  return ir_select(ir_pad(inside, axis, before, rest - before, 0),
                   ir_pad(part, axis, before, rest - before, 0), x);
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, ir_node *node) {
  if (old->op == OP_PAD) return merge_pads(node);
  if (old->op == OP_UPDATE_AT) return select_most(node);
  if (old->op == OP_SELECT) return select_part(node);
  if (old->op != OP_ADD || is_partial_sum(r, old)) return node;
  arena *a = r->to->arena;
  ir_nodes pending = nodes_one(a, (ir_node *)old), terms = {0};
  while (pending.count) {
    const ir_node *x = pending.items[--pending.count];
    if (x != old && !is_partial_sum(r, x)) {
      VEC_PUSH(a, terms, r->copies[x->id]);
      continue;
    }
    VEC_PUSH(a, pending, x->inputs[1]);
    VEC_PUSH(a, pending, x->inputs[0]);
  }
  ir_node *total = sum_sparsely(terms);
  if (!total) total = join_gates(node);
  return total ? total : node;
}

ir_graph *updates_from_sums(ir_graph *g, const pass_options *options) {
  (void)options;
  return ir_rewrite(g, rule, &(map){0});
}
