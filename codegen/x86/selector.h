// What the files that choose instructions share.
#ifndef CODEGEN_X86_SELECTOR_H
#define CODEGEN_X86_SELECTOR_H

#include "codegen/x86/code.h"

#define X86_MOST_PARTS (KIR_MAX_LANES * 8 / X86_VECTOR_BYTES)

// A value of the kernel IR, in as many registers as it takes. Lanes past its last hold anything.
// - A scalar integer is in an integer register, extended to 64 bits as its dtype says.
// - A lane is 4 or 8 bytes wide. Narrower integers are extended to 4.
// - A bool is 0 or 1 in an integer register, or else a lane of all zeros or all ones.
typedef struct x86_parts {
  int lanes, width; // the width is 0 in an integer register
  x86_value at[X86_MOST_PARTS];
} x86_parts;

// A multiple of a loop's turn, which is kept by adding.
typedef struct x86_counter {
  int64_t scale;
  int carried;
} x86_counter;

// A region that is being filled.
typedef struct x86_scope {
  struct x86_scope *outer;
  x86_region *region;
  int depth;
  bool is_loop, holds_values, is_closed;
  x86_value turn; // of a loop from 0 that has no loop inside
  VEC(x86_counter) counters;
  x86_instructions instructions;
} x86_scope;

typedef struct selector {
  x86_code *code;
  x86_scope *scope;
  x86_parts *values; // by id; for a variable, what it holds now
  x86_value *args;   // the buffers' addresses
  map known, constants;
  x86_instructions fresh_loads; // of whole registers, in this scope and since the last store
} selector;

typedef struct x86_address {
  x86_value base, index;
  int shift;
  int64_t offset;
} x86_address;

// ---- builder.c ----

// Adds an instruction, and gives its result. One that only computes is made once, outside the loops
// that it is the same in.
x86_value x86_emit(selector *s, x86_instruction sketch);
// The same, with RM at an address.
x86_value x86_emit_at(selector *s, x86_instruction sketch, x86_address address);

x86_value x86_number(selector *s, int64_t value);
x86_value x86_constant(selector *s, const void *bytes);
// The low `width` bytes of `bits`, in every lane.
x86_value x86_uniform(selector *s, int width, int64_t bits);
// start, start + step, ...
x86_value x86_ramp(selector *s, int width, int64_t start, int64_t step);
// Whether x is a number, or a constant whose lanes are all alike.
bool x86_is_uniform(const selector *s, x86_value x, int width, int64_t *out_bits);

// ---- scalars.c: integers and bools in integer registers ----

// Extends the low bits of x, as `dtype` says.
x86_value x86_extend(selector *s, x86_value x, plan_dtype dtype);
x86_op x86_extension(plan_dtype dtype);
x86_value x86_times(selector *s, x86_value x, int64_t scale);
// a + scale * x, where `a` may be none.
x86_value x86_add_scaled(selector *s, x86_value a, x86_value x, int64_t scale);
x86_value x86_plus(selector *s, x86_value x, int64_t constant);
// `start`, which may be none, plus `scale` times those scalar terms whose atoms are made at depths
// from `least` to `most`.
x86_value x86_add_terms(selector *s, x86_value start, const kir_index *index, int64_t scale,
                        int least, int most);
// Without its vector terms.
x86_value x86_scalar_index(selector *s, const kir_index *index);
// Of an index that is never negative.
x86_value x86_divide_index(selector *s, const kir_value *v);

x86_instruction x86_comparison(selector *s, x86_value a, x86_value b);
// A scalar bool, as an instruction that sets the flags, and what they then say if it holds.
x86_instruction x86_test(selector *s, const kir_value *v, x86_condition *out_holds);
x86_value x86_choose(selector *s, x86_instruction test, x86_condition holds, x86_value then,
                     x86_value otherwise);
// A scalar integer or bool, in an integer register.
x86_value x86_scalar(selector *s, const kir_value *v);
// KIR_ANY, or KIR_ALU from integers or bools to one.
x86_value x86_select_scalar(selector *s, const kir_value *v);

// ---- lanes.c: moving lanes ----

// Four bytes of a vector register. Without `from`, any will do.
typedef struct x86_slot {
  x86_value from;
  int at;
} x86_slot;

// Of 8 slots.
x86_value x86_pick(selector *s, const x86_slot *slots);
x86_value x86_half(selector *s, x86_value x, int half);
x86_value x86_join_halves(selector *s, x86_value low, x86_value high);
// One lane of integers, in an integer register.
x86_value x86_lane(selector *s, const x86_parts *x, int lane, plan_dtype dtype);
x86_parts x86_in_all_parts(x86_value x, int lanes, int width);
// Of a scalar in either kind of register.
x86_parts x86_splat(selector *s, x86_value x, int lanes, int width);
// From lanes of 4 bytes to lanes of 8 by an op, and back. Op 0 keeps a lane's low half.
x86_parts x86_widen(selector *s, const x86_parts *x, x86_op op);
x86_parts x86_narrow(selector *s, const x86_parts *x, x86_op op);
// Any value in vector registers. A bool gets this width.
x86_parts x86_vectors(selector *s, const kir_value *v, int width);
x86_parts x86_select_shuffle(selector *s, const kir_value *v);

// ---- vectors.c: arithmetic in vector registers ----

x86_parts x86_select_vector(selector *s, const kir_value *v);
x86_parts x86_vector_index(selector *s, const kir_index *index, int width);
x86_parts x86_divide_vector_index(selector *s, const kir_value *v);

// ---- casts.c ----

x86_parts x86_select_cast(selector *s, const kir_value *v);
x86_parts x86_select_bitcast(selector *s, const kir_value *v);

// ---- memory.c ----

x86_parts x86_select_load(selector *s, const kir_value *v);
void x86_select_store(selector *s, const kir_value *v);
void x86_select_prefetch(selector *s, const kir_value *v);

// ---- Shorthand ----

static inline int x86_width_of(plan_dtype dtype) { return dtype_bits(dtype) == 64 ? 8 : 4; }
static inline bool x86_fits_32_bits(int64_t value) { return value == (int32_t)value; }

static inline x86_parts x86_in_integer(x86_value x) { return (x86_parts){1, 0, {x}}; }

static inline int x86_part_count(const x86_parts *x) {
  return x->width ? (x->lanes * x->width + X86_VECTOR_BYTES - 1) / X86_VECTOR_BYTES : 1;
}
static inline int x86_lanes_in_part(const x86_parts *x, int part) {
  int full = X86_VECTOR_BYTES / (x->width == 8 ? 8 : 4);
  return (int)min_i64(x->lanes - part * full, full);
}
static inline int x86_part_bytes(const x86_parts *x, int part) {
  return x86_lanes_in_part(x, part) * x->width > X86_HALF_BYTES ? X86_VECTOR_BYTES : X86_HALF_BYTES;
}

// `a` may be none.
static inline x86_value x86_on_vectors(selector *s, x86_op op, int bytes, x86_value a, x86_value b,
                                       int immediate) {
  return x86_emit(s, (x86_instruction){op, bytes, {0, a, b}, immediate, .reads = bytes});
}
static inline x86_value x86_on_integers(selector *s, x86_op op, x86_value a, x86_value b,
                                        int64_t immediate) {
  return x86_emit(s, (x86_instruction){op, 0, {a, 0, b}, (int32_t)immediate, .reads = 8});
}

// An op of floats, for a scalar or a vector of this width.
static inline x86_op x86_for_floats(x86_op op, int lanes, int width) {
  return op | (lanes == 1 ? (width == 8 ? X86_F2 : X86_F3) : width == 8 ? X86_66 : 0);
}

#endif
