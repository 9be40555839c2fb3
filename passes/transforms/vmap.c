// A batched value has the batch as a new first axis; a value that is the same for every slice stays
// as it is. So a copy is batched exactly when it has one more axis than its original. Most ops take
// the new axis as one more that they leave alone.
#include "passes/transforms/vmap.h"

#include "ir/linalg/linalg.h"
#include "ir/small.h"
#include "passes/transforms/flow.h"

typedef struct batch {
  arena *scratch;
  ir_graph *graph; // where the copies go
  int64_t size;
} batch;

static bool is_batched(const ir_node *copy, const ir_node *old) {
  return ir_rank(copy) > ir_rank(old);
}

static bool *batched_flags(const batch *b, ir_nodes copies, ir_nodes olds) {
  bool *flags = ARENA_NEW(b->scratch, bool, copies.count);
  for (int i = 0; i < copies.count; i++) flags[i] = is_batched(copies.items[i], olds.items[i]);
  return flags;
}

static plan_shape batched_shape(const batch *b, const ir_node *old) {
  plan_shape shape = *ir_shape(old);
  shape_insert(&shape, 0, b->size);
  return shape;
}

// `copy`, batched whether it was or not.
static ir_node *lift(const batch *b, ir_node *copy, const ir_node *old) {
  plan_shape shape = batched_shape(b, old);
  return ir_expand(copy, &shape);
}

// Lifts the flagged copies, or all of them if `flags` is NULL.
static ir_nodes lift_all(const batch *b, ir_nodes copies, ir_nodes olds, const bool *flags) {
  ir_nodes lifted = nodes_join(b->scratch, copies, (ir_nodes){0});
  for (int i = 0; i < copies.count; i++)
    if (!flags || flags[i]) lifted.items[i] = lift(b, copies.items[i], olds.items[i]);
  return lifted;
}

// ---- Plain nodes ----

static bool takes_axis(ir_op op) {
  return op == OP_CONCAT || op == OP_GATHER || op == OP_SLICE_AT || op == OP_FFT ||
         ir_ops[op].class == CLASS_SERIAL;
}

static ir_attrs shifted_attrs(const ir_node *old) {
  ir_attrs attrs = *old->attrs;
  attrs.axes <<= 1;
  attrs.axis += takes_axis(old->op);
  bool places = old->op == OP_SLICE || old->op == OP_PAD;
  for (int i = ir_rank(old); i >= 0 && (places || old->op == OP_PERMUTE); i--) {
    if (places) {
      attrs.start[i] = i ? attrs.start[i - 1] : 0;
      attrs.step[i] = i ? attrs.step[i - 1] : 1;
    } else {
      attrs.order[i] = i ? attrs.order[i - 1] + 1 : 0;
    }
  }
  return attrs;
}

static ir_node *record_like(const ir_node *old, ir_op op, ir_nodes inputs, const ir_attrs *attrs,
                            plan_shape shape) {
  ir_node sketch = {op,
                    .inputs = inputs.items,
                    .input_count = inputs.count,
                    .value = old->value,
                    .type = &(ir_type){ir_dtype(old), shape},
                    .attrs = old->attrs == &ir_no_attrs && !takes_axis(op) ? NULL : attrs};
  return ir_record(inputs.items[0]->graph, &sketch);
}

static ir_node *batch_plain(const batch *b, const ir_node *old, ir_op op, ir_nodes lifted) {
  ir_attrs attrs = shifted_attrs(old);
  return record_like(old, op, lifted, &attrs, batched_shape(b, old));
}

// With a start for each slice, a run becomes a list of indices.
static ir_node *batch_run(const batch *b, const ir_node *old, ir_nodes inputs) {
  ir_nodes lifted = lift_all(b, inputs, nodes_operands(old), (bool[]){true, false, true});
  if (!is_batched(inputs.items[1], old->inputs[1])) return batch_plain(b, old, old->op, lifted);
  const ir_node *run = old->op == OP_SLICE_AT ? old : old->inputs[2];
  int64_t axis = old->attrs->axis, last = ir_dim(old->inputs[0], axis) - ir_dim(run, axis);
  ir_node *start = ir_with(OP_MAX, ir_cast(inputs.items[1], PLAN_I64), 0);
  for (int i = 0; i < ir_rank(run); i++) start = ir_unsqueeze(start, 1);
  plan_shape shape = batched_shape(b, run);
  lifted.items[1] = ir_add(ir_with(OP_MIN, start, (double)last),
                           ir_iota(b->graph, PLAN_I64, &shape, (int)axis + 1));
  return batch_plain(b, old, old->op == OP_SLICE_AT ? OP_GATHER : OP_SCATTER, lifted);
}

// `old`'s shape, with the batch as the outer part of `axis`.
static plan_shape folded_shape(const batch *b, const ir_node *old, int axis) {
  plan_shape shape = *ir_shape(old);
  shape.dims[axis] *= b->size;
  return shape;
}

// Records `old` with the batch folded into an axis of the result and of each operand (-1: none).
static ir_node *batch_folded(const batch *b, const ir_node *old, ir_nodes inputs,
                             const ir_attrs *attrs, const int *axes, int result_axis) {
  ir_nodes folded = nodes_join(b->scratch, inputs, (ir_nodes){0});
  for (int i = 0; i < inputs.count; i++) {
    if (axes[i] < 0) continue;
    plan_shape shape = folded_shape(b, old->inputs[i], axes[i]);
    ir_node *lifted = lift(b, inputs.items[i], old->inputs[i]);
    folded.items[i] = ir_reshape(ir_move_axis(lifted, 0, axes[i]), &shape);
  }
  ir_node *y = record_like(old, old->op, folded, attrs, folded_shape(b, old, result_axis));
  plan_shape split = *ir_shape(old);
  shape_insert(&split, result_axis, b->size);
  return ir_move_axis(ir_reshape(y, &split), result_axis, 0);
}

// With shared weights the slices are more images. With weights for each, they are more groups.
static ir_node *batch_conv(const batch *b, const ir_node *old, ir_nodes inputs) {
  bool gives_weights = old->op == OP_CONV_WEIGHT;
  if (!gives_weights && !is_batched(inputs.items[1], old->inputs[1]))
    return batch_folded(b, old, inputs, old->attrs, (int[]){0, -1}, 0);
  ir_attrs attrs = *old->attrs;
  attrs.groups *= b->size;
  return batch_folded(b, old, inputs, &attrs, (int[]){1, gives_weights}, !gives_weights);
}

// A shared matrix on either side gives one large product.
static ir_node *batch_matmul(ir_node *left, ir_node *right) {
  if (ir_rank(left) > 2) return ir_matmul(left, right);
  return ir_transpose(ir_matmul(ir_transpose(right), ir_transpose(left)));
}

static ir_node *batch_node(const batch *b, const ir_node *old, ir_nodes inputs) {
  // The gradient of one slice, which is clipped by itself, is not the one that ranks share.
  if (old->attrs->implicit) return inputs.items[0];
  switch (old->op) {
  case OP_MATMUL: return batch_matmul(inputs.items[0], inputs.items[1]);
  case OP_TRIANGULAR_SOLVE: return linalg_solving(old, inputs.items[0], NULL, inputs.items[1]);
  case OP_SOLVE:
  case OP_LEAST_SQUARES:
    return linalg_solving(old, inputs.items[0], inputs.items[1], inputs.items[2]);
  case OP_CONV:
  case OP_CONV_INPUT:
  case OP_CONV_WEIGHT: return batch_conv(b, old, inputs);
  case OP_SLICE_AT:
  case OP_UPDATE_AT: return batch_run(b, old, inputs);
  case OP_MAX_POOL:
  case OP_SUM_POOL:
  case OP_POOL_WINNER:
  case OP_UNPOOL: // images stay images, which is what the pooling patterns look for
    if (ir_rank(old) == old->attrs->window.rank) break;
    return batch_folded(b, old, inputs, old->attrs, (int[]){0, 0}, 0);
  default: break;
  }
  if (ir_class_of(old) == CLASS_MARK)
    return record_like(old, old->op, inputs, NULL, *ir_shape(old));
  return batch_plain(b, old, old->op, lift_all(b, inputs, nodes_operands(old), NULL));
}

// ---- Bodies ----

static ir_nodes batch_control(const batch *b, const ir_node *old, ir_nodes inputs);

static bool any_batched(const ir_node *old, ir_nodes inputs) {
  for (int i = 0; i < inputs.count; i++)
    if (is_batched(inputs.items[i], old->inputs[i])) return true;
  return false;
}

// Copies `body` onto `args`, some of them batched. Of its outputs, it lifts the flagged ones.
static ir_nodes batch_inline(const batch *b, const ir_graph *body, ir_nodes args,
                             const bool *flags) {
  arena *a = b->scratch;
  ir_nodes *copies = ARENA_NEW(a, ir_nodes, body->nodes.count); // one value, or a node's results
  ir_nodes inputs = {0}, outputs = {0};
  for (int id = 0, next_arg = 0; id < body->nodes.count; id++) {
    const ir_node *old = body->nodes.items[id];
    inputs.count = 0;
    for (int i = 0; i < old->input_count; i++)
      VEC_PUSH(a, inputs, copies[old->inputs[i]->id].items[0]);
    if (old->op == OP_ARG)
      copies[id] = nodes_part(args, next_arg++, 1);
    else if (old->op == OP_OUTPUT)
      nodes_append(a, &outputs, inputs);
    else if (old->op == OP_RESULT)
      copies[id] = nodes_part(copies[old->inputs[0]->id], old->attrs->count, 1);
    else if (old->result_count && any_batched(old, inputs))
      copies[id] = batch_control(b, old, inputs);
    else if (old->result_count)
      copies[id] = body_results(a, ir_clone(b->graph, old, inputs.items));
    else
      copies[id] = nodes_one(a, any_batched(old, inputs) ? batch_node(b, old, inputs)
                                                         : ir_clone(b->graph, old, inputs.items));
    body_check(b->graph);
  }
  return lift_all(b, outputs, ir_find_all(a, body, OP_OUTPUT), flags);
}

static batch in_draft(const batch *b) { return (batch){b->scratch, body_draft(b->graph), b->size}; }

// The batched body whose args have the types of `like`.
static const ir_graph *batch_body(const batch *b, const ir_graph *body, ir_nodes like,
                                  const bool *flags) {
  batch inner = in_draft(b);
  ir_nodes args = body_args_like(b->scratch, inner.graph, like);
  return body_cut(b->scratch, inner.graph, args, batch_inline(&inner, body, args, flags));
}

// ---- Control nodes ----

static ir_nodes scan_over(const batch *b, const ir_graph *body, ir_nodes stacks, ir_nodes shared) {
  ir_attrs attrs = {.count = b->size, .scanned = stacks.count, .body = {body}};
  return body_record(b->scratch, b->graph, OP_SCAN, &attrs, nodes_join(b->scratch, stacks, shared));
}

// What no whole-batch op can do is done a slice at a time.
static ir_nodes one_by_one(const batch *b, const ir_node *old, ir_nodes inputs) {
  arena *a = b->scratch;
  ir_graph *draft = body_draft(b->graph);
  ir_nodes args = body_args_like(a, draft, nodes_operands(old));
  ir_nodes results = body_results(a, ir_clone(draft, old, args.items));
  bool *batched = batched_flags(b, inputs, args), *shared = ARENA_NEW(a, bool, args.count);
  for (int i = 0; i < args.count; i++) shared[i] = !batched[i];
  args = nodes_join(a, nodes_pick(a, args, batched), nodes_pick(a, args, shared));
  return scan_over(b, body_cut(a, draft, args, results), nodes_pick(a, inputs, batched),
                   nodes_pick(a, inputs, shared));
}

// Whether a branch is cheap and harmless to compute for the slices that don't take it.
static bool may_speculate(const ir_graph *body) {
  VEC_EACH (node, body->nodes) {
    ir_class class = ir_class_of(*node);
    ir_op op = (*node)->op;
    if (class == CLASS_CONTROL || class == CLASS_CONTRACT || op == OP_ATTENTION ||
        op == OP_ATTENTION_GRAD || op == OP_CHECK)
      return false;
  }
  return true;
}

// For each slice, `yes` if its condition holds and else `no`. Both are batched.
static ir_node *choose(ir_node *conditions, ir_node *yes, ir_node *no) {
  for (int i = 1; i < ir_rank(yes); i++) conditions = ir_unsqueeze(conditions, 1);
  return ir_select(conditions, yes, no);
}

// Computes both branches for every slice. Where a branch is not taken its operands are constants,
// so that a NaN in it cannot reach their gradients.
static ir_nodes both_branches(const batch *b, const ir_node *old, ir_nodes inputs) {
  ir_node *conditions = inputs.items[0];
  ir_nodes outputs[2];
  for (int side = 0; side < 2; side++) {
    ir_nodes args = nodes_join(b->scratch, nodes_from(inputs, 1), (ir_nodes){0});
    for (int i = 0; i < args.count; i++) {
      if (!dtype_is_float(ir_dtype(args.items[i]))) continue;
      ir_node *x = lift(b, args.items[i], old->inputs[i + 1]);
      ir_node *held = ir_unary(OP_STOP_GRADIENT, x);
      args.items[i] = side == 0 ? choose(conditions, x, held) : choose(conditions, held, x);
    }
    outputs[side] = batch_inline(b, old->attrs->body[side], args, NULL);
  }
  for (int i = 0; i < old->result_count; i++)
    outputs[0].items[i] = choose(conditions, outputs[0].items[i], outputs[1].items[i]);
  return outputs[0];
}

// Whether a while loop's slices gain from turning together, as one large product, and can do no
// harm when they have finished. A small loop is better left to lanes (passes/small/).
static bool turns_together(const ir_node *loop) {
  bool has_large_product = false;
  for (int i = 0; i < 2; i++) {
    VEC_EACH (each, loop->attrs->body[i]->nodes) {
      const ir_node *node = *each;
      if (node->result_count || node->op == OP_CHECK || ir_class_of(node) == CLASS_COLLECTIVE)
        return false;
      has_large_product |=
          ir_class_of(node) == CLASS_CONTRACT &&
          max_i64(ir_count(node->inputs[0]), ir_count(node->inputs[1])) > SMALL_MOST_HELD;
    }
  }
  return has_large_product;
}

// Turns while any slice's test holds. The other slices keep their values.
static ir_nodes while_any(const batch *b, const ir_node *old, ir_nodes inputs) {
  arena *a = b->scratch;
  ir_attrs attrs = *old->attrs;
  bool *carried = ARENA_NEW(a, bool, old->input_count);
  for (int i = 0; i < attrs.carried; i++) carried[i] = true;
  ir_nodes operands = lift_all(b, inputs, nodes_operands(old), carried);
  batch inner = in_draft(b);
  ir_nodes args = body_args_like(a, inner.graph, operands);
  ir_node *holds = batch_inline(&inner, attrs.body[1], args, NULL).items[0];
  ir_nodes next = batch_inline(&inner, attrs.body[0], args, NULL);
  for (int i = 0; i < next.count; i++) next.items[i] = choose(holds, next.items[i], args.items[i]);
  ir_node *any = ir_squeeze(ir_over(OP_AMAX, holds, axes_one(0)), axes_one(0));
  attrs.body[0] = body_cut(a, inner.graph, args, next);
  attrs.body[1] = body_cut(a, inner.graph, args, nodes_one(a, any));
  return body_record(a, b->graph, OP_WHILE, &attrs, operands);
}

// A custom derivative of a call with `operands`, all of whose results are batched. The cotangent of
// a shared operand is the sum over the slices.
static const ir_graph *batch_backward(const batch *b, const ir_node *old, ir_nodes operands) {
  arena *a = b->scratch;
  batch inner = in_draft(b);
  ir_nodes args = body_args_like(a, inner.graph, operands);
  for (int i = 0; i < 2 * old->result_count; i++) {
    ir_type type = old->type[i % old->result_count];
    shape_insert(&type.shape, 0, b->size);
    VEC_PUSH(a, args, body_arg(inner.graph, &type));
  }
  ir_nodes dxs = batch_inline(&inner, old->attrs->body[1], args, NULL);
  for (int i = 0; i < operands.count; i++)
    dxs.items[i] = i < old->attrs->count ? ir_sum_to(dxs.items[i], ir_shape(operands.items[i]))
                                         : ir_like(args.items[i], 0);
  return body_cut(a, inner.graph, args, dxs);
}

static ir_nodes batch_control(const batch *b, const ir_node *old, ir_nodes inputs) {
  arena *a = b->scratch;
  ir_attrs attrs = *old->attrs;
  bool *batched = batched_flags(b, inputs, nodes_operands(old));
  const bool *results = flow_through_control(a, FLOW_VALUE, old, batched);
  if (old->op == OP_HOST) return one_by_one(b, old, inputs);
  if (old->op == OP_WHILE && flow_through_body(a, FLOW_VALUE, attrs.body[1], batched)[0])
    return turns_together(old) ? while_any(b, old, inputs) : one_by_one(b, old, inputs);
  if (old->op == OP_COND && batched[0])
    return may_speculate(attrs.body[0]) && may_speculate(attrs.body[1])
               ? both_branches(b, old, inputs)
               : one_by_one(b, old, inputs);

  // A scan's stacks keep the turn as their first axis, with the batch second.
  ir_nodes operands = lift_all(b, inputs, nodes_operands(old), batched);
  ir_nodes like = nodes_join(a, nodes_from(operands, body_first_operand(old)), (ir_nodes){0});
  for (int64_t i = attrs.carried; i < attrs.carried + attrs.scanned; i++) {
    if (batched[i]) operands.items[i] = ir_swap_axes(operands.items[i], 0, 1);
    like.items[i] = body_slices_of(a, body_draft(b->graph), nodes_part(operands, i, 1)).items[0];
  }
  attrs.body[0] = batch_body(b, attrs.body[0], like, results);
  if (old->op == OP_COND) attrs.body[1] = batch_body(b, attrs.body[1], like, results);
  if (old->op == OP_WHILE) attrs.body[1] = batch_body(b, attrs.body[1], like, (bool[]){false});
  if (old->op == OP_CALL && attrs.body[1]) attrs.body[1] = batch_backward(b, old, operands);
  ir_nodes outputs = body_record(a, b->graph, old->op, &attrs, operands);
  for (int64_t i = attrs.carried; old->op == OP_SCAN && i < outputs.count; i++)
    if (results[i]) outputs.items[i] = ir_swap_axes(outputs.items[i], 0, 1);
  return outputs;
}

static bool has_room_for_an_axis(const ir_graph *body) {
  VEC_EACH (node, body->nodes) {
    if (ir_rank(*node) == PLAN_MAX_RANK) return false;
    for (int i = 0; i < 2; i++)
      if ((*node)->attrs->body[i] && !has_room_for_an_axis((*node)->attrs->body[i])) return false;
  }
  return true;
}

ir_nodes vmap_record(arena *a, ir_graph *g, const ir_graph *body, ir_nodes stacks,
                     ir_nodes shared) {
  batch b = {a, g, ir_dim(stacks.items[0], 0)};
  if (b.size == 0 || !has_room_for_an_axis(body)) return scan_over(&b, body, stacks, shared);
  return batch_inline(&b, body, nodes_join(a, stacks, shared), NULL);
}
