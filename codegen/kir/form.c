// Both halves walk the values that are needed in the same order, and meet each value's numbers in
// this order: its index's scales and constant, its own constant, and its constant operands.
#include "codegen/kir/form.h"

// ---- What is a number ----

static bool is_division(const kir_value *v) { return v->op == KIR_QUOT || v->op == KIR_REM; }

// Code does not know how many tasks there are. A full index has no room for an entry's term.
static bool constant_of_index_is_number(const kir_value *v) {
  return v->op != KIR_TASKS && v->index->count < KIR_MAX_TERMS;
}

// A vector that is contiguous is fast only if its code knows. One of 32 bits divides in floats.
static bool own_constant_is_number(const kir_value *v) {
  if (v->memory) return v->lanes > 1 && v->constant.integer != 0 && v->constant.integer != 1;
  return v->op == KIR_SIZE ||
         (is_division(v) && (v->lanes == 1 || kir_most(v->index) <= INT32_MAX));
}

static bool operand_is_number(const kir_value *x) {
  return x->op == KIR_CONST && x->dtype != PLAN_BOOL;
}

// With where its array starts in the scratch.
static int64_t constant_of_index(const kir_value *v) {
  return v->index->constant +
         (v->memory ? v->memory->offset / (int64_t)plan_dtype_size(v->memory->dtype) : 0);
}

// ---- The form ----

typedef struct writer {
  kir_form form;
  const bool *needed;
  int *numbers; // by id, in the order written
  int count;
} writer;

static void put_number(writer *w, bool is_number, int64_t value, bool is_size) {
  if (is_number)
    VEC_PUSH(w->form.bytes.arena, w->form.numbers, (kir_number){value, is_size});
  else
    wire_put(&w->form.bytes, value);
}

// A back end may use bounds for these two things alone.
static bool what_bounds_say(const kir_value *v) {
  if (v->op == KIR_LOOP) return kir_least(v->index) > 0;
  return is_division(v) && v->lanes > 1 && kir_most(v->index) <= INT32_MAX;
}

static void put_block(writer *w, const kir_block *block);

static void put_value(writer *w, const kir_value *v) {
  wire *out = &w->form.bytes;
  w->numbers[v->id] = ++w->count;
  wire_put(out, ((v->lanes * OP_COUNT + v->alu) * DTYPE_COUNT + v->dtype) * 64 + v->op);
  wire_put(out, v->memory ? 4 * (v->memory->arg + 2) + 2 * v->memory->streams + v->memory->unaligned
                          : what_bounds_say(v));
  wire_put(out, v->index ? 1 + v->index->count : 0);
  for (int i = 0; v->index && i < v->index->count; i++) {
    wire_put(out, w->numbers[v->index->terms[i].atom->id]);
    put_number(w, true, v->index->terms[i].scale, false);
  }
  if (v->index && v->op != KIR_TASKS)
    put_number(w, constant_of_index_is_number(v), constant_of_index(v), false);
  wire_put(out, own_constant_is_number(v));
  put_number(w, own_constant_is_number(v), v->constant.integer, v->op == KIR_SIZE);
  for (int i = 0; i < 3; i++) {
    const kir_value *x = v->args[i];
    wire_put(out, !x ? 0 : x->op == KIR_CONST ? -1 - (int)x->dtype : w->numbers[x->id]);
    if (x && x->op == KIR_CONST) put_number(w, operand_is_number(x), x->constant.integer, false);
  }
  for (int i = 0; v->picks && i < v->lanes; i++) wire_put(out, v->picks[i]);
  if (v->body) put_block(w, v->body);
}

static void put_block(writer *w, const kir_block *block) {
  VEC_EACH (v, block->values)
    if (w->needed[(*v)->id] && (*v)->op != KIR_CONST) put_value(w, *v);
  wire_put(&w->form.bytes, -1);
}

kir_form kir_form_of(kir_function *k) {
  if (k->form) return *k->form;
  writer w = {{{k->arena}}, kir_find_needed(k), ARENA_NEW(k->arena, int, k->value_count)};
  wire_put(&w.form.bytes, k->buffers.count);
  put_block(&w, k->root);
  k->form = arena_copy(k->arena, &w.form, sizeof w.form);
  return w.form;
}

// It writes on past the end of the form's bytes, which leaves those as they are.
digest kir_digest(kir_function *k) {
  kir_form form = kir_form_of(k);
  VEC_EACH (number, form.numbers) wire_put(&form.bytes, number->value);
  VEC_EACH (v, k->root->values)
    if ((*v)->op == KIR_TASKS) wire_put(&form.bytes, (*v)->index->constant);
  wire_put(&form.bytes, k->threads);
  wire_put(&form.bytes, k->resident_blocks);
  wire_put(&form.bytes, k->guard ? k->guard->arg : -1);
  return digest_of(form.bytes.bytes, form.bytes.size);
}

// ---- Lifting: the function is made again, value by value, with nothing simplified ----

typedef struct lifter {
  kir_function *k;
  const kir_memory *table;
  const kir_lifting *next;
  const bool *needed;
  kir_value **copies; // by id
} lifter;

static kir_value *within(lifter *l, kir_value sketch, int64_t one_end, int64_t other_end) {
  sketch.dtype = PLAN_I64;
  sketch.bounded = true;
  sketch.least = min_i64(one_end, other_end);
  sketch.most = max_i64(one_end, other_end);
  return kir_make(l->k, sketch);
}

// Bounds are those of this kernel's own numbers. The form has all that is made of them.
static kir_value *entry_of(lifter *l, const kir_lifting *how, int64_t value) {
  int64_t entry = (int64_t)((uint64_t)value - (uint64_t)how->base);
  kir_index place = kir_fixed(how->entry);
  return within(l, (kir_value){KIR_LOAD, .lanes = 1, .index = &place, .memory = l->table}, entry,
                entry);
}

// The next number as a value, or NULL if it stays in the code.
static kir_value *next_lifted(lifter *l, int64_t value) {
  const kir_lifting *how = l->next++;
  if (how->entry < 0) return NULL;
  kir_value *entry = entry_of(l, how, value), *base = kir_int(l->k, PLAN_I64, how->base);
  return within(l, (kir_value){KIR_ALU, OP_ADD, .lanes = 1, .args = {entry, base}}, value, value);
}

static kir_value *times(lifter *l, kir_value *x, kir_value *factor) {
  kir_value product = {KIR_ALU, OP_MUL, .lanes = x->lanes,
                       .args = {x, kir_splat(l->k, factor, x->lanes)}};
  return within(l, product, x->least * factor->least, x->most * factor->least);
}

static kir_index lift_index(lifter *l, const kir_value *v) {
  kir_index index = *v->index;
  for (struct kir_term *term = index.terms; term < index.terms + index.count; term++) {
    kir_value *scale = next_lifted(l, term->scale), *atom = l->copies[term->atom->id];
    *term =
        scale ? (struct kir_term){times(l, atom, scale), 1} : (struct kir_term){atom, term->scale};
  }
  if (v->op == KIR_TASKS) return kir_fixed(INT64_MAX);
  const kir_lifting *how = constant_of_index_is_number(v) ? l->next++ : NULL;
  if (!how || how->entry < 0) return index;
  kir_value *entry = entry_of(l, how, constant_of_index(v));
  index.constant += how->base - constant_of_index(v);
  index.terms[index.count++] = (struct kir_term){entry, 1};
  return index;
}

static kir_value *lift_operand(lifter *l, const kir_value *x) {
  if (x->op != KIR_CONST) return l->copies[x->id];
  kir_value *bits = operand_is_number(x) ? next_lifted(l, x->constant.integer) : NULL;
  if (!bits) return kir_const(l->k, x->dtype, x->constant);
  return kir_convert(l->k, dtype_is_float(x->dtype) ? kir_bitcast(l->k, bits, PLAN_F64) : bits,
                     x->dtype);
}

// No CPU divides vectors of integers. Half a step up, rounding cannot cross a whole number.
static kir_value *divide_lanes(kir_function *k, const kir_value *v, kir_value *divisor) {
  kir_value *x = kir_index_value(k, *v->index, PLAN_I32);
  kir_value *inverse =
      kir_binary(k, OP_DIV, kir_real(k, PLAN_F64, 1), kir_convert(k, divisor, PLAN_F64));
  kir_value *above = kir_binary(k, OP_ADD, kir_convert(k, x, PLAN_F64), kir_real(k, PLAN_F64, 0.5));
  kir_value *quotient = kir_convert(k, kir_binary(k, OP_MUL, above, inverse), PLAN_I32);
  if (v->op == KIR_QUOT) return quotient;
  return kir_binary(k, OP_SUB, x,
                    kir_binary(k, OP_MUL, quotient, kir_convert(k, divisor, PLAN_I32)));
}

// The stride of an access becomes a part of its irregular offsets, and a divisor an operand.
static void lift_own_constant(lifter *l, kir_value *v, kir_value *number) {
  kir_function *k = l->k;
  v->constant.integer = 0;
  if (v->memory) {
    kir_value *offsets = times(l, kir_lanes(k, v->lanes).terms[0].atom, number);
    v->args[1] = v->args[1] ? kir_binary(k, OP_ADD, v->args[1], offsets) : offsets;
    return;
  }
  v->alu = v->lanes > 1 ? OP_CAST : v->op == KIR_QUOT ? OP_DIV : OP_FMOD;
  v->args[0] = v->lanes > 1 ? divide_lanes(k, v, number) : kir_index_value(k, *v->index, PLAN_I64);
  v->args[1] = v->lanes > 1 ? NULL : number;
  v->op = KIR_ALU;
  v->index = NULL;
}

static void lift_block(lifter *l, const kir_block *block);

static kir_value *lift_value(lifter *l, const kir_value *old) {
  kir_value v = *old;
  kir_index index = old->index ? lift_index(l, old) : kir_fixed(0);
  v.index = old->index ? &index : NULL;
  v.bounded = true;
  kir_value *number = own_constant_is_number(old) ? next_lifted(l, old->constant.integer) : NULL;
  for (int i = 0; i < 3; i++) v.args[i] = old->args[i] ? lift_operand(l, old->args[i]) : NULL;
  if (old->op == KIR_SIZE)
    return within(l, (kir_value){KIR_ALU, OP_MAX, .lanes = 1, .args = {number, number}}, old->least,
                  old->most);
  if (number) lift_own_constant(l, &v, number);
  if (!old->body) return kir_make(l->k, v);
  l->copies[old->id] = kir_open_statement(l->k, v, old->body->floor == old->body);
  lift_block(l, old->body);
  kir_end(l->k);
  return l->copies[old->id];
}

static void lift_block(lifter *l, const kir_block *block) {
  VEC_EACH (v, block->values)
    if (l->needed[(*v)->id] && (*v)->op != KIR_CONST) l->copies[(*v)->id] = lift_value(l, *v);
}

kir_function *kir_lift(const kir_function *k, const kir_lifting *liftings) {
  kir_function *lifted = kir_function_new(k->arena, k->target);
  lifted->is_tangled = k->is_tangled;
  VEC_EACH (buffer, k->buffers) VEC_PUSH(k->arena, lifted->buffers, *buffer);
  VEC_EACH (memory, k->memories) VEC_PUSH(k->arena, lifted->memories, *memory);
  lifter l = {lifted, kir_buffer(lifted, -1, PLAN_I64, false), liftings, kir_find_needed(k),
              ARENA_NEW(k->arena, kir_value *, k->value_count)};
  lift_block(&l, k->root);
  return lifted;
}
