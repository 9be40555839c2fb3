#include "codegen/common/evaluate.h"

#include "ir/infer.h"

#include <stdlib.h>
#include <string.h>

evaluation evaluation_new(recipe *b, schedule *s, const sched_block *block,
                          const sched_step *step) {
  return (evaluation){b, s, block, step, ARENA_NEW(s->arena, kir_value *, step->members.count)};
}

// ---- Stored values ----

// A check may be its operand's memory.
static bool is_written(const evaluation *e, const ir_node *member) {
  int buffer = sched_value_of(e->block, member)->buffer;
  return buffer >= 0 && e->schedule->buffers.items[buffer].place.space != SPACE_FEED;
}

const kir_memory *evaluate_memory(evaluation *e, const ir_node *node) {
  int buffer = sched_value_of(e->block, node)->buffer;
  bool written = false;
  VEC_EACH (member, e->step->members)
    written |= sched_value_of(e->block, *member)->buffer == buffer && is_written(e, *member);
  return kir_buffer(e->recipe->k, buffer, ir_dtype(node), written);
}

kir_index evaluate_offset(evaluation *e, const ir_node *node, const kir_index *at) {
  int64_t strides[PLAN_MAX_RANK];
  sched_strides(ir_shape(node), sched_value_of(e->block, node)->minor, strides);
  return kir_dot(e->recipe->k, at, strides, ir_rank(node));
}

kir_index evaluate_clamped(kir_function *k, kir_value *index, int64_t most) {
  plan_dtype dtype = index->dtype == PLAN_I32 && most <= INT32_MAX ? PLAN_I32 : PLAN_I64;
  index = kir_binary(k, OP_MAX, kir_convert(k, index, dtype), kir_int(k, dtype, 0));
  return kir_index_of(k, kir_binary(k, OP_MIN, index, kir_int(k, dtype, most)));
}

// ---- Literals ----

static kir_value *cast(evaluation *e, kir_value *x, plan_dtype dtype) {
  return x->dtype == dtype
             ? x
             : recipe_math(e->recipe->k, OP_CAST, dtype, (kir_value *[]){x, NULL, NULL});
}

static kir_value *number(evaluation *e, plan_dtype dtype, ir_scalar value) {
  kir_function *k = e->recipe->k;
  return dtype_is_half(dtype) ? cast(e, kir_real(k, PLAN_F32, value.real), dtype)
                              : kir_const(k, dtype, value);
}

static kir_value *iota(evaluation *e, const ir_node *node, kir_index at) {
  plan_dtype dtype =
      ir_dtype(node) != PLAN_I64 && ir_count(node) <= INT32_MAX ? PLAN_I32 : PLAN_I64;
  return cast(e, kir_index_value(e->recipe->k, at, dtype), ir_dtype(node));
}

// ---- Views: each finds its operand's position, and whether there is one ----

typedef struct source {
  kir_index at[PLAN_MAX_RANK];
  kir_value *exists; // NULL if it always does
} source;

static void require_within(kir_function *k, source *from, kir_index index, int64_t end) {
  from->exists = kir_both(k, from->exists, kir_within(k, index, 0, end));
}

// Solves position = i * step for i in [0, count).
static kir_index unstride(kir_function *k, source *from, kir_index position, int64_t step,
                          int64_t count) {
  position = kir_add_scaled(k, kir_fixed(0), position, step < 0 ? -1 : 1);
  require_within(k, from, position, (count - 1) * llabs(step) + 1);
  require_within(k, from, kir_mod(k, position, llabs(step)), 1);
  return kir_div(k, position, llabs(step));
}

static void locate_unfold(kir_function *k, const ir_node *node, const kir_index *at, source *from) {
  const ir_window *w = &node->attrs->window;
  const ir_node *x = node->inputs[0];
  for (int i = 0, axis = ir_rank(x) - (int)w->rank; i < w->rank; i++, axis++) {
    kir_index corner = kir_add_scaled(k, kir_fixed(-w->before[i]), at[axis], w->stride[i]);
    from->at[axis] = kir_add_scaled(k, corner, at[axis + w->rank], w->dilation[i]);
    if (w->before[i] || w->after[i]) require_within(k, from, from->at[axis], ir_dim(x, axis));
  }
}

// Element h is the sum over the (position o, tap t) with o * stride + t * dilation = h + before.
// Without dilation, term j is o = (h + before) / stride - j; with it, term j is tap j.
static void locate_fold_term(kir_function *k, const ir_node *node, const kir_index *at,
                             source *from) {
  const ir_window *w = &node->attrs->window;
  int rank = ir_rank(node) - 1;
  plan_shape counts = {0};
  kir_index term[IR_MAX_WINDOW];
  for (int i = 0; i < w->rank; i++) shape_append(&counts, ir_fold_terms(w, i));
  kir_unflatten(k, at[rank], &counts, term);
  for (int i = 0, axis = rank - (int)w->rank; i < w->rank; i++, axis++) {
    kir_index h = kir_plus(at[axis], w->before[i]), *position = &from->at[axis],
              *tap = position + w->rank;
    int64_t positions = ir_dim(node->inputs[0], axis);
    if (w->dilation[i] > 1) {
      *tap = term[i];
      *position = unstride(k, from, kir_add_scaled(k, h, term[i], -w->dilation[i]), w->stride[i],
                           positions);
      continue;
    }
    *position = kir_add_scaled(k, kir_div(k, h, w->stride[i]), term[i], -1);
    *tap = kir_add_scaled(k, kir_mod(k, h, w->stride[i]), term[i], w->stride[i]);
    require_within(k, from, *position, positions);
    require_within(k, from, *tap, w->size[i]);
  }
}

// The same element's position in another shape. Runs of axes with equal products are matched one by
// one, so that no division has to undo what an unrelated axis added.
static void reshape_position(kir_function *k, const plan_shape *from, const kir_index *at,
                             const plan_shape *to, kir_index *out_at) {
  for (int i = 0, j = 0; j < to->rank;) {
    plan_shape sources = {0}, targets = {0};
    shape_append(&targets, to->dims[j]);
    while (shape_count(&sources) != shape_count(&targets)) {
      if (shape_count(&sources) < shape_count(&targets))
        shape_append(&sources, from->dims[i + sources.rank]);
      else
        shape_append(&targets, to->dims[j + targets.rank]);
    }
    kir_unflatten(k, kir_flatten(k, at + i, &sources), &targets, out_at + j);
    i += sources.rank;
    j += targets.rank;
  }
}

static source locate(evaluation *e, const ir_node *node, const kir_index *at, kir_value *valid) {
  kir_function *k = e->recipe->k;
  const ir_node *x = node->inputs[0];
  const ir_attrs *attrs = node->attrs;
  source from = {.exists = NULL};
  for (int i = 0; i < ir_rank(node); i++) {
    if (node->op == OP_PERMUTE)
      from.at[attrs->order[i]] = at[i];
    else if (node->op == OP_SLICE)
      from.at[i] = kir_add_scaled(k, kir_fixed(attrs->start[i]), at[i],
                                  ir_dim(node, i) > 1 ? attrs->step[i] : 0);
    else if (node->op == OP_PAD)
      from.at[i] = unstride(k, &from, kir_plus(at[i], -attrs->start[i]),
                            ir_dim(x, i) > 1 ? attrs->step[i] : 1, ir_dim(x, i));
    else
      from.at[i] = at[i];
  }
  int axis = (int)attrs->axis;
  if (node->op == OP_RESHAPE) reshape_position(k, ir_shape(node), at, ir_shape(x), from.at);
  if (node->op == OP_UNFOLD) locate_unfold(k, node, at, &from);
  if (node->op == OP_FOLD_TERMS) locate_fold_term(k, node, at, &from);
  if (node->op == OP_GATHER)
    from.at[axis] =
        evaluate_clamped(k, evaluate(e, node->inputs[1], at, valid), ir_dim(x, axis) - 1);
  if (node->op == OP_SLICE_AT) {
    kir_index start = evaluate_clamped(k, evaluate(e, node->inputs[1], at, NULL),
                                       ir_dim(x, axis) - ir_dim(node, axis));
    from.at[axis] = kir_add_scaled(k, at[axis], start, 1);
  }
  for (int i = 0; i < ir_rank(x); i++)
    if (ir_dim(x, i) == 1) from.at[i] = kir_fixed(0);
  return from;
}

// ---- Four bytes as a word ----

// A template axis that no loop nest has.
#define BYTE_AXIS RECIPE_MAX_AXES

// Whether the four bytes of x from `at` on along an axis are an aligned word of memory, or else all
// padding. It looks at any one of them, in a template of its own.
static bool is_stored_word(const evaluation *e, const ir_node *x, int axis, const kir_index *at) {
  kir_function *k = e->recipe->k;
  recipe b = {k, kir_template(k)};
  evaluation probe = {&b, e->schedule, e->block, e->step, e->members};
  kir_value *byte = kir_axis(k, BYTE_AXIS, IR_WORD_BYTES);
  kir_index from[PLAN_MAX_RANK];
  memcpy(from, at, (size_t)ir_rank(x) * sizeof *at);
  from[axis] = kir_add_scaled(k, at[axis], kir_atom(byte), 1);
  const kir_value *v = evaluate(&probe, x, from, NULL);
  kir_end(k);
  while (v->op == KIR_ALU && v->alu == OP_SELECT && !(v->args[0]->axes & byte->axes))
    v = v->args[1];
  if (v->op != KIR_LOAD || kir_scale_of(v->index, byte) != 1) return false;
  int64_t bits =
      v->index->constant | e->schedule->buffers.items[k->buffers.items[v->memory->arg]].place.bytes;
  for (const struct kir_term *t = v->index->terms; t < v->index->terms + v->index->count; t++)
    if (t->atom != byte) bits |= t->atom->axes & byte->axes ? 1 : t->scale;
  return bits % IR_WORD_BYTES == 0;
}

static kir_value *load_word(evaluation *e, const ir_node *x, const kir_index *at,
                            kir_value *valid) {
  kir_function *k = e->recipe->k;
  if (sched_value_of(e->block, x)->root) {
    kir_memory *words = arena_copy(k->arena, evaluate_memory(e, x), sizeof *words);
    words->dtype = PLAN_I32;
    words->unaligned = k->target->has_thread_blocks && ir_bytes(x) % k->target->vector_bytes;
    return kir_load(k, words, kir_div(k, evaluate_offset(e, x, at), IR_WORD_BYTES), valid);
  }
  source from = locate(e, x, at, valid);
  kir_value *word = load_word(e, x->inputs[0], from.at, kir_both(k, valid, from.exists));
  kir_value *padding = kir_int(k, PLAN_I32, (x->value.integer & UINT8_MAX) * 0x01010101);
  return from.exists ? kir_select(k, from.exists, word, padding) : word;
}

static kir_value *word_at(evaluation *e, const ir_node *node, const kir_index *at,
                          kir_value *valid) {
  kir_function *k = e->recipe->k;
  const ir_node *x = node->inputs[0];
  int axis = (int)node->attrs->axis;
  int64_t groups = node->attrs->groups, bytes = ir_dim(x, axis) / groups;
  int64_t words = ir_dim(node, axis) / groups;
  bool is_ragged = bytes % IR_WORD_BYTES, splits = is_ragged && groups > 1;
  kir_index from[PLAN_MAX_RANK];
  memcpy(from, at, (size_t)ir_rank(x) * sizeof *at);
  kir_index first = kir_add_scaled(k, kir_fixed(0), splits ? kir_mod(k, at[axis], words) : at[axis],
                                   IR_WORD_BYTES);
  from[axis] = splits ? kir_add_scaled(k, first, kir_div(k, at[axis], words), bytes) : first;
  if (!is_ragged && is_stored_word(e, x, axis, from)) return load_word(e, x, from, valid);

  kir_value *word = NULL;
  for (int i = 0; i < min_i64(bytes, IR_WORD_BYTES); i++, from[axis].constant++) {
    kir_value *exists = is_ragged ? kir_within(k, kir_plus(first, i), 0, bytes) : NULL;
    kir_value *byte = evaluate(e, x, from, kir_both(k, valid, exists));
    byte = cast(e, cast(e, byte, PLAN_U8), PLAN_I32);
    if (exists) byte = kir_select(k, exists, byte, kir_int(k, PLAN_I32, 0));
    word =
        word ? kir_binary(k, OP_OR, word, kir_binary(k, OP_SHL, byte, kir_int(k, PLAN_I32, 8 * i)))
             : byte;
  }
  return word;
}

// ---- Any node ----

static kir_value *compute(evaluation *e, const ir_node *node, const kir_index *at,
                          kir_value *valid) {
  kir_function *k = e->recipe->k;
  if (node->op == OP_FILL) return number(e, ir_dtype(node), node->value);
  if (node->op == OP_IOTA) return iota(e, node, at[0]);
  if (node->op == OP_WORDS) return word_at(e, node, at, valid);
  if (ir_class_of(node) == CLASS_VIEW) {
    source from = locate(e, node, at, valid);
    kir_value *x = evaluate(e, node->inputs[0], from.at, kir_both(k, valid, from.exists));
    return from.exists ? kir_select(k, from.exists, x, number(e, ir_dtype(node), node->value)) : x;
  }
  kir_value *args[3] = {NULL};
  for (int i = 0; i < node->input_count; i++) args[i] = evaluate(e, node->inputs[i], at, valid);
  return node->op == OP_CHECK ? args[0] : recipe_math(k, node->op, ir_dtype(node), args);
}

typedef struct known_value {
  const ir_node *node;
  const kir_index *at;
  kir_value *valid, *value;
} known_value;

static bool is_same_question(const void *item, const void *key) {
  const known_value *a = item, *b = key;
  bool same = a->node == b->node && a->valid == b->valid;
  for (int i = 0; same && i < ir_rank(a->node); i++) same = kir_index_equal(&a->at[i], &b->at[i]);
  return same;
}

static int member_number(const sched_step *step, const ir_node *node) {
  int number = 0;
  while (step->members.items[number] != node) number++;
  return number;
}

kir_value *evaluate(evaluation *e, const ir_node *node, const kir_index *at, kir_value *valid) {
  const sched_value *value = sched_value_of(e->block, node);
  if (value->step == e->step) return e->members[member_number(e->step, node)];
  if (value->root)
    return kir_load(e->recipe->k, evaluate_memory(e, node), evaluate_offset(e, node, at), valid);

  known_value question = {node, at, valid};
  uint64_t hash = (uint64_t)node->id;
  for (int i = 0; i < ir_rank(node); i++) hash = kir_index_hash(hash, &at[i]);
  const known_value *answer = map_find(&e->known, hash_mix(hash, 0), is_same_question, &question);
  if (answer) return answer->value;
  arena *a = e->schedule->arena;
  question.value = compute(e, node, at, valid);
  question.at = arena_copy(a, at, (size_t)ir_rank(node) * sizeof *at);
  map_add(a, &e->known, hash_mix(hash, 0), arena_copy(a, &question, sizeof question));
  return question.value;
}

kir_value *evaluate_padding(evaluation *e, const ir_node *pad) {
  return number(e, ir_dtype(pad), pad->value);
}

// ---- Members ----

static void deliver(evaluation *e, int number, kir_value *x, const kir_index *at, int pass) {
  ir_node *node = e->step->members.items[number];
  e->members[number] = x;
  if (node->op == OP_CHECK)
    recipe_check(e->recipe, pass, kir_buffer(e->recipe->k, e->schedule->status, PLAN_I64, true), x,
                 sched_number_of_check(e->schedule, node), node->attrs->count);
  if (is_written(e, node))
    recipe_store(e->recipe, pass, evaluate_memory(e, node), evaluate_offset(e, node, at), x);
}

// A concat that is not its step's anchor has parts of the domain's size. `at` is in those.
static void deliver_parts(evaluation *e, const ir_node *concat, const kir_index *at, int pass) {
  kir_index to[PLAN_MAX_RANK];
  memcpy(to, at, (size_t)ir_rank(concat) * sizeof *at);
  for (int i = 0; is_written(e, concat) && i < concat->input_count; i++) {
    recipe_store(e->recipe, pass, evaluate_memory(e, concat), evaluate_offset(e, concat, to),
                 evaluate(e, concat->inputs[i], at, NULL));
    to[concat->attrs->axis].constant += ir_dim(concat->inputs[i], (int)concat->attrs->axis);
  }
}

// Whether a later pass may want the member: one that it reads through inlined nodes alone.
static bool reads_member(const evaluation *e, const ir_node *user, const ir_node *member,
                         int *budget) {
  for (int i = 0; i < user->input_count; i++) {
    const ir_node *x = user->inputs[i];
    if (x == member || --*budget < 0) return true;
    if (x->id > member->id && !sched_value_of(e->block, x)->root &&
        reads_member(e, x, member, budget))
      return true;
  }
  return false;
}

// Past this many nodes, the search says yes, which costs only a store.
#define SEARCH_BUDGET 1000

static bool is_read_in_later_pass(const evaluation *e, const ir_node *member) {
  int budget = SEARCH_BUDGET;
  VEC_EACH (user, e->step->members) {
    const sched_value *value = sched_value_of(e->block, *user);
    if (value->level != LEVEL_ROW && value->pass > sched_value_of(e->block, member)->pass &&
        reads_member(e, *user, member, &budget))
      return true;
  }
  return false;
}

static kir_index partial_offset(evaluation *e, const ir_node *reduction, kir_index part,
                                kir_index row) {
  return kir_add_scaled(e->recipe->k, row, part, ir_count(reduction));
}

// A row, as a position among the axes that are not reduced.
typedef struct row_place {
  plan_shape rows;
  kir_index at[PLAN_MAX_RANK];
} row_place;

static void do_row_member(evaluation *e, int number, kir_value *reduced, const row_place *row) {
  const ir_node *node = e->step->members.items[number];
  kir_index at[PLAN_MAX_RANK] = {{0}};
  reshape_position(e->recipe->k, &row->rows, row->at, ir_shape(node), at);
  deliver(e, number, reduced ? reduced : compute(e, node, at, NULL), at, RECIPE_AFTER_ROW);
}

static row_place find_row(const evaluation *e, const plan_shape *domain, const kir_index *at) {
  row_place row = {{0}};
  for (int i = 0; i < domain->rank; i++) {
    if (axes_has(e->step->reduced, i)) continue;
    row.at[row.rows.rank] = at[i];
    shape_append(&row.rows, domain->dims[i]);
  }
  return row;
}

void evaluate_members(evaluation *e, const member_plan *plan, const kir_index *at) {
  kir_function *k = e->recipe->k;
  row_place row = find_row(e, plan->domain, at);
  for (int i = 0; i < e->step->members.count; i++) {
    const ir_node *node = e->step->members.items[i];
    const sched_value *value = sched_value_of(e->block, node);
    if (value->level == LEVEL_ROW) {
      if (!plan->partials) do_row_member(e, i, NULL, &row);
      continue;
    }
    const ir_node *spanned =
        value->level == LEVEL_REDUCE || node->op == OP_CONCAT ? node->inputs[0] : node;
    kir_index own[PLAN_MAX_RANK];
    reshape_position(k, plan->domain, at, ir_shape(spanned), own);

    if (node->op == OP_CONCAT) {
      deliver_parts(e, node, own, value->pass);
      continue;
    }
    if (value->level == LEVEL_ELEMENT) {
      kir_value *x = node == e->step->anchor ? plan->anchor : compute(e, node, own, NULL);
      if (is_read_in_later_pass(e, node)) x = recipe_keep(e->recipe, value->pass, x);
      deliver(e, i, x, own, plan->after_row ? RECIPE_AFTER_ROW : value->pass);
      continue;
    }
    kir_value *reduced = recipe_reduce(e->recipe, value->pass, op_combiner(node->op),
                                       evaluate(e, spanned, own, NULL));
    if (plan->partials)
      recipe_store(e->recipe, RECIPE_AFTER_ROW,
                   kir_buffer(k, plan->partials[i], ir_dtype(node), true),
                   partial_offset(e, node, plan->part, kir_flatten(k, row.at, &row.rows)), reduced);
    else
      do_row_member(e, i, reduced, &row);
  }
}

void evaluate_row_members(evaluation *e, const int *partials, kir_index part, kir_index row) {
  kir_function *k = e->recipe->k;
  for (int i = 0; i < e->step->members.count; i++) {
    const ir_node *node = e->step->members.items[i];
    sched_level level = sched_value_of(e->block, node)->level;
    row_place place = {PLAN_SHAPE(ir_count(node)), {row}};
    if (level == LEVEL_ROW) do_row_member(e, i, NULL, &place);
    if (level != LEVEL_REDUCE) continue;
    kir_value *partial = kir_load(k, kir_buffer(k, partials[i], ir_dtype(node), false),
                                  partial_offset(e, node, part, row), NULL);
    do_row_member(e, i, recipe_reduce(e->recipe, 0, op_combiner(node->op), partial), &place);
  }
}
