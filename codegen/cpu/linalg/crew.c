#include "codegen/cpu/linalg/crew.h"

#include "codegen/common/elementwise.h"
#include "codegen/common/operand.h"

// With this many items for each core, they even out without being shared.
#define ITEMS_A_CORE 2
// A member with fewer tasks' worth of work than this spends the gain on meeting the others.
#define LEAST_TASKS_A_MEMBER 4

// ---- Stages ----

static void open_stage(crew *c) {
  kir_index task;
  c->k = launch_begin(c->generator, c->items * c->members, c->parallel, &task);
  c->k->is_tangled = c->generator->step->anchor->op == OP_FFT;
  c->item = kir_div(c->k, task, c->members);
  c->member = kir_mod(c->k, task, c->members);
}

crew *crew_begin(generator *g, int64_t items, double work, int64_t members) {
  const ir_target *target = g->kernels->target;
  const ir_node *node = g->step->anchor;
  crew *c = ARENA_NEW(g->schedule->arena, crew, 1);
  *c = (crew){g, node, ir_dtype(node), crew_lanes(g), items};
  members = min_i64(members, launch_tasks_for(g, work) / LEAST_TASKS_A_MEMBER);
  bool has_enough = items >= ITEMS_A_CORE * (int64_t)target->cores || items % target->cores == 0;
  c->members = has_enough ? 1 : max_i64(min_i64(members, target->cores), 1);
  c->parallel = launch_tasks_for(g, work * (double)items) > 1;
  open_stage(c);
  return c;
}

void crew_end(crew *c) { launch_end(c->generator, c->k, false); }

void crew_meet(crew *c) {
  if (c->members == 1) return;
  crew_end(c);
  open_stage(c);
}

// A launch is told nothing but its tasks, so each member counts the turns in memory.
kir_index crew_begin_turns(crew *c, int64_t turns) {
  if (c->members == 1) return count_to(c, turns);
  int64_t line = MEM_ALIGNMENT / sizeof(int32_t);
  array counts = crew_array(c, PLAN_I32, c->members * line);
  put(&counts, times(c, c->member, line), position(c, kir_fixed(0)));
  crew_meet(c);
  kir_index own = times(c, c->member, line), turn = as_index(get(&counts, own), turns - 1);
  put(&counts, own, position(c, kir_plus(turn, 1)));
  return turn;
}

void crew_end_turns(crew *c, int64_t turns) {
  if (c->members == 1) {
    done(c);
    return;
  }
  crew_meet(c);
  sched_step *step = c->generator->step;
  sched_launch turn = VEC_LAST(step->launches);
  for (int64_t i = 1; i < turns; i++) VEC_PUSH(c->k->arena, step->launches, turn);
}

kir_index crew_share(const crew *c, kir_index first, int64_t end) {
  kir_index wait = kir_mod(c->k, minus(c, c->member, first), c->members);
  return range_by(c, plus(c, first, wait), kir_fixed(end), c->members);
}

// ---- Arrays ----

// Every thread has all of the scratch, so that is no place for a large array that few of them use.
array crew_array(crew *c, plan_dtype dtype, int64_t count) {
  const ir_target *target = c->k->target;
  bool is_small = count * (int64_t)plan_dtype_size(dtype) <= target->l2_bytes;
  if (c->members == 1 && (is_small || c->items > target->cores))
    return (array){c, dtype, kir_scratch(c->k, dtype, count)};
  count = round_up(count, MEM_ALIGNMENT);
  return (array){c, dtype, NULL, launch_workspace(c->generator, dtype, c->items * count, false),
                 count};
}

array own_array(const crew *c, int64_t count) {
  return (array){c, c->dtype, kir_scratch(c->k, c->dtype, count)};
}

const kir_memory *array_memory(const array *a) {
  return a->scratch ? a->scratch : kir_buffer(a->crew->k, a->buffer, a->dtype, a->item_stride > 0);
}

kir_index array_index(const array *a, kir_index at) {
  return plus_times(a->crew, at, a->crew->item, a->item_stride);
}

term get(const array *a, kir_index at) {
  const kir_memory *memory = array_memory(a);
  return (term){a->crew->k, kir_load(a->crew->k, memory, array_index(a, at), NULL)};
}

void put(const array *a, kir_index at, term x) {
  const kir_memory *memory = array_memory(a);
  x = convert(x, a->dtype);
  kir_store(x.k, memory, array_index(a, at), x.value);
}

kir_index as_index(term x, int64_t most) {
  x = convert(x, PLAN_I64);
  x = binary(OP_MAX, x, whole(x, 0));
  return kir_index_of(x.k, binary(OP_MIN, x, whole(x, most)).value);
}

term across_lanes(ir_op combiner, term x) {
  return (term){x.k, elementwise_across(x.k, combiner, x.value)};
}

// ---- The step's tensors ----

typedef struct coordinates {
  kir_index at[PLAN_MAX_RANK];
} coordinates;

static coordinates locate(const crew *c, kir_index row, kir_index column) {
  plan_shape batch = plan_shape_of(ir_rank(c->node) - 2, ir_shape(c->node)->dims);
  coordinates p;
  kir_unflatten(c->k, c->item, &batch, p.at);
  p.at[batch.rank] = row;
  p.at[batch.rank + 1] = column;
  return p;
}

kir_value *crew_describe_operand(const crew *c, recipe *b, int operand, kir_index row,
                                 kir_index column) {
  evaluation e = launch_evaluation(c->generator, b);
  coordinates p = locate(c, row, column);
  return evaluate(&e, c->node->inputs[operand], p.at, NULL);
}

term crew_operand(const crew *c, int operand, kir_index row, kir_index column) {
  coordinates p = locate(c, row, column);
  return (term){c->k, operand_at(c->generator, c->k, c->node->inputs[operand], p.at, NULL)};
}

// In a nest's body if there is a recipe.
static void store_result(const crew *c, recipe *b, kir_index row, kir_index column, kir_value *x) {
  evaluation e = launch_evaluation(c->generator, &(recipe){c->k});
  coordinates p = locate(c, row, column);
  kir_index offset = evaluate_offset(&e, c->node, p.at);
  if (b)
    recipe_store(b, 0, evaluate_memory(&e, c->node), offset, x);
  else
    kir_store(c->k, evaluate_memory(&e, c->node), offset, x);
}

void crew_put_result(const crew *c, kir_index row, kir_index column, term x) {
  store_result(c, NULL, row, column, convert(x, c->dtype).value);
}

typedef struct transfer {
  const crew *crew;
  copying job;
  int operand; // or -1, for the result
} transfer;

static void describe_transfer(recipe *b, const kir_index *at, void *context) {
  const transfer *t = context;
  const crew *c = t->crew;
  const array *a = t->job.array;
  kir_index place = plus(c, t->job.base, kir_dot(c->k, at, t->job.strides, 2));
  if (t->operand < 0) {
    store_result(c, b, at[0], at[1], (a ? get(a, place) : number(c, 0)).value);
    return;
  }
  kir_value *x = crew_describe_operand(c, b, t->operand, at[0], at[1]);
  recipe_store(b, 0, array_memory(a), array_index(a, place), x);
}

static void emit_transfer(transfer t) {
  nest_emit(
      t.crew->k,
      &(nest_spec){2, {t.job.box[0], t.job.box[1]}, .describe = describe_transfer, .context = &t});
}

// The array is about to be worked on, so no store to it may go past the cache.
void crew_copy_in(copying job, int operand) {
  const crew *c = job.array->crew;
  emit_transfer((transfer){c, job, operand});
  if (!job.array->scratch) c->k->memories.items[array_memory(job.array)->arg]->streams = false;
}

void crew_copy_out(const crew *c, copying job) { emit_transfer((transfer){c, job, -1}); }

span span_in_steps(kir_index origin, kir_index count, int64_t least, int64_t step, int64_t most) {
  span s = {origin, count, .least = INT64_MAX};
  for (int64_t i = 0; i < KIR_MAX_LANES && least + i * step < most; i++)
    span_allow(&s, least + i * step);
  span_allow(&s, most);
  if (s.least == s.most) s.count = kir_fixed(most);
  return s;
}

span span_of_block(const crew *c, kir_index origin, int64_t block, int64_t extent) {
  return span_in_steps(origin, capped(c, minus(c, kir_fixed(extent), origin), block),
                       (extent - 1) % block + 1, block, min_i64(block, extent));
}
