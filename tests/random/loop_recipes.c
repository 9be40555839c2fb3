// Random programs of small loops and branches, nested, and mostly mapped over a batch. Every
// decision is made from integers, so all backends take the same turns.
#include "tests/random/generator.h"

// What each statement maps to a new one: a vector, a counter that is never negative, and a table of
// vectors. A counter differs from one member of a batch to the next, unless it is shared.
enum { VECTOR, COUNTER, TABLE, FIELDS };
enum { MOST_DEPTH = 3, MOST_TURNS = 3 };

typedef struct program {
  generator *gen;
  int64_t width, rows;
  int depth;
  plan_value matrix, bias; // shared by the batch
} program;

static void run_statements(program *p, plan_value *state);

static plan_value modulo(plan_value counter, int64_t count) {
  return plan_remainder(counter, number((double)count));
}

static plan_value halved(plan_value x) { return plan_mul(x, number(0.5)); }

// ---- Statements without control flow ----

static void mix(program *p, plan_value *state) {
  plan_value v = state[VECTOR];
  v = one_in(2) ? plan_matmul(p->matrix, v) : plan_matmul(v, p->matrix);
  v = plan_add(plan_mul(v, number(1.0 / (double)p->width)), p->bias);
  state[VECTOR] = one_in(2) ? plan_tanh(v) : halved(v);
}

static void shuffle(program *p, plan_value *state) {
  plan_value v = state[VECTOR], first = plan_select(v, 0, 0);
  int64_t cut = test_integer(1, p->width);
  plan_value parts[] = {plan_mul(plan_slice(v, 0, cut, p->width, 1), plan_cos(first)),
                        plan_flip(plan_slice(v, 0, 0, cut, 1), PLAN_AXES(0))};
  v = plan_concat(parts, 2, 0);
  state[VECTOR] = one_in(3)   ? plan_mul(plan_cumsum(v, 0), number(1.0 / (double)p->width))
                  : one_in(2) ? plan_softmax(v, 0)
                              : v;
}

// A product of two matrices, whose rows a vmap merges with the batch.
static void outer_product(program *p, plan_value *state) {
  plan_value v = state[VECTOR], square = plan_mul(plan_unsqueeze(v, 1), plan_sin(v));
  square = one_in(2) ? plan_matmul(square, p->matrix) : plan_matmul(p->matrix, square);
  state[VECTOR] = plan_sin(plan_mul(plan_mean_over(square, PLAN_AXES(test_integer(0, 1)), false),
                                    number(1.0 / (double)p->width)));
}

static void use_table(program *p, plan_value *state) {
  plan_value row = plan_slice_at(state[TABLE], 0, modulo(state[COUNTER], p->rows), 1);
  state[COUNTER] = plan_add(state[COUNTER], number((double)test_integer(0, 2)));
  plan_value at = modulo(state[COUNTER], p->rows), old = state[TABLE];
  state[TABLE] = plan_update_at(old, 0, at, plan_sin(plan_add(row, state[VECTOR])));
  if (one_in(3)) row = plan_slice_at(old, 0, at, 1); // after it has been written
  state[VECTOR] = halved(plan_add(state[VECTOR], plan_squeeze(row, 0)));
}

static void use_indices(program *p, plan_value *state) {
  plan_value steps = plan_mul(plan_iota(test_graph(), PLAN_I64, p->width), number(2));
  plan_value index = modulo(plan_add(steps, state[COUNTER]), p->width), v = state[VECTOR];
  state[VECTOR] = one_in(2)   ? plan_gather(v, 0, index)
                  : one_in(2) ? plan_scatter(v, 0, index, plan_sin(v))
                              : halved(plan_scatter_add(v, 0, index, halved(v)));
}

// ---- Control flow ----

static void record_block(void *p, const plan_value *args, plan_value *out_results) {
  for (int i = 0; i < FIELDS; i++) out_results[i] = args[i];
  run_statements(p, out_results);
}

static void branch(program *p, plan_value *state) {
  plan_function block = plan_function_of(record_block, p, FIELDS, FIELDS);
  plan_value args[] = {state[VECTOR], state[COUNTER], state[TABLE]};
  plan_cond(plan_eq(modulo(state[COUNTER], 2), number(0)), block, block, args, state);
}

// It also takes a slice, and stacks one.
static void record_turn(void *p, const plan_value *args, plan_value *out_results) {
  plan_value state[] = {halved(plan_add(args[VECTOR], args[FIELDS])), args[COUNTER], args[TABLE]};
  record_block(p, state, out_results);
  out_results[FIELDS] = one_in(2) ? args[VECTOR] : out_results[VECTOR];
}

static void scan(program *p, plan_value *state) {
  int64_t turns = test_integer(1, MOST_TURNS);
  plan_value slices = one_in(2) ? fresh(p->gen, PLAN_SHAPE(turns, p->width))
                                : plan_expand(state[VECTOR], PLAN_SHAPE(turns, p->width));
  plan_value args[] = {state[VECTOR], state[COUNTER], state[TABLE], slices}, results[FIELDS + 1];
  plan_scan(test_graph(), plan_function_of(record_turn, p, FIELDS + 1, FIELDS + 1), args, FIELDS,
            turns, &(plan_scan_options){.reverse = one_in(2)}, results);
  results[VECTOR] = halved(plan_add(results[VECTOR], plan_select(results[FIELDS], 0, turns - 1)));
  for (int i = 0; i < FIELDS; i++) state[i] = results[i];
}

// Both also take the turns that are left.
static void record_has_turns(void *p, const plan_value *args, plan_value *out_results) {
  (void)p;
  out_results[0] = plan_gt(args[FIELDS], number(0));
}

static void record_countdown(void *p, const plan_value *args, plan_value *out_results) {
  record_block(p, args, out_results);
  out_results[FIELDS] = plan_sub(args[FIELDS], number(1));
}

static void loop(program *p, plan_value *state) {
  plan_value args[] = {state[VECTOR], state[COUNTER], state[TABLE],
                       modulo(state[COUNTER], MOST_TURNS + 1)},
             results[FIELDS + 1];
  plan_bounded_while(plan_function_of(record_has_turns, p, FIELDS + 1, 1),
                     plan_function_of(record_countdown, p, FIELDS + 1, FIELDS + 1), args,
                     MOST_TURNS, results);
  for (int i = 0; i < FIELDS; i++) state[i] = results[i];
}

static void run_statements(program *p, plan_value *state) {
  static void (*const plain[])(program *, plan_value *) = {mix, shuffle, outer_product, use_table,
                                                           use_indices};
  static void (*const nested[])(program *, plan_value *) = {branch, scan, loop};
  p->depth++;
  for (int64_t left = test_integer(1, 2); left > 0; left--) {
    bool nests = p->depth <= MOST_DEPTH && (p->depth == 1 ? left == 1 : one_in(2 * p->depth - 1));
    (nests ? ONE_OF(nested) : ONE_OF(plain))(p, state);
  }
  p->depth--;
}

// ---- The recipe ----

// Takes a vector and a counter.
static void record_member(void *context, const plan_value *args, plan_value *out_results) {
  program *p = context;
  plan_shape table = PLAN_SHAPE(p->rows, p->width);
  plan_value state[] = {args[0], one_in(4) ? test_random(PLAN_I64, PLAN_SCALAR, 0, 9) : args[1],
                        one_in(2) ? fresh(p->gen, table)
                                  : plan_full(test_graph(), p->gen->dtype, table, 0)};
  run_statements(p, state);
  out_results[0] = plan_add(state[VECTOR], plan_mean_over(state[TABLE], PLAN_AXES(0), false));
}

static void record_batch(void *p, const plan_value *args, plan_value *out_results) {
  plan_vmap(plan_function_of(record_member, p, 2, 1), args, out_results);
}

plan_value small_loops(generator *gen, plan_value x) {
  static const int64_t widths[] = {1, 2, 3, 3, 4, 6, 9}, rows[] = {1, 3, 11, 200},
                       batches[] = {2, 5, 8, 17, 35};
  program p = {gen, ONE_OF(widths)};
  p.rows = ONE_OF(rows);
  p.matrix = plan_sin(fresh(gen, PLAN_SHAPE(p.width, p.width)));
  p.bias = plan_sin(fresh(gen, PLAN_SHAPE(p.width)));
  int maps = one_in(3) ? 0 : one_in(5) ? 2 : 1;
  plan_shape batch = {maps, {ONE_OF(batches), 3}}, vectors = batch;
  vectors.dims[vectors.rank++] = p.width;
  plan_value args[2] = {plan_sin(plan_add(fresh(gen, vectors), plan_mean(plan_sin(x))))}, y;
  args[1] = test_random(PLAN_I64, batch, 0, 9);
  if (maps == 0) record_member(&p, args, &y);
  if (maps == 1) record_batch(&p, args, &y);
  if (maps == 2) plan_vmap(plan_function_of(record_batch, &p, 2, 1), args, &y);
  return y;
}
