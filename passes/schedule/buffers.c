// Gives each stored value a buffer. Outputs are computed straight into the caller's memory, and
// assignments straight into the state, wherever that is safe; the rest are copied at the end.
#include "passes/schedule/steps.h"

#include <limits.h>

typedef struct binding {
  const scheduling *s;
  int *last_reader; // by node id: the index of the last step that reads its memory, or -1
  bool *aliased;    // by node id: another node is the same memory
  bool *spoken_for; // by node id: a later value has taken its buffer, or an undoing may read it
  bool *replaces;   // by node id: a sink that writes over a variable or an arg
  int last_failing; // the last step that can fail
} binding;

static sched_value *value_of(const binding *b, const ir_node *node) {
  return sched_value_of(b->s->block, node);
}

static void note_read(binding *b, const ir_node *node, int step_index) {
  const ir_node *holder = steps_memory_holder(b->s, node);
  b->aliased[holder->id] |= holder != node;
  b->last_reader[holder->id] = (int)max_i64(b->last_reader[holder->id], step_index);
}

static const ir_node *sink_value(const ir_node *sink) {
  return sink->inputs[sink->op == OP_ASSIGN];
}

static void find_last_readers(binding *b) {
  const sched_block *block = b->s->block;
  for (int id = 0; id < block->graph->nodes.count; id++) b->last_reader[id] = -1;
  VEC_EACH (each, block->steps) {
    const sched_step *step = *each;
    if (step->can_fail) b->last_failing = step->index;
    if (step->kind == STEP_ALIAS) continue;
    VEC_EACH (read, step->reads) note_read(b, read->node, step->index);
  }
  VEC_EACH (node, block->graph->nodes)
    if (ir_class_of(*node) == CLASS_SINK) note_read(b, sink_value(*node), INT_MAX);
}

// Whether a result of a control node is an update of `old`, which the node has no other use for.
static bool is_carried_in_place(const binding *b, const ir_node *result, const ir_node *old) {
  const ir_node *control = result->inputs[0];
  int uses = 0,
      operand = steps_in_place_operands(b->s->schedule->arena, control)[result->attrs->count];
  for (int i = 0; i < control->input_count; i++) uses += control->inputs[i] == old;
  return operand >= 0 && control->inputs[operand] == old && uses == 1;
}

// Whether the step that computes `node` may write it over `old`.
static bool can_overwrite(const binding *b, const ir_node *node, const ir_node *old) {
  const sched_value *value = value_of(b, node);
  const sched_step *step = value->step;
  if (b->last_reader[old->id] != step->index) return b->last_reader[old->id] < step->index;
  bool is_last_pass = value->level != LEVEL_ELEMENT || value->pass == step->passes - 1;
  if (b->aliased[old->id] || !is_last_pass) return false;
  if (step->kind == STEP_INTERP && op_is_partial_update(node->op))
    return node->inputs[1] != old && node->inputs[2] != old;
  if (step->kind != STEP_KERNEL)
    return step->kind == STEP_CONTROL && is_carried_in_place(b, node, old);
  if (ir_class_of(node) == CLASS_SERIAL && node->inputs[0] != old) return false;
  VEC_EACH (read, step->reads) // a long list may name it more than once
    if (read->node == old && !read->aligned) return false;
  return true;
}

// ---- Sources and sinks ----

static int add_buffer(const binding *b, image_space space, const ir_node *node) {
  return sched_add_buffer(b->s->schedule, space, ir_bytes(node), node);
}

static void bind_given(const binding *b, const ir_node *node) {
  image_space space = node->op == OP_INPUT      ? SPACE_FEED
                      : node->op == OP_VARIABLE ? SPACE_VARIABLE
                      : node->op == OP_ARG      ? SPACE_PORT
                                                : SPACE_CONSTANT;
  int buffer = value_of(b, node)->buffer = add_buffer(b, space, node);
  if (space == SPACE_PORT) VEC_PUSH(b->s->schedule->arena, b->s->block->args, buffer);
}

// Whether what the step overwrites is worth saving, and its indices can be kept to put that back.
static bool can_undo(const binding *b, const ir_node *node) {
  const sched_step *step = value_of(b, node)->step;
  VEC_EACH (read, step->reads) { // a collective's bucket changes in place
    int buffer = value_of(b, steps_memory_holder(b->s, read->node))->buffer;
    if (buffer >= 0 && b->s->schedule->buffers.items[buffer].whole) return false;
  }
  return step->kind == STEP_KERNEL && op_is_partial_update(node->op) &&
         2 * ir_count(node->inputs[2]) <= ir_count(node);
}

static bool is_movable(const sched_value *value) {
  return value->step && value->buffer < 0 && !value->invariant;
}

// Whether `node` may be written over `old`, in the variable's memory.
static bool can_assign_over(const binding *b, const ir_node *node, const ir_node *old) {
  const sched_step *step = value_of(b, node)->step;
  if (!is_movable(value_of(b, node)) || !can_overwrite(b, node, old)) return false;
  if (step->index <= b->last_failing) return can_undo(b, node) && node->inputs[0] == old;
  // Where a run goes on after a failure, only a kernel of the entry's knows to hold back.
  return step->kind == STEP_KERNEL || b->last_failing < 0 ||
         !b->s->options->target->runs_past_failure;
}

static void assign_in_place(const binding *b, const ir_node *node, int destination) {
  sched_step *step = value_of(b, node)->step;
  value_of(b, node)->buffer = destination;
  step->undoable = step->index <= b->last_failing;
  if (!step->undoable) return;
  VEC_EACH (read, step->reads) b->spoken_for[steps_memory_holder(b->s, read->node)->id] = true;
}

// A chain of partial updates of the variable never leaves its memory. Any other value is computed
// there if it can be.
static void bind_assigned(const binding *b, const ir_node *node, const ir_node *variable) {
  int destination = value_of(b, variable)->buffer;
  const ir_node *start = node;
  while (op_is_partial_update(start->op) && can_assign_over(b, start, start->inputs[0]))
    start = start->inputs[0];
  if (start == variable)
    for (; node != variable; node = node->inputs[0]) assign_in_place(b, node, destination);
  else if (can_assign_over(b, node, variable))
    assign_in_place(b, node, destination);
}

// An output that shares its arg's buffer is like an assignment to it. The chain of updates stays in
// that buffer, unless something still needs an older link; then its end is copied there at last.
static void bind_in_place(const binding *b, const ir_node *sink, const ir_node *arg) {
  const ir_node *node = sink_value(sink), *start = node;
  while (start != arg && is_movable(value_of(b, start)) &&
         can_overwrite(b, start, steps_updated_operand(start)))
    start = steps_updated_operand(start);
  int buffer = value_of(b, sink)->buffer = value_of(b, arg)->buffer;
  for (; start == arg && node != arg; node = steps_updated_operand(node))
    value_of(b, node)->buffer = buffer;
  b->replaces[sink->id] = true;
}

static void bind_outputs_in_place(const binding *b) {
  arena *a = b->s->schedule->arena;
  ir_nodes args = ir_find_all(a, b->s->block->graph, OP_ARG),
           outputs = ir_find_all(a, b->s->block->graph, OP_OUTPUT);
  for (int i = 0; i < outputs.count; i++)
    if (b->s->in_place[i] >= 0)
      bind_in_place(b, outputs.items[i], args.items[b->s->in_place[i] - b->s->first_operand]);
}

// The sink's own entry in `values` holds its destination.
static void bind_sink(const binding *b, const ir_node *sink) {
  sched_block *block = b->s->block;
  const ir_node *node = steps_memory_holder(b->s, sink_value(sink));
  int destination;
  if (b->replaces[sink->id]) {
    destination = value_of(b, sink)->buffer;
    VEC_PUSH(b->s->schedule->arena, block->outputs, destination);
  } else if (sink->op == OP_OUTPUT) {
    destination = add_buffer(b, block->index == 0 ? SPACE_FETCH : SPACE_PORT, sink);
    if (block->index > 0) VEC_PUSH(b->s->schedule->arena, block->outputs, destination);
    if (is_movable(value_of(b, node))) value_of(b, node)->buffer = destination;
  } else {
    destination = value_of(b, sink->inputs[0])->buffer;
    b->s->schedule->buffers.items[destination].assigned = b->replaces[sink->id] = true;
    bind_assigned(b, node, sink->inputs[0]);
  }
  value_of(b, sink)->buffer = destination;
}

static sched_launch copy_launch(arena *a, int from, int to) {
  sched_launch launch = {RUN_COPY};
  VEC_PUSH(a, launch.buffers, from);
  VEC_PUSH(a, launch.buffers, to);
  return launch;
}

static void add_copy(const binding *b, const ir_node *sink, int from, int to) {
  arena *a = b->s->schedule->arena;
  sched_step *step = ARENA_NEW(a, sched_step, 1);
  *step = (sched_step){STEP_COPY, b->s->block->steps.count};
  VEC_PUSH(a, step->launches, copy_launch(a, from, to));
  VEC_PUSH(a, step->members, (ir_node *)sink);
  VEC_PUSH(a, b->s->block->steps, step);
}

// Assignments take effect together, so one that copies a variable's old value goes by way of the
// arena, and outputs are copied before any.
static void copy_the_rest(const binding *b) {
  const ir_graph *g = b->s->block->graph;
  int *sources = ARENA_NEW(b->s->schedule->arena, int, g->nodes.count);
  for (int round = 0; round < 2; round++) {
    VEC_EACH (each, g->nodes) {
      const ir_node *sink = *each;
      if (ir_class_of(sink) != CLASS_SINK) continue;
      const ir_node *node = steps_memory_holder(b->s, sink_value(sink));
      int from = value_of(b, node)->buffer, to = value_of(b, sink)->buffer;
      if (from == to) continue;
      if (round == 1) {
        if (b->replaces[sink->id]) add_copy(b, sink, sources[sink->id], to);
      } else if (!b->replaces[sink->id]) {
        add_copy(b, sink, from, to);
      } else {
        sources[sink->id] = node->op == OP_VARIABLE ? add_buffer(b, SPACE_ARENA, sink) : from;
        if (sources[sink->id] != from) add_copy(b, sink, from, sources[sink->id]);
      }
    }
  }
}

// ---- The other values ----

static bool has_same_layout(const binding *b, const ir_node *x, const ir_node *y) {
  int minor = value_of(b, x)->minor;
  return ir_count(x) == ir_count(y) && minor == value_of(b, y)->minor &&
         (minor < 0 || shape_equal(ir_shape(x), ir_shape(y)));
}

// The buffer of an operand that this step reads for the last time, or -1. A kernel that reorders
// memory keeps its operands, since it works best when it may write an element twice.
static int take_over_operand(const binding *b, const ir_node *node) {
  const sched_step *step = value_of(b, node)->step;
  const ir_node *donor = NULL,
                *updated = step->kind == STEP_CONTROL ? steps_updated_operand(node) : NULL;
  if (b->s->options->no_memory_reuse || step->prepare || value_of(b, node)->level != LEVEL_ELEMENT)
    return -1;
  VEC_EACH (read, step->reads) {
    const ir_node *old = read->node;
    bool aligned = step->kind == STEP_CONTROL ? old == updated : read->aligned;
    if (ir_count(old) < ir_count(node) || ((step->anchor || updated) && !aligned)) continue;
    if (!aligned || !has_same_layout(b, old, node)) return -1;
    int buffer = value_of(b, old)->buffer;
    if (buffer >= 0 && b->s->schedule->buffers.items[buffer].place.space == SPACE_ARENA &&
        !value_of(b, old)->invariant && !steps_is_alias(b->s, old) && !b->spoken_for[old->id] &&
        ir_dtype(old) == ir_dtype(node) && can_overwrite(b, node, old))
      donor = old;
  }
  if (!donor) return -1;
  b->spoken_for[donor->id] = true;
  return value_of(b, donor)->buffer;
}

static void bind_member(const binding *b, const sched_step *step, const ir_node *node) {
  sched_value *value = value_of(b, node);
  if (step->kind == STEP_ALIAS) value->buffer = value_of(b, node->inputs[0])->buffer;
  bool is_local = step->kind == STEP_KERNEL && b->last_reader[node->id] < 0 &&
                  (node != step->anchor || ir_class_of(node) == CLASS_CONTRACT);
  if (value->buffer >= 0 || is_local || step->kind == STEP_ALIAS ||
      ir_class_of(node) == CLASS_CONTROL)
    return;
  bool only_looks = step->kind == STEP_KERNEL && node->op == OP_CHECK &&
                    node->inputs[0]->op == OP_INPUT; // at memory that stays as it is
  value->buffer = only_looks ? value_of(b, node->inputs[0])->buffer : take_over_operand(b, node);
  if (value->buffer < 0)
    value->buffer =
        add_buffer(b, step->prepare ? sched_prepared_space(b->s->block) : SPACE_ARENA, node);
}

// A result that is updated in place is also its operand's buffer, and its spare. It starts as a
// copy.
static void share_buffers(const binding *b, sched_step *step, sched_launch *launch) {
  arena *a = b->s->schedule->arena;
  const ir_node *node = step->members.items[0];
  const int *operands = steps_in_place_operands(a, node);
  int *buffers = launch->buffers.items, *results = buffers + node->input_count;
  for (int i = 0; i < node->result_count; i++) {
    if (operands[i] < 0) continue;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the launch has a buffer for each
    if (buffers[operands[i]] != results[i])
      VEC_PUSH(a, step->launches, copy_launch(a, buffers[operands[i]], results[i]));
    buffers[operands[i]] = results[i];
    if (i < node->attrs->carried) results[node->result_count + i] = results[i];
  }
}

// Any step but a kernel is one launch, on its operands and then its results.
static void add_launch(const binding *b, sched_step *step) {
  schedule *whole = b->s->schedule;
  const ir_node *node = step->members.items[0];
  sched_launch launch = {.prepare = step->prepare, .tasks = node->attrs->count};
  launch.kind = node->op == OP_SCAN    ? RUN_SCAN
                : node->op == OP_WHILE ? RUN_WHILE
                : node->op == OP_COND  ? RUN_COND
                                       : RUN_HOST;
  for (int i = 0; i < node->input_count; i++)
    VEC_PUSH(whole->arena, launch.buffers, value_of(b, steps_operand(b->s, node, i))->buffer);
  if (node->result_count == 0) VEC_PUSH(whole->arena, launch.buffers, value_of(b, node)->buffer);

  int count = node->result_count + (int)node->attrs->carried;
  const ir_node **used = ARENA_NEW(whole->arena, const ir_node *, count);
  for (int i = 1; i < step->members.count; i++)
    used[step->members.items[i]->attrs->count] = step->members.items[i];
  for (int i = 0; i < count; i++) {
    int buffer = used[i] ? value_of(b, used[i])->buffer : -1;
    if (buffer < 0) // an unused result, or a spare
      buffer = sched_add_buffer(whole, SPACE_ARENA,
                                ir_type_bytes(&node->type[i % node->result_count]), NULL);
    VEC_PUSH(whole->arena, launch.buffers, buffer);
  }
  if (step->kind == STEP_CONTROL) share_buffers(b, step, &launch);
  VEC_PUSH(whole->arena, step->launches, launch);
}

void steps_bind_buffers(const scheduling *s) {
  arena *a = s->schedule->arena;
  const ir_graph *g = s->block->graph;
  int count = g->nodes.count;
  binding b = {s,
               ARENA_NEW(a, int, count),
               ARENA_NEW(a, bool, count),
               ARENA_NEW(a, bool, count),
               ARENA_NEW(a, bool, count),
               -1};
  find_last_readers(&b);
  VEC_EACH (node, g->nodes)
    if (sched_is_given(*node)) bind_given(&b, *node);
  if (s->in_place) bind_outputs_in_place(&b);
  VEC_EACH (node, g->nodes)
    if (ir_class_of(*node) == CLASS_SINK) bind_sink(&b, *node);
  VEC_EACH (each, s->block->steps) {
    sched_step *step = *each;
    VEC_EACH (member, step->members) bind_member(&b, step, *member);
    if (step->kind == STEP_COLLECTIVE)
      steps_launch_collective(s, step);
    else if (step->kind != STEP_KERNEL && step->kind != STEP_ALIAS)
      add_launch(&b, step);
  }
  copy_the_rest(&b);
}
