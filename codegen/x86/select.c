// A kernel's control flow and variables, as regions; and which file chooses each value's
// instructions.
#include "codegen/x86/selector.h"

#include <string.h>

static void select_block(selector *s, const kir_block *block);

// ---- Regions ----

typedef struct opened {
  x86_scope *scope;
  VEC(const kir_value *) variables; // those from outside that it sets
} opened;

static bool has_one_turn(const kir_value *loop) {
  return kir_is_fixed(loop->index) && loop->index->constant == 1;
}

// A variable that is in the list holds the values that the region gives it.
static void carry(selector *s, opened *o, const kir_value *variable) {
  x86_code *code = s->code;
  x86_parts *held = &s->values[variable->id];
  VEC_EACH (known, o->variables)
    if (*known == variable) return;
  VEC_PUSH(code->arena, o->variables, variable);
  for (int i = 0; i < x86_part_count(held); i++) {
    int bytes = held->width ? x86_part_bytes(held, i) : 8;
    x86_carried carried = {held->at[i], x86_new_value(code, bytes, o->scope->depth)};
    carried.result = x86_new_value(code, bytes, s->scope->depth);
    VEC_PUSH(code->arena, o->scope->region->carried, carried);
    held->at[i] = carried.current;
  }
}

static void survey(selector *s, opened *o, const kir_block *block, int outer_depth) {
  VEC_EACH (each, block->values) {
    const kir_value *v = *each;
    if (v->op == KIR_SET && v->args[0]->block->depth <= outer_depth) carry(s, o, v->args[0]);
    if (!v->body) continue;
    o->scope->region->has_loops |= v->op != KIR_IF && !has_one_turn(v);
    survey(s, o, v->body, outer_depth);
  }
}

static opened open_region(selector *s, const kir_value *v) {
  arena *a = s->code->arena;
  x86_scope scope = {s->scope, ARENA_NEW(a, x86_region, 1), s->scope->depth + 1, v->op != KIR_IF,
                     v->body->floor == v->body};
  opened o = {arena_copy(a, &scope, sizeof scope)};
  survey(s, &o, v->body, v->block->depth);
  s->scope = o.scope;
  s->fresh_loads.count = 0;
  return o;
}

static void add_marker(selector *s, x86_op op, x86_region *region) {
  x86_instruction marker = {op, .region = region};
  VEC_PUSH(s->code->arena, s->scope->instructions,
           arena_copy(s->code->arena, &marker, sizeof marker));
}

// It joins the scope around it only now, after what was moved out of it.
static void close_region(selector *s, const opened *o, x86_instruction guard) {
  x86_scope *inner = o->scope;
  int number = 0;
  VEC_EACH (variable, o->variables) {
    x86_parts *held = &s->values[(*variable)->id];
    for (int i = 0; i < x86_part_count(held); i++) {
      x86_carried *carried = &inner->region->carried.items[number++];
      carried->next = held->at[i];
      held->at[i] = carried->result;
    }
  }
  inner->is_closed = true;
  s->scope = inner->outer;
  s->fresh_loads.count = 0;
  if (inner->region->skips_if) x86_emit(s, guard);
  add_marker(s, X86_BEGIN, inner->region);
  VEC_EACH (i, inner->instructions) VEC_PUSH(s->code->arena, s->scope->instructions, *i);
  add_marker(s, X86_END, inner->region);
}

static void select_if(selector *s, const kir_value *v) {
  x86_condition holds;
  x86_instruction guard = x86_test(s, v->args[0], &holds);
  opened o = open_region(s, v);
  o.scope->region->skips_if = (x86_condition)(holds ^ 1);
  select_block(s, v->body);
  close_region(s, &o, guard);
}

// Each counter steps on. The loop ends by the last, so that a turn that nothing else needs is gone.
static void step_counters(selector *s, x86_scope *loop, x86_value end) {
  x86_carried *carried = loop->region->carried.items;
  x86_counter last = VEC_LAST(loop->counters);
  loop->turn = 0;
  end = x86_times(s, end, last.scale);
  VEC_EACH (counter, loop->counters)
    carried[counter->carried].next = x86_plus(s, carried[counter->carried].current, counter->scale);
  x86_emit(s, x86_comparison(s, carried[last.carried].next, end));
  loop->region->repeats_if = X86_UNEQUAL;
}

static void select_loop(selector *s, const kir_value *v) {
  x86_code *code = s->code;
  bool is_tasks = v->op == KIR_TASKS;
  x86_value begin = is_tasks ? X86_FIRST_TASK : x86_number(s, 0);
  x86_value end = is_tasks ? X86_END_TASK : x86_scalar_index(s, v->index);
  opened o = open_region(s, v);
  x86_region *region = o.scope->region;
  x86_carried turn = {begin, x86_new_value(code, 8, o.scope->depth)};
  turn.result = x86_new_value(code, 8, o.scope->depth - 1);
  VEC_PUSH(code->arena, o.scope->counters, (x86_counter){1, region->carried.count});
  VEC_PUSH(code->arena, region->carried, turn);
  s->values[v->id] = x86_in_integer(turn.current);
  if (!is_tasks && !region->has_loops) o.scope->turn = turn.current;
  if (kir_least(v->index) < 1) region->skips_if = X86_LESS_OR_EQUAL;
  select_block(s, v->body);
  step_counters(s, o.scope, end);
  close_region(s, &o, x86_comparison(s, end, begin));
}

// ---- Values ----

static x86_parts constant(selector *s, const kir_value *v) {
  if (!dtype_is_float(v->dtype))
    return x86_in_integer(x86_number(s, dtype_wrap(v->dtype, v->constant.integer)));
  int64_t bits = v->constant.integer;
  if (v->dtype == PLAN_F32) memcpy(&bits, &(float){(float)v->constant.real}, sizeof(float));
  int width = x86_width_of(v->dtype);
  return x86_in_all_parts(x86_uniform(s, width, bits), 1, width);
}

static x86_parts index_value(selector *s, const kir_index *index, plan_dtype dtype) {
  if (kir_index_lanes(index) > 1) return x86_vector_index(s, index, x86_width_of(dtype));
  return x86_in_integer(x86_extend(s, x86_scalar_index(s, index), dtype));
}

static x86_parts splat(selector *s, const kir_value *v) {
  x86_value x =
      v->dtype == PLAN_BOOL ? x86_vectors(s, v->args[0], 4).at[0] : s->values[v->args[0]->id].at[0];
  return x86_splat(s, x, v->lanes, x86_width_of(v->dtype));
}

// What floats' comparisons give stays in a vector register while it can.
static x86_parts arithmetic(selector *s, const kir_value *v) {
  if (v->alu == OP_CAST) return x86_select_cast(s, v);
  const kir_value *a = v->args[v->alu == OP_SELECT], *b = v->args[1];
  bool is_of_masks = a->dtype == PLAN_BOOL && v->alu != OP_SELECT && !op_is_comparison(v->alu) &&
                     s->values[a->id].width && s->values[b->id].width;
  if (v->lanes > 1 || dtype_is_float(a->dtype) || is_of_masks) return x86_select_vector(s, v);
  return x86_in_integer(x86_select_scalar(s, v));
}

static x86_parts select_pure(selector *s, const kir_value *v) {
  switch (v->op) {
  case KIR_CONST:
  case KIR_SIZE: return constant(s, v);
  case KIR_LANE:
    if (v->lanes == 1) return x86_in_integer(x86_number(s, 0));
    return x86_vector_index(s, &(kir_index){0, 1, {{(kir_value *)v, 1}}}, 8);
  case KIR_INDEX: return index_value(s, v->index, v->dtype);
  case KIR_QUOT:
  case KIR_REM:
    return v->lanes > 1 ? x86_divide_vector_index(s, v) : x86_in_integer(x86_divide_index(s, v));
  case KIR_ALU: return arithmetic(s, v);
  case KIR_BITCAST: return x86_select_bitcast(s, v);
  case KIR_SPLAT: return splat(s, v);
  case KIR_SHUFFLE: return x86_select_shuffle(s, v);
  case KIR_ANY: return x86_in_integer(x86_select_scalar(s, v));
  case KIR_LOAD: return x86_select_load(s, v);
  default: return s->values[v->args[0]->id]; // what a variable holds
  }
}

// A variable has one form, whatever is put in it.
static x86_parts as_held(selector *s, const kir_value *v) {
  if (v->lanes == 1 && !dtype_is_float(v->dtype)) return x86_in_integer(x86_scalar(s, v));
  return x86_vectors(s, v, 4);
}

static void select_value(selector *s, const kir_value *v) {
  switch (v->op) {
  case KIR_STORE: x86_select_store(s, v); break;
  case KIR_PREFETCH: x86_select_prefetch(s, v); break;
  case KIR_VAR: break;
  case KIR_SET: s->values[v->args[0]->id] = as_held(s, v->args[1]); break;
  case KIR_IF: select_if(s, v); break;
  case KIR_LOOP:
  case KIR_TASKS:
    if (has_one_turn(v)) {
      s->values[v->id] = x86_in_integer(x86_number(s, 0));
      select_block(s, v->body);
    } else {
      select_loop(s, v);
    }
    break;
  default: s->values[v->id] = select_pure(s, v);
  }
}

static void select_block(selector *s, const kir_block *block) {
  VEC_EACH (v, block->values) select_value(s, *v);
}

x86_code *x86_select(arena *a, const kir_function *k) {
  x86_code *code = arena_copy(a, &(x86_code){a}, sizeof *code);
  x86_scope root = {0};
  selector s = {code, &root, ARENA_NEW(a, x86_parts, k->value_count),
                ARENA_NEW(a, x86_value, k->buffers.count)};
  for (int i = 0; i <= X86_END_TASK; i++) x86_new_value(code, 8, 0);
  for (int i = 0; i < k->buffers.count; i++)
    s.args[i] = x86_emit_at(&s, (x86_instruction){X86_MOV, .reads = 8},
                            (x86_address){X86_ARGS, .offset = 8 * (int64_t)i});
  select_block(&s, k->root);
  code->instructions = root.instructions;
  return code;
}
