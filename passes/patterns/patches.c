#include "passes/patterns/patches.h"

#define MAX_CHAIN 16

// ---- Strands ----

void strands_add(strands *s, int label, int64_t length) {
  if (length == 1) return;
  s->labels[s->count] = label;
  s->lengths[s->count++] = length;
}

static void strands_append(strands *s, strands more) {
  for (int i = 0; i < more.count; i++) strands_add(s, more.labels[i], more.lengths[i]);
}

strands strands_of_axes(const strands *all, const plan_shape *shape, ir_axes axes) {
  strands picked = {0};
  for (int axis = 0, at = 0; axis < shape->rank; axis++)
    for (int64_t covered = 1; covered < shape->dims[axis]; covered *= all->lengths[at++])
      if (axes_has(axes, axis)) strands_add(&picked, all->labels[at], all->lengths[at]);
  return picked;
}

ir_node *strands_rearrange(ir_node *x, const strands *from, const strands *to,
                           const plan_shape *shape) {
  int64_t order[MAX_STRANDS] = {0};
  for (int i = 0; i < to->count; i++)
    while (from->labels[order[i]] != to->labels[i]) order[i]++;
  plan_shape spread = plan_shape_of(from->count, from->lengths);
  return ir_reshape(ir_permute(ir_reshape(x, &spread), order), shape);
}

// ---- Following the views, from the source outwards ----

static bool open_window(patches *p, int axis, int64_t size, int64_t stride, int64_t dilation) {
  if (axis >= TAPS || axes_has(p->windowed, axis)) return false;
  p->windowed |= axes_one(axis);
  p->windows[axis].size = size;
  p->windows[axis].stride = stride;
  p->windows[axis].dilation = dilation;
  return true;
}

// Splitting an axis in two makes windows that don't overlap.
static bool follow_reshape(patches *p, const plan_shape *shape) {
  strands from = p->strands;
  p->strands.count = 0;
  for (int axis = 0, at = 0; axis < shape->rank; axis++) {
    for (int64_t left = shape->dims[axis]; left > 1;) {
      int64_t length = from.lengths[at], taken = min_i64(left, length);
      if (left % taken || length % taken) return false;
      if (taken < length && !open_window(p, from.labels[at], length / taken, length / taken, 1))
        return false;
      strands_add(&p->strands, from.labels[at], taken);
      left /= taken;
      from.lengths[at] /= taken;
      from.labels[at] += TAPS;
      at += taken == length;
    }
  }
  return true;
}

static void follow_permute(patches *p, const ir_node *node) {
  strands permuted = {0};
  for (int i = 0; i < ir_rank(node); i++)
    strands_append(&permuted, strands_of_axes(&p->strands, ir_shape(node->inputs[0]),
                                              axes_one((int)node->attrs->order[i])));
  p->strands = permuted;
}

static bool follow_unfold(patches *p, const ir_node *node, double padding) {
  const ir_window *w = &node->attrs->window;
  const plan_shape *shape = ir_shape(node->inputs[0]);
  int first = shape->rank - (int)w->rank;
  strands result = strands_of_axes(&p->strands, shape, axes_all(first)), taps = {0};
  if (window_is_padded(w) && node->value.real != padding) return false;
  for (int i = 0; i < w->rank; i++) {
    strands own = strands_of_axes(&p->strands, shape, axes_one(first + i));
    if (own.count != 1 || !open_window(p, own.labels[0], w->size[i], w->stride[i], w->dilation[i]))
      return false;
    p->windows[own.labels[0]].before += w->before[i];
    p->windows[own.labels[0]].after += w->after[i];
    strands_add(&result, own.labels[0], ir_dim(node, first + i));
    strands_add(&taps, own.labels[0] + TAPS, w->size[i]);
  }
  strands_append(&result, taps);
  p->strands = result;
  p->unfolded = true;
  return true;
}

// Takes a pad below the windows into them, if it pads nothing else.
static bool absorb_pad(patches *p, double padding) {
  const ir_node *pad = p->source;
  if (pad->op != OP_PAD || pad->value.real != padding || ir_count(pad->inputs[0]) == 0)
    return false;
  for (int i = 0; i < ir_rank(pad); i++)
    if (pad->attrs->step[i] != 1 ||
        (ir_dim(pad, i) != ir_dim(pad->inputs[0], i) && !axes_has(p->windowed, i)))
      return false;
  for (int i = 0; i < ir_rank(pad); i++) {
    p->windows[i].before += pad->attrs->start[i];
    p->windows[i].after += ir_dim(pad, i) - ir_dim(pad->inputs[0], i) - pad->attrs->start[i];
  }
  p->source = pad->inputs[0];
  return true;
}

// The chain runs down to the first unfold and the permutes below it, or else to one reshape.
static int collect_chain(ir_node *view, ir_node **out_chain) {
  int used = view->op == OP_RESHAPE;
  bool is_below_unfold = false;
  for (int length = 0; length < MAX_CHAIN; view = view->inputs[0]) {
    if (view->op != OP_RESHAPE && view->op != OP_PERMUTE && view->op != OP_UNFOLD) break;
    out_chain[length++] = view;
    is_below_unfold = view->op == OP_UNFOLD || (is_below_unfold && view->op == OP_PERMUTE);
    if (is_below_unfold) used = length;
  }
  return used;
}

bool patches_find(ir_node *view, double padding, patches *out_patches) {
  ir_node *chain[MAX_CHAIN];
  int length = collect_chain(view, chain);
  if (length == 0 || ir_count(view) == 0 || !dtype_is_float(ir_dtype(view))) return false;
  patches *p = out_patches;
  *p = (patches){chain[length - 1]->inputs[0]};
  if (ir_count(p->source) == 0) return false;
  for (int i = 0; i < ir_rank(p->source); i++) strands_add(&p->strands, i, ir_dim(p->source, i));
  for (int i = length - 1; i >= 0; i--) {
    if (chain[i]->op == OP_PERMUTE) follow_permute(p, chain[i]);
    if (chain[i]->op == OP_RESHAPE && !follow_reshape(p, ir_shape(chain[i]))) return false;
    if (chain[i]->op == OP_UNFOLD && !follow_unfold(p, chain[i], padding)) return false;
  }
  while (absorb_pad(p, padding)) continue;
  return p->windowed && __builtin_popcount(p->windowed) <= IR_MAX_WINDOW;
}

ir_window patches_window(const patches *p) {
  ir_window w = {0};
  for (int axis = 0; axis < PLAN_MAX_RANK; axis++) {
    if (!axes_has(p->windowed, axis)) continue;
    const struct patch_window *own = &p->windows[axis];
    w.size[w.rank] = own->size;
    w.stride[w.rank] = own->stride;
    w.dilation[w.rank] = own->dilation;
    w.before[w.rank] = own->before;
    w.after[w.rank++] = own->after;
  }
  return w;
}
