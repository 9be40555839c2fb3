// A carried value is variables, or one piece of memory that is updated in place. Where lanes go
// different ways, a branch or a turn runs if any lane takes it, and changes only those that do.
#include "codegen/common/small/control.h"

#include "codegen/common/small/ops.h"

#include <string.h>

// ---- Bodies ----

frame frame_new(const emitter *e, const small_body *body) {
  int count = body->graph->nodes.count;
  return (frame){body, ARENA_NEW(e->k->arena, tensor, count),
                 ARENA_NEW(e->k->arena, tensor *, count)};
}

// Memory that can change is read at once, unless the value is to stay there.
static void set_value(emitter *e, const frame *f, const ir_node *node, tensor t) {
  const small_value *v = small_value_of(f->body, node);
  if (t.at.home && !v->in_memory) t = (tensor){t.type, tensor_items(e, &t)};
  f->values[node->id] = v->in_memory && v->invariant ? tensor_in_memory(e, t) : t;
}

void frame_set_arg(emitter *e, const frame *f, int number, tensor t) {
  set_value(e, f, f->body->args.items[number], t);
}

// Either the nodes that are the same in every turn, or the rest.
static void run_nodes(emitter *e, const frame *f, bool invariant) {
  VEC_EACH (node, f->body->graph->nodes)
    if ((*node)->op != OP_ARG && small_value_of(f->body, *node)->invariant == invariant)
      frame_run_node(e, f, *node);
}

static const tensor *output_of(const frame *f, int number) {
  return &f->values[f->body->outputs.items[number]->inputs[0]->id];
}

// ---- Slots: where a control node keeps a carried value or a result ----

typedef struct slot {
  const ir_type *type;
  place home; // or else:
  group_list groups;
  kir_value **variables;
} slot;

// An operand whose memory the node may keep, since nothing else reads it from here on.
static bool may_take(const frame *f, const small_value *v, int index) {
  for (int i = 0; i < v->node->input_count; i++)
    if (i != index &&
        small_operand(v, f->values, i)->at.home == small_operand(v, f->values, index)->at.home)
      return false;
  return small_may_overwrite(v, f->values, index);
}

static place home_for(emitter *e, const frame *f, const small_value *v, int result) {
  const place *given = &f->results[v->node->id][result].at;
  return given->memory ? *given : tensor_new_home(e, v->results[result].type);
}

// Result number `result` starts as operand number `operand`, unless that is -1.
static slot slot_new(emitter *e, const frame *f, const small_value *v, int result, int operand) {
  const small_value *like = &v->results[result];
  const tensor *first = operand < 0 ? NULL : small_operand(v, f->values, operand);
  slot s = {like->type};
  if (like->in_memory) {
    bool takes = first && may_take(f, v, operand);
    s.home = takes ? first->at : home_for(e, f, v, result);
    if (first && !takes) tensor_store(e, &s.home, first);
    return s;
  }
  s.groups = tensor_groups(e, &like->type->shape, like->packed);
  s.variables = ARENA_NEW(e->k->arena, kir_value *, s.groups.count);
  kir_value **items = first ? tensor_items(e, first) : NULL;
  plan_dtype dtype = like->type->dtype;
  kir_value *zero =
      kir_bitcast(e->k, kir_real(e->k, dtype_is_half(dtype) ? PLAN_U16 : dtype, 0), dtype);
  for (int i = 0; i < s.groups.count; i++) {
    group g = s.groups.items[i];
    kir_value *x = items ? tensor_pack(e, items, g) : zero;
    s.variables[i] = kir_var(e->k, kir_splat(e->k, x, like->varies ? e->kernel->lanes : g.count));
  }
  return s;
}

static tensor slot_read(const emitter *e, const slot *s) {
  if (s->home.memory) return (tensor){s->type, .at = s->home, .owned = true};
  tensor t = tensor_new(e, s->type);
  for (int i = 0; i < s->groups.count; i++)
    tensor_unpack(e, kir_get(e->k, s->variables[i]), t.items, s->groups.items[i]);
  return t;
}

static bool is_at_home(const tensor *t, const slot *s) {
  bool same = t->at.home == s->home.home && kir_index_equal(&t->at.origin, &s->home.origin);
  for (int i = 0; i < t->type->shape.rank; i++)
    same &= t->type->shape.dims[i] == 1 || t->at.strides[i] == s->home.strides[i];
  return same;
}

// Sets the slots to a body's first outputs, all at once: none may read what another has written.
// With `only_active`, the other lanes of variables keep their values, as those of memory always do.
static void slots_write(emitter *e, const slot *slots, int count, const frame *f,
                        bool only_active) {
  tensor *next = ARENA_NEW(e->k->arena, tensor, count);
  for (int i = 0; i < count; i++) {
    tensor t = next[i] = *output_of(f, i);
    if (!slots[i].home.memory) next[i].items = tensor_items(e, &t);
    if (next[i].items || is_at_home(&t, &slots[i])) continue;
    for (const slot *s = slots; t.at.home && s < slots + count; s++) {
      if (s->home.home != t.at.home) continue;
      next[i].at = tensor_new_home(e, t.type);
      tensor_store(e, &next[i].at, &t);
    }
  }
  for (const slot *s = slots; s < slots + count; s++, next++) {
    if (s->home.memory && !is_at_home(next, s)) tensor_store(e, &s->home, next);
    for (int i = 0; i < s->groups.count; i++) {
      kir_value *x = tensor_pack(e, next->items, s->groups.items[i]);
      if (only_active) x = kir_select(e->k, e->active, x, kir_get(e->k, s->variables[i]));
      kir_set(e->k, s->variables[i], x);
    }
  }
}

// ---- Loops ----

static slot *carry(emitter *e, const frame *f, const small_value *v) {
  slot *slots = ARENA_NEW(e->k->arena, slot, v->node->attrs->carried);
  for (int i = 0; i < v->node->attrs->carried; i++) slots[i] = slot_new(e, f, v, i, i);
  return slots;
}

static tensor lent(tensor t) {
  t.owned = false;
  return t;
}

// Does what is the same in every turn.
static frame enter_loop(emitter *e, const frame *f, const small_value *v, int which) {
  const ir_attrs *attrs = v->node->attrs;
  frame inner = frame_new(e, v->bodies[which]);
  for (int i = (int)(attrs->carried + attrs->scanned); i < v->node->input_count; i++)
    frame_set_arg(e, &inner, i, lent(*small_operand(v, f->values, i)));
  run_nodes(e, &inner, true);
  return inner;
}

// After a failed check the values mean nothing, and a while loop might never end.
static void break_on_failure(const emitter *e) {
  if (!e->kernel->checks) return;
  kir_value *status = kir_load(e->k, small_status(e), kir_fixed(0), NULL);
  kir_break(e->k, kir_binary(e->k, OP_NE, status, kir_int(e->k, PLAN_I64, 0)));
}

static place slice_of(const emitter *e, place stack, kir_index turn) {
  stack.origin = kir_add_scaled(e->k, stack.origin, turn, stack.strides[0]);
  memmove(stack.strides, stack.strides + 1, sizeof stack.strides - sizeof *stack.strides);
  return stack;
}

static void run_scan(emitter *e, const frame *f, const small_value *v) {
  const ir_attrs *attrs = v->node->attrs;
  int carried = (int)attrs->carried, end = carried + (int)attrs->scanned;
  tensor *results = f->results[v->node->id];
  place *stacks = ARENA_NEW(e->k->arena, place, end);
  for (int i = carried; i < end; i++)
    stacks[i] = tensor_in_memory(e, *small_operand(v, f->values, i)).at;
  for (int i = carried; i < v->node->result_count; i++)
    results[i] = (tensor){v->results[i].type, .at = home_for(e, f, v, i), .owned = true};
  slot *slots = carry(e, f, v);
  frame step = enter_loop(e, f, v, 0);

  kir_index turn = kir_loop(e->k, kir_fixed(attrs->count));
  if (attrs->reverse) turn = kir_add_scaled(e->k, kir_fixed(attrs->count - 1), turn, -1);
  for (int i = 0; i < end; i++)
    frame_set_arg(
        e, &step, i,
        i < carried ? slot_read(e, &slots[i])
                    : (tensor){step.body->args.items[i]->type, .at = slice_of(e, stacks[i], turn)});
  run_nodes(e, &step, false);
  for (int i = carried; i < v->node->result_count; i++) {
    place slice = slice_of(e, results[i].at, turn);
    tensor_store(e, &slice, output_of(&step, i));
  }
  slots_write(e, slots, carried, &step, false);
  break_on_failure(e);
  kir_end(e->k);
  for (int i = 0; i < carried; i++) results[i] = slot_read(e, &slots[i]);
}

static kir_value *opposite(kir_function *k, kir_value *x) {
  return kir_binary(k, OP_XOR, x, kir_int(k, PLAN_BOOL, 1));
}

static void run_while(emitter *e, const frame *f, const small_value *v) {
  kir_function *k = e->k;
  int carried = v->node->result_count;
  slot *slots = carry(e, f, v);
  frame step = enter_loop(e, f, v, 0), test = enter_loop(e, f, v, 1);
  bool diverges = small_value_of(test.body, test.body->outputs.items[0])->varies;
  kir_value *outer = e->active, *going = NULL;
  if (diverges)
    going = kir_var(k, kir_splat(k, outer ? outer : kir_int(k, PLAN_BOOL, 1), e->kernel->lanes));

  kir_forever(k);
  if (diverges) e->active = kir_get(k, going);
  for (int i = 0; i < carried; i++) {
    tensor t = slot_read(e, &slots[i]);
    frame_set_arg(e, &test, i, lent(t));
    frame_set_arg(e, &step, i, t);
  }
  run_nodes(e, &test, false);
  kir_value *holds = tensor_items(e, output_of(&test, 0))[0];
  if (diverges) kir_set(k, going, holds = e->active = kir_both(k, e->active, holds));
  kir_break(k, opposite(k, kir_any(k, holds)));
  run_nodes(e, &step, false);
  slots_write(e, slots, carried, &step, diverges);
  break_on_failure(e);
  kir_end(k);
  e->active = outer;
  for (int i = 0; i < carried; i++) f->results[v->node->id][i] = slot_read(e, &slots[i]);
}

// ---- Branches ----

static void run_cond(emitter *e, const frame *f, const small_value *v) {
  kir_function *k = e->k;
  const ir_node *node = v->node;
  slot *slots = ARENA_NEW(k->arena, slot, node->result_count);
  bool *taken = ARENA_NEW(k->arena, bool, node->input_count);
  for (int i = 0; i < node->result_count; i++) {
    int origin = v->results[i].origin;
    bool takes = origin >= 0 && v->results[i].in_memory && !taken[origin] && may_take(f, v, origin);
    if (takes) taken[origin] = true;
    slots[i] = slot_new(e, f, v, i, takes ? origin : -1);
  }
  kir_value *condition = tensor_items(e, small_operand(v, f->values, 0))[0], *outer = e->active;
  bool diverges = condition->lanes > 1;
  for (int side = 0; side < 2; side++) {
    kir_value *holds = side ? opposite(k, condition) : condition;
    if (diverges) holds = e->active = kir_both(k, outer, holds);
    kir_if(k, kir_any(k, holds));
    frame branch = frame_new(e, v->bodies[side]);
    for (int i = 1; i < node->input_count; i++) {
      tensor t = *small_operand(v, f->values, i);
      frame_set_arg(e, &branch, i - 1, taken[i] ? t : lent(t));
    }
    run_nodes(e, &branch, false);
    slots_write(e, slots, node->result_count, &branch, diverges);
    kir_end(k);
  }
  e->active = outer;
  for (int i = 0; i < node->result_count; i++) f->results[node->id][i] = slot_read(e, &slots[i]);
}

// ---- Any node ----

void frame_run_node(emitter *e, const frame *f, const ir_node *node) {
  const small_value *v = small_value_of(f->body, node);
  ir_class class = ir_class_of(node);
  if (class == CLASS_CONTROL) {
    if (!f->results[node->id])
      f->results[node->id] = ARENA_NEW(e->k->arena, tensor, node->result_count);
    (node->op == OP_SCAN ? run_scan : node->op == OP_WHILE ? run_while : run_cond)(e, f, v);
  } else if (node->op == OP_RESULT) {
    set_value(e, f, node, f->results[node->inputs[0]->id][node->attrs->count]);
  } else if (class != CLASS_SINK) {
    bool moves = class == CLASS_LITERAL || class == CLASS_VIEW || op_is_partial_update(node->op);
    set_value(e, f, node, (moves ? small_move : small_compute)(e, v, f->values));
  }
}
