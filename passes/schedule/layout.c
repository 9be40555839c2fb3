// Chooses each value's layout. A convolution's tiles are vectors of channels, so its result is kept
// channels last, like a tensor that comes in that order, and so is whatever is computed from them
// while the channel axis lasts. The graph never changes: a layout is only the strides of a buffer.
#include "ir/channels.h"
#include "ir/small.h"
#include "passes/schedule/steps.h"

// Shorter runs of memory than this don't decide how a reduction is cut.
#define MIN_FOLLOWED_RUN 16

// The axis of `to` that is axis `axis` of `from`, reshaped; or -1 if that is split or merged.
static int axis_after_reshape(const plan_shape *from, int axis, const plan_shape *to) {
  int64_t outer = shape_count_over(from, axes_all(axis));
  for (int i = 0; i < to->rank; i++)
    if (to->dims[i] == from->dims[axis] && shape_count_over(to, axes_all(i)) == outer) return i;
  return -1;
}

// A fused node's lanes run along the last axis of its batch.
static int minor_of_result(const ir_node *result) {
  const ir_node *fused = result->inputs[0];
  if (fused->op != OP_FUSED) return -1;
  const ir_graph *body = fused->attrs->body[0];
  int first_output = body->nodes.count - fused->result_count;
  const ir_node *port = body->nodes.items[first_output + result->attrs->count];
  int axis = small_port_axis(port, (int)fused->attrs->window.rank - 1);
  return axis >= 0 && ir_dim(port, axis) == 1 ? axis : -1;
}

// A gather or a scatter keeps the layout of what it moves, if all the channels share an index.
static int minor_of_moved(const sched_block *block, const ir_node *node, const ir_node *moved) {
  const ir_node *index = node->inputs[1];
  int minor = sched_value_of(block, moved)->minor;
  bool is_shared = minor >= 0 && index->op == OP_EXPAND && ir_dim(index->inputs[0], minor) == 1;
  return is_shared && minor != node->attrs->axis ? minor : -1;
}

static int inherited_minor(const sched_block *block, const ir_node *node) {
  if (node->op == OP_RESULT) return minor_of_result(node);
  if (node->op == OP_CONV || node->op == OP_CONV_INPUT)
    return ir_dim(node, 1) >= IR_MIN_CHANNELS_LAST ? 1 : -1;
  if (ir_class_of(node) == CLASS_CONTRACT || ir_class_of(node) == CLASS_COMPOSITE) return -1;
  if (node->op == OP_GATHER) return minor_of_moved(block, node, node->inputs[0]);
  if (op_is_partial_update(node->op) && node->inputs[0]->op == OP_FILL)
    return minor_of_moved(block, node, node->inputs[2]);
  const ir_node *x = NULL;
  int followed =
      ir_class_of(node) == CLASS_ELEMENTWISE || node->op == OP_CONCAT ? node->input_count : 1;
  for (int i = 0; !x && i < followed && i < node->input_count; i++)
    if (sched_value_of(block, node->inputs[i])->minor >= 0) x = node->inputs[i];
  if (!x) return ir_brings_channels_forward(node) ? 1 : -1;
  int minor = sched_value_of(block, x)->minor;
  if (node->op == OP_RESHAPE) return axis_after_reshape(ir_shape(x), minor, ir_shape(node));
  for (int i = 0; node->op == OP_PERMUTE && i < ir_rank(node); i++)
    if (node->attrs->order[i] == minor) return i;
  return minor < ir_rank(node) ? minor : -1;
}

static void pass_layouts_on(const sched_block *block, const bool *flattened) {
  VEC_EACH (each, block->graph->nodes) {
    const ir_node *node = *each;
    sched_value *value = sched_value_of(block, node);
    int minor = value->row_major || flattened[node->id] ? -1 : inherited_minor(block, node);
    bool differs = minor >= 0 && ir_dim(node, minor) > 1 &&
                   shape_count_over(ir_shape(node), ~axes_all(minor + 1)) > 1;
    value->minor = differs ? minor : -1;
  }
}

// What is about to be flattened is cheaper to store in that order than to gather later. So is the
// value behind it, if it is only a view of that.
static void find_flattened(const sched_block *block, bool *out_flattened) {
  for (int id = block->graph->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = block->graph->nodes.items[id];
    if (node->op != OP_RESHAPE || block->values[id].root) continue;
    const ir_node *x = node->inputs[0];
    int minor = sched_value_of(block, x)->minor;
    out_flattened[x->id] |=
        minor >= 0 &&
        (out_flattened[id] || axis_after_reshape(ir_shape(x), minor, ir_shape(node)) < 0);
  }
}

// Whether a view only names the memory in which a kernel would store its operand. A reshape can
// share most kernels anyway.
static bool is_stored_order(const scheduling *s, const ir_node *view) {
  if (ir_class_of(view) != CLASS_VIEW || s->kinds[view->id] != STEP_KERNEL) return false;
  const ir_node *operand = view->inputs[0];
  const sched_value *x = sched_value_of(s->block, operand);
  if (s->kinds[operand->id] != STEP_KERNEL || sched_is_given(operand)) return false;
  if (view->op == OP_RESHAPE)
    return x->minor < 0 && (operand->op == OP_CONCAT || ir_class_of(operand) == CLASS_SERIAL);
  if (view->op != OP_PERMUTE || x->minor < 0) return false;
  for (int i = 0; i < ir_rank(view) - 1; i++)
    if (view->attrs->order[i] != i + (i >= x->minor)) return false;
  return true;
}

// Whether `node` reshapes the result of a serial op, and both are channels last.
static bool keeps_memory(const scheduling *s, const ir_node *node) {
  if (node->op != OP_RESHAPE || s->kinds[node->id] != STEP_KERNEL) return false;
  const ir_node *x = node->inputs[0];
  return ir_class_of(x) == CLASS_SERIAL && s->kinds[x->id] == STEP_KERNEL &&
         sched_value_of(s->block, node)->minor >= 0;
}

// An output that is such a view is computed in the caller's memory.
static void store_in_order(const scheduling *s, const ir_node *view) {
  if (!is_stored_order(s, view)) return;
  const ir_node *x = view->inputs[0];
  s->kinds[view->id] = STEP_ALIAS;
  sched_value_of(s->block, x)->root = true;
  if (keeps_memory(s, x)) s->kinds[x->id] = STEP_ALIAS;
}

// The axis along which a value's memory is contiguous, or that of what it is computed from; or -1.
static int contiguous_axis(const sched_block *block, const ir_node *node, const int *found) {
  const sched_value *value = sched_value_of(block, node);
  if (value->minor >= 0) return value->minor;
  if (value->root) return ir_rank(node) - 1;
  for (int i = 0; ir_class_of(node) == CLASS_ELEMENTWISE && i < node->input_count; i++)
    if (found[node->inputs[i]->id] >= 0) return found[node->inputs[i]->id];
  int axis = ir_class_of(node) == CLASS_VIEW ? found[node->inputs[0]->id] : -1;
  if (axis < 0 || node->op == OP_SLICE) return axis;
  for (int i = 0; node->op == OP_PERMUTE && i < ir_rank(node); i++)
    if (node->attrs->order[i] == axis) return i;
  if (node->op != OP_RESHAPE) return -1;
  return axis_after_reshape(ir_shape(node->inputs[0]), axis, ir_shape(node));
}

// A reduction is cut by its operand's layout. One that is never stored, as in a vector times a
// transposed matrix, takes that of the memory that it reads.
static void follow_reads(const scheduling *s) {
  const ir_nodes *nodes = &s->block->graph->nodes;
  int *found = ARENA_NEW(s->schedule->arena, int, nodes->count);
  VEC_EACH (node, *nodes) found[(*node)->id] = contiguous_axis(s->block, *node, found);
  VEC_EACH (node, *nodes) {
    if (ir_class_of(*node) != CLASS_REDUCE) continue;
    const ir_node *x = (*node)->inputs[0];
    int axis = found[x->id];
    if (axis >= 0 && ir_dim(x, axis) >= MIN_FOLLOWED_RUN &&
        shape_count_over(ir_shape(x), ~axes_all(axis + 1)) > 1)
      sched_value_of(s->block, x)->minor = axis;
  }
}

void steps_choose_layouts(const scheduling *s) {
  const ir_nodes *nodes = &s->block->graph->nodes;
  bool *flattened = ARENA_NEW(s->schedule->arena, bool, nodes->count);
  pass_layouts_on(s->block, flattened);
  find_flattened(s->block, flattened);
  pass_layouts_on(s->block, flattened);
  VEC_EACH (node, *nodes)
    if ((*node)->op == OP_BARRIER)
      sched_value_of(s->block, *node)->minor = sched_value_of(s->block, (*node)->inputs[0])->minor;
  VEC_EACH (node, *nodes)
    if ((*node)->op == OP_OUTPUT && s->block->index == 0) store_in_order(s, (*node)->inputs[0]);
  if (!s->options->target->has_thread_blocks) follow_reads(s);
}
