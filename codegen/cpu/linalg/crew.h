// A crew: the tasks that work on one item of a batch, such as a matrix, in stages. A crew of one
// does all of its stages in one launch, and can keep its arrays in scratch. A larger one takes a
// launch for each, and keeps them in the arena.
//
// Also here is the notation that this folder's kernels are written in.
#ifndef CODEGEN_CPU_LINALG_CREW_H
#define CODEGEN_CPU_LINALG_CREW_H

#include "codegen/cpu/generator.h"
#include "codegen/maths/notation.h"

typedef struct crew {
  generator *generator;
  const ir_node *node;
  plan_dtype dtype;
  int lanes;
  int64_t items, members;
  bool parallel;
  // These belong to the current stage, as every value does.
  kir_function *k;
  kir_index item, member;
} crew;

static inline int crew_lanes(const generator *g) {
  return g->kernels->target->vector_bytes / (int)plan_dtype_size(ir_dtype(g->step->anchor));
}
// How many matrices the step's result has.
static inline int64_t crew_matrices(const generator *g) {
  return shape_count_over(ir_shape(g->step->anchor), axes_all(ir_rank(g->step->anchor) - 2));
}

// Starts the first stage. An item is `work` instructions, which at most `members` can share.
crew *crew_begin(generator *g, int64_t items, double work, int64_t members);
// The next stage sees all that the members have stored.
void crew_meet(crew *c);
void crew_end(crew *c);
// A stage that is done `turns` times. Gives the turn.
kir_index crew_begin_turns(crew *c, int64_t turns);
void crew_end_turns(crew *c, int64_t turns);
// Opens a loop over this member's numbers in [first, end). A number always has the same member.
kir_index crew_share(const crew *c, kir_index first, int64_t end);

// ---- Arrays ----

typedef struct array {
  const crew *crew;
  plan_dtype dtype;
  const kir_memory *scratch; // or NULL, for a buffer
  int buffer;
  int64_t item_stride; // 0 for a table, which is only read
} array;

// One that the crew shares, and one that a member has for the current stage.
array crew_array(crew *c, plan_dtype dtype, int64_t count);
array own_array(const crew *c, int64_t count);

const kir_memory *array_memory(const array *a);
kir_index array_index(const array *a, kir_index at);
term get(const array *a, kir_index at);
void put(const array *a, kir_index at, term x);
// An element of an i32 array, or the value of a variable, that is in [0, most].
kir_index as_index(term x, int64_t most);

// ---- The step's tensors, as batches of matrices ----

// In a nest's body.
kir_value *crew_describe_operand(const crew *c, recipe *b, int operand, kir_index row,
                                 kir_index column);
// Outside one.
term crew_operand(const crew *c, int operand, kir_index row, kir_index column);
void crew_put_result(const crew *c, kir_index row, kir_index column, term x);

// Copies between a box of a tensor and an array, which has element (row, column) of the tensor at
// base + row * strides[0] + column * strides[1].
typedef struct copying {
  const array *array;
  kir_index base;
  int64_t strides[2];
  span box[2];
} copying;

void crew_copy_in(copying job, int operand);
// Without an array, it writes zeros.
void crew_copy_out(const crew *c, copying job);

// The part of [origin, origin + block) that is below `extent`, for a multiple of `block`.
span span_of_block(const crew *c, kir_index origin, int64_t block, int64_t extent);
// `count` positions, where that is one of least, least + step, ... that are below `most`, or
// `most`.
span span_in_steps(kir_index origin, kir_index count, int64_t least, int64_t step, int64_t most);

// ---- Indices and loops ----

static inline kir_index plus_times(const crew *c, kir_index a, kir_index b, int64_t scale) {
  return kir_add_scaled(c->k, a, b, scale);
}
static inline kir_index plus(const crew *c, kir_index a, kir_index b) {
  return plus_times(c, a, b, 1);
}
static inline kir_index minus(const crew *c, kir_index a, kir_index b) {
  return plus_times(c, a, b, -1);
}
static inline kir_index times(const crew *c, kir_index a, int64_t scale) {
  return plus_times(c, kir_fixed(0), a, scale);
}
static inline kir_index capped(const crew *c, kir_index a, int64_t most) {
  return kir_min(c->k, a, kir_fixed(most));
}
// The vector that starts at `first`.
static inline kir_index lanes_at(const crew *c, kir_index first) {
  return plus(c, first, kir_lanes(c->k, c->lanes));
}

// Open a loop over [first, end), or an if. `done` closes either.
static inline kir_index range_by(const crew *c, kir_index first, kir_index end, int64_t step) {
  kir_index turns = kir_div(c->k, kir_plus(minus(c, end, first), step - 1), step);
  return plus_times(c, first, kir_loop(c->k, turns), step);
}
static inline kir_index range(const crew *c, kir_index first, kir_index end) {
  return range_by(c, first, end, 1);
}
static inline kir_index count_to(const crew *c, int64_t end) {
  return kir_loop(c->k, kir_fixed(end));
}
static inline void when(term condition) { kir_if(condition.k, condition.value); }
static inline void done(const crew *c) { kir_end(c->k); }

// ---- Values ----

static inline term number(const crew *c, double value) {
  return (term){c->k, kir_real(c->k, c->dtype, value)};
}
static inline term in_lanes(const crew *c, term x) {
  return (term){c->k, kir_splat(c->k, x.value, c->lanes)};
}
// As an integer of the size of the crew's floats.
static inline term position(const crew *c, kir_index at) {
  return (term){c->k, kir_index_value(c->k, at, c->dtype == PLAN_F64 ? PLAN_I64 : PLAN_I32)};
}
static inline term is_before(const crew *c, kir_index a, kir_index b) {
  term first = position(c, a);
  return less(first, position(c, b));
}
// x - a b. The FMA takes in a vector's negation, but not a scalar's, which would need a register.
static inline term less_product(term x, term a, term b) {
  return a.value->lanes < b.value->lanes ? mul_add(a, negate(b), x) : mul_add(negate(a), b, x);
}
// OP_ADD, OP_MAX or OP_MIN over the lanes.
term across_lanes(ir_op combiner, term x);

#endif
