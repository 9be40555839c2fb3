// What the interpreter's files share: element access, walks over strided boxes, and running totals.
#ifndef RUNTIME_INTERP_LOOPS_H
#define RUNTIME_INTERP_LOOPS_H

#include "runtime/interp/interp.h"

// ---- One loop for every dtype ----
//
// A loop is written once, with the dtype as its first parameter. WITH_DTYPE calls it with a
// constant for the common dtypes, so the C compiler makes copies with no switch left inside. The
// others share one copy, which keeps libgradplan_rt small.

#define GENERIC static inline __attribute__((always_inline))

#define WITH_DTYPE(dtype, loop, ...)                                                               \
  ((dtype) == PLAN_F32    ? loop(PLAN_F32, __VA_ARGS__)                                            \
   : (dtype) == PLAN_F64  ? loop(PLAN_F64, __VA_ARGS__)                                            \
   : (dtype) == PLAN_I64  ? loop(PLAN_I64, __VA_ARGS__)                                            \
   : (dtype) == PLAN_BOOL ? loop(PLAN_BOOL, __VA_ARGS__)                                           \
                          : loop(dtype, __VA_ARGS__))

#define WITH_FLOAT(dtype, loop, ...)                                                               \
  ((dtype) == PLAN_F32   ? loop(PLAN_F32, __VA_ARGS__)                                             \
   : (dtype) == PLAN_F64 ? loop(PLAN_F64, __VA_ARGS__)                                             \
                         : loop((dtype) == PLAN_F16 ? PLAN_F16 : PLAN_BF16, __VA_ARGS__))

double interp_widen_half(plan_dtype dtype, uint16_t bits);
uint16_t interp_narrow_half(plan_dtype dtype, float value);

// Floats are computed in double and rounded when stored. For +, -, *, / and sqrt that is the
// correctly rounded f32 result, since a double has more than twice the digits.
GENERIC double get_real(plan_dtype dtype, const void *data, int64_t i) {
  if (dtype == PLAN_F32) return ((const float *)data)[i];
  if (dtype == PLAN_F64) return ((const double *)data)[i];
  return interp_widen_half(dtype, ((const uint16_t *)data)[i]);
}

GENERIC void put_real(plan_dtype dtype, void *data, int64_t i, double value) {
  if (dtype == PLAN_F32)
    ((float *)data)[i] = (float)value;
  else if (dtype == PLAN_F64)
    ((double *)data)[i] = value;
  else // like PyTorch, by way of f32
    ((uint16_t *)data)[i] = interp_narrow_half(dtype, (float)value);
}

// Copies an element. A float keeps its very bits.
GENERIC void move(plan_dtype dtype, const void *from, int64_t i, void *to, int64_t j) {
  int64_t size = dtype_bits(dtype) / 8;
  if (dtype == PLAN_BOOL)
    put_integer(dtype, to, j, get_integer(dtype, from, i));
  else
    __builtin_memcpy((char *)to + j * size, (const char *)from + i * size, size);
}

// Integers are computed in 64 bits and wrap when stored.
GENERIC bool is_less(plan_dtype dtype, int64_t a, int64_t b) {
  return dtype_is_signed(dtype) ? a < b : (uint64_t)a < (uint64_t)b;
}
GENERIC int64_t integer_max(plan_dtype dtype, int64_t a, int64_t b) {
  return is_less(dtype, a, b) ? b : a;
}
GENERIC int64_t integer_min(plan_dtype dtype, int64_t a, int64_t b) {
  return is_less(dtype, b, a) ? b : a;
}
static inline int64_t wrapping_add(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a + (uint64_t)b);
}
static inline int64_t wrapping_sub(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a - (uint64_t)b);
}
static inline int64_t wrapping_mul(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a * (uint64_t)b);
}

// NaN if either is; a tie gives the first.
static inline double real_max(double a, double b) {
  double larger = b > a ? b : a;
  return b != b ? b : larger;
}
static inline double real_min(double a, double b) {
  double smaller = b < a ? b : a;
  return b != b ? b : smaller;
}

// `op` is OP_ADD, OP_MUL, OP_MAX or OP_MIN.
GENERIC double combine_reals(ir_op op, double a, double b) {
  if (op == OP_ADD) return a + b;
  if (op == OP_MUL) return a * b;
  return op == OP_MAX ? real_max(a, b) : real_min(a, b);
}

GENERIC int64_t combine_integers(plan_dtype dtype, ir_op op, int64_t a, int64_t b) {
  if (op == OP_ADD) return wrapping_add(a, b);
  if (op == OP_MUL) return wrapping_mul(a, b);
  return op == OP_MAX ? integer_max(dtype, a, b) : integer_min(dtype, a, b);
}

// ---- Walks ----

// One axis of a box, and how far a step along it moves in a source and in a destination.
typedef struct walk_axis {
  int64_t size, from_step, to_step;
} walk_axis;

// Visits a box in row-major order: `do use(w.from, w.to); while (walk_next(&w));`. It ends where it
// began. Start from a zeroed walk, and leave empty boxes unvisited.
typedef struct walk {
  int64_t from, to;
  int rank;
  walk_axis axes[PLAN_MAX_RANK];
  int64_t index[PLAN_MAX_RANK];
} walk;

// Adds an inner axis, merged with the last one if the two run on.
void walk_add(walk *w, walk_axis axis);
// Takes the innermost axis out, for the caller's own loop.
walk_axis walk_take_inner(walk *w);

static inline bool walk_next(walk *w) {
  for (int i = w->rank - 1; i >= 0; i--) {
    const walk_axis *axis = &w->axes[i];
    int64_t move = ++w->index[i] < axis->size ? 1 : 1 - axis->size;
    w->from += move * axis->from_step;
    w->to += move * axis->to_step;
    if (move == 1) return true;
    w->index[i] = 0;
  }
  return false;
}

// A tensor seen as [outer, length, inner] around one axis.
typedef struct around_axis {
  int64_t outer, length, inner;
} around_axis;

around_axis interp_around(const ir_node *x, int64_t axis);

// ---- Running totals, in double or in 64-bit integers ----

// How many totals a loop keeps at once: enough for long inner loops, few enough for the stack.
#define TILE 256

// `count` elements of a tensor, from `first` in steps of `step`.
typedef struct strip {
  int64_t first, step, count;
} strip;

// `op` is OP_ADD, OP_MUL, OP_MAX or OP_MIN. This sets the totals to its neutral element.
void totals_start(ir_op op, plan_dtype dtype, ir_scalar *totals, int64_t count);
// Combines element i of the strip into totals[i * total_step].
void totals_add(ir_op op, plan_dtype dtype, ir_scalar *totals, int64_t total_step, const void *data,
                strip from);
// Stores the totals as the strip's elements.
void totals_store(plan_dtype dtype, const ir_scalar *totals, void *data, strip to);

// ---- The ops, by file. Their results are not empty. ----

void interp_fill(plan_dtype dtype, void *out, int64_t count, ir_scalar value);
void interp_copy_box(plan_dtype dtype, const void *from, void *to, walk box);

// False if it has no loop for the op in that dtype.
bool interp_elementwise(const ir_node *node, void *const *inputs, void *out);
void interp_rearrange(const ir_node *node, void *const *inputs, void *out);
void interp_index(const ir_node *node, void *const *inputs, void *out);
void interp_reduce(const ir_node *node, const void *x, void *out);
void interp_running(const ir_node *node, void *const *inputs, void *out);
void interp_argsort(const ir_node *node, const void *keys, void *out);
void interp_matmul(const ir_node *node, void *const *inputs, void *out, bool blas);
void interp_conv(const ir_node *node, void *const *inputs, void *out);
void interp_attention(const ir_node *node, void *const *inputs, void *out);
void interp_pool(const ir_node *node, void *const *inputs, void *out);

#endif
