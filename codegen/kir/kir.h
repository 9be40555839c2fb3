// The kernel IR: one function of nested loops over typed scalar and vector values.
//
// Generators call the builders below in program order, and so read like the loop nest that they
// emit. A pure value is made once, and placed in the outermost loop where its operands exist; so
// common subexpressions and loop invariants never reach a back end. It needs the arena's guard.
#ifndef CODEGEN_KIR_KIR_H
#define CODEGEN_KIR_KIR_H

#include "ir/base/map.h"
#include "ir/base/text.h"
#include "ir/op.h"
#include "ir/target.h"
#include "ir/type.h"

#define KIR_MAX_LANES 64
#define KIR_MAX_TERMS 12

typedef struct kir_value kir_value;

// constant + the sum of scale * atom, where atoms are i64 values, ordered by id. It is a vector if
// any of them is.
typedef struct kir_index {
  int64_t constant;
  int count;
  struct kir_term {
    kir_value *atom;
    int64_t scale;
  } terms[KIR_MAX_TERMS];
} kir_index;

// An array of elements: one of the launch's buffers, or a part of the task's scratch memory. On a
// GPU a task is a block of threads, and its scratch is shared memory.
typedef struct kir_memory {
  plan_dtype dtype;
  int arg;        // -1 for scratch
  int64_t offset; // bytes into the scratch
  bool written;   // by this function, so that loads from it are not pure
  bool streams;   // a hint: it is written in order, and is too large to stay in any cache
  bool unaligned; // on a GPU: it may not start at a multiple of 16 bytes
  int64_t bytes;  // of a part of the scratch
} kir_memory;

typedef enum kir_op {
  // Pure.
  KIR_CONST,
  KIR_SIZE,    // `constant`, which the builder does not look at: see kir_size
  KIR_LANE,    // 0, 1, 2, ...
  KIR_THREAD,  // a GPU thread's number in its block
  KIR_INDEX,   // `index`, as an i32 or an i64
  KIR_QUOT,    // `index` / constant; the index is never negative
  KIR_REM,     // `index` % constant
  KIR_ALU,     // `alu` of the args, as kir_apply says
  KIR_BITCAST, // see kir_bitcast
  KIR_DOT,     // see kir_dot_bytes; `constant` is what args[0] holds
  KIR_SPLAT,
  KIR_SHUFFLE, // lanes `picks` of args[0] followed by args[1]
  KIR_ANY,
  // Lane i is at index + i * constant + args[1][i], if the mask args[0] allows. Both args may be
  // NULL. A lane that is masked off reads as anything, but as 0 on a GPU.
  KIR_LOAD,
  // Only in the template of a loop nest (codegen/common/recipe.h).
  KIR_AXIS,   // the position along axis `constant`
  KIR_MATH,   // `alu` as the graph means it
  KIR_RESULT, // what effect number `constant` gives
  // Statements.
  KIR_STORE, // args[2], addressed as a load is
  KIR_PREFETCH,
  KIR_BARRIER,
  KIR_EXCHANGE, // args[0] as another thread of the warp has it: see kir_from_lane
  KIR_MATRICES, // see kir_load_matrices; `constant` is whether they are transposed
  KIR_MULTIPLY, // see kir_multiply_matrices; `constant` is the factors' dtype
  KIR_COPY,     // a load whose value goes to byte args[2] of the scratch: see kir_start_copy
  KIR_AWAIT,    // see kir_await_copies
  KIR_VAR,
  KIR_GET,   // of the variable args[0]
  KIR_SET,   // the variable args[0] to args[1]
  KIR_LOOP,  // runs `body` `index` times; the value is the turn. See kir_unroll for `constant`
  KIR_TASKS, // the same over the tasks that the call is given
  KIR_IF,    // runs `body` if args[0]
  KIR_BREAK  // leaves the innermost loop if args[0]
} kir_op;

typedef struct kir_block {
  struct kir_block *parent;
  kir_value *owner; // the loop or if
  int depth;
  bool open;
  struct kir_block *floor; // pure values made inside it go no further out than this
  VEC(kir_value *) values;
} kir_block;

struct kir_value {
  kir_op op;
  ir_op alu;
  plan_dtype dtype; // f16 and bf16 can only be loaded, stored, selected, shuffled and bitcast
  int lanes;        // 1 for a scalar
  kir_value *args[3];
  const kir_index *index;
  ir_scalar constant;
  const kir_memory *memory;
  const int *picks;

  int id;
  bool bounded;        // a sketch has set these two; otherwise they are the dtype's
  int64_t least, most; // bounds on an integer; for a u64, on its bits as an i64
  bool varies;         // it is computed from a kir_size, so its bounds must not decide anything
  uint32_t axes;       // the template axes that it depends on
  kir_block *block, *body;
};

typedef struct kir_function {
  arena *arena;
  const ir_target *target;
  kir_block *root, *current;
  int value_count;
  map known;
  VEC(int) buffers; // the schedule's buffer for each arg
  VEC(kir_memory *) memories;
  int64_t scratch_bytes;
  int threads;         // in a GPU's block; 0 on a CPU
  int resident_blocks; // if set, a multiprocessor need hold no more, so threads get more registers
  const kir_memory *guard; // if set, the function does nothing unless this starts with a 0
  bool is_tangled; // long chains of unlike ops fill its time, so it pays to search for their order
  struct kir_form *form; // once it is finished, and that has been asked for
} kir_function;

kir_function *kir_function_new(arena *a, const ir_target *target);

// ---- Values. Where vectors and scalars meet, the scalars are splatted. ----

kir_value *kir_const(kir_function *k, plan_dtype dtype, ir_scalar value);
kir_value *kir_real(kir_function *k, plan_dtype dtype, double value);
kir_value *kir_int(kir_function *k, plan_dtype dtype, int64_t value);

// An op as machines have it; unused operands are NULL. These are the ones allowed:
// - NEG, ABS, ADD, SUB, MUL, and for floats FLOOR, ROUND, SQRT, DIV and FMA. Integers wrap. FMA
//   rounds once if target->has_fma. Nothing is ever reassociated or contracted.
// - For integers: DIV and FMOD, by neither 0 nor -1; MAX and MIN; SHL and SHR (which shifts zeros
//   in), by less than the width. AND, OR and XOR take bools too.
// - EQ, NE, LT and LE, of which only NE holds for a NaN. SELECT.
// - On a CPU, SIN and COS of an f64 of 1 or more. They are a slow call (see maths_far_angles).
// A select of a < b between b and a becomes one max or min instruction.
kir_value *kir_apply(kir_function *k, ir_op op, kir_value *a, kir_value *b, kir_value *c);
// Between f32, f64, the integers and bool. A float that an integer cannot hold gives some integer.
kir_value *kir_convert(kir_function *k, kir_value *x, plan_dtype dtype);
// Whether it takes `dtype`. Some targets also go between f32 and f16 or bf16.
static inline bool kir_converts(const kir_function *k, plan_dtype dtype) {
  return !dtype_is_half(dtype) ||
         (dtype == PLAN_F16 ? k->target->converts_f16 : k->target->converts_bf16);
}
// The same bits, as a dtype of the same size.
kir_value *kir_bitcast(kir_function *k, kir_value *x, plan_dtype dtype);
kir_value *kir_splat(kir_function *k, kir_value *x, int lanes);
// `a` and `b` have the same type. A pick of `a->lanes + i` is lane i of b.
kir_value *kir_shuffle(kir_function *k, kir_value *a, kir_value *b, const int *picks, int lanes);
// What the bytes of a word hold: 0 to 127, 0 to 255, or -128 to 127.
typedef enum kir_bytes {
  KIR_BYTES_U7,
  KIR_BYTES_U8,
  KIR_BYTES_I8,
  // The two steps of U7: into a lane's two i16s, and from those in `a`.
  KIR_BYTES_TO_PAIRS,
  KIR_BYTES_FROM_PAIRS
} kir_bytes;
// In each i32 lane, `sum` plus the four products of a byte of `a` and the same byte of `b`, which
// is signed. It is exact, and wraps. U7 is the fastest everywhere, and then kir_full_bytes.
kir_value *kir_dot_bytes(kir_function *k, kir_bytes in_a, kir_value *a, kir_value *b,
                         kir_value *sum);
static inline kir_bytes kir_full_bytes(const ir_target *target) {
  return target->byte_dot == BYTE_DOT_SIGNED ? KIR_BYTES_I8 : KIR_BYTES_U8;
}
// Whether any lane of a bool is true.
kir_value *kir_any(kir_function *k, kir_value *mask);

static inline kir_value *kir_unary(kir_function *k, ir_op op, kir_value *x) {
  return kir_apply(k, op, x, NULL, NULL);
}
static inline kir_value *kir_binary(kir_function *k, ir_op op, kir_value *a, kir_value *b) {
  return kir_apply(k, op, a, b, NULL);
}
static inline kir_value *kir_select(kir_function *k, kir_value *mask, kir_value *a, kir_value *b) {
  return kir_apply(k, OP_SELECT, mask, a, b);
}
// For conditions where NULL means true.
kir_value *kir_both(kir_function *k, kir_value *a, kir_value *b);

// ---- Indices (codegen/kir/index.c) ----

static inline kir_index kir_fixed(int64_t value) { return (kir_index){.constant = value}; }
static inline bool kir_is_fixed(const kir_index *index) { return index->count == 0; }
// An integer value as an index, and back. `dtype` is i32 or i64.
kir_index kir_index_of(kir_function *k, kir_value *x);
kir_value *kir_index_value(kir_function *k, kir_index index, plan_dtype dtype);
// 0, 1, ..., lanes - 1.
kir_index kir_lanes(kir_function *k, int lanes);

// A number, from `least` to `most`, that differs from one size of a graph to the next. If the
// target's sizes vary, nothing that is computed from it is simplified away, so the kernel has the
// same form whatever it is. Otherwise it is kir_fixed(value).
kir_index kir_size(kir_function *k, int64_t value, int64_t least, int64_t most);
bool kir_varies(const kir_index *index);
// Where sizes vary: the lowest digit of a number, taken off it, in a base that is a size; and a
// product with one. These give positions, whose bounds decide what cancels, as any position's do.
kir_index kir_take_digit(kir_function *k, kir_index *number, int64_t base);
kir_index kir_times_size(kir_function *k, kir_index position, int64_t size);
// An i64 value as an index, even if its bounds leave it one value.
static inline kir_index kir_atom(kir_value *x) { return (kir_index){0, 1, {{x, 1}}}; }

// a + scale * b.
kir_index kir_add_scaled(kir_function *k, kir_index a, kir_index b, int64_t scale);
static inline kir_index kir_plus(kir_index a, int64_t constant) {
  a.constant += constant;
  return a;
}
// These round down, and take a positive divisor.
kir_index kir_div(kir_function *k, kir_index a, int64_t divisor);
kir_index kir_mod(kir_function *k, kir_index a, int64_t divisor);
kir_index kir_min(kir_function *k, kir_index a, kir_index b);
kir_index kir_max(kir_function *k, kir_index a, kir_index b);
// Whether first <= index < end; NULL if that always holds.
kir_value *kir_within(kir_function *k, kir_index index, int64_t first, int64_t end);

int64_t kir_least(const kir_index *index);
int64_t kir_most(const kir_index *index);
int kir_index_lanes(const kir_index *index);
int64_t kir_scale_of(const kir_index *index, const kir_value *atom);
bool kir_index_equal(const kir_index *a, const kir_index *b);
uint64_t kir_index_hash(uint64_t hash, const kir_index *index);

// The sum of at[i] * strides[i].
kir_index kir_dot(kir_function *k, const kir_index *at, const int64_t *strides, int rank);
// From a position in a shape to its row-major number, and back.
kir_index kir_flatten(kir_function *k, const kir_index *at, const plan_shape *shape);
void kir_unflatten(kir_function *k, kir_index flat, const plan_shape *shape, kir_index *out_at);

// ---- Memory (codegen/kir/statements.c, as is what follows) ----

kir_memory *kir_buffer(kir_function *k, int buffer, plan_dtype dtype, bool written);
kir_memory *kir_scratch(kir_function *k, plan_dtype dtype, int64_t count);
// An access has as many lanes as its index. `mask` may be NULL.
kir_value *kir_load(kir_function *k, const kir_memory *memory, kir_index index, kir_value *mask);
// Whether lanes `stride` apart, of `size` bytes, are loaded as whole vectors and shuffled.
bool kir_load_shuffles(const kir_function *k, int64_t stride, int64_t size, bool masked);
// An integer that an earlier store has left between these bounds.
kir_index kir_load_index(kir_function *k, const kir_memory *memory, kir_index index, int64_t least,
                         int64_t most);
void kir_store(kir_function *k, const kir_memory *memory, kir_index index, kir_value *value);
// On a CPU: only the lanes that `mask` allows, which has as many as the index, or is NULL.
void kir_store_masked(kir_function *k, const kir_memory *memory, kir_index index, kir_value *value,
                      kir_value *mask);
// A hint; the index may be out of bounds.
void kir_prefetch(kir_function *k, const kir_memory *memory, kir_index index);

// ---- Variables and control flow. kir_end closes the innermost loop or if. ----

// A variable of the type of `initial`, lanes included. Values made inside a loop or an if can leave
// it only through one.
kir_value *kir_var(kir_function *k, kir_value *initial);
kir_value *kir_get(kir_function *k, kir_value *variable);
void kir_set(kir_function *k, kir_value *variable, kir_value *value);

// Gives the turn, from 0 to count - 1. The count is a scalar, and may be 0 or less; but a load
// that is the same in every turn may be made even then.
kir_index kir_loop(kir_function *k, kir_index count);
// The loop over this call's share of `count` tasks.
kir_index kir_tasks(kir_function *k, int64_t count);
// `condition` is a scalar bool. Nothing made inside is moved out.
void kir_if(kir_function *k, kir_value *condition);
void kir_end(kir_function *k);
// A loop that only a break ends.
void kir_forever(kir_function *k);
// Leaves the innermost kir_loop, which is not one of a single turn, if the scalar bool holds.
void kir_break(kir_function *k, kir_value *condition);
// From here on, nothing made inside the innermost loop is moved out.
static inline void kir_hold_values(kir_function *k) { k->current->floor = k->current; }

// Asks a GPU's compiler to make `times` copies of the body of the loop just opened; 1 for none.
void kir_unroll(kir_function *k, int times);

// ---- GPUs. Every thread of a block runs the function. A vector is a few of one thread's
// registers, and a contiguous access whose index is a multiple of its lanes moves up to 16 bytes at
// a time. ----

#define KIR_WARP 32
// The largest grid. With more tasks than this, a block takes several in turn.
#define KIR_MAX_BLOCKS INT32_MAX

// From 0 to k->threads - 1.
kir_index kir_thread(kir_function *k);
// Waits for the block's threads, which must all reach it, and shows each what the others stored.
void kir_barrier(kir_function *k);
// `x` as the warp's thread number `lane`, or this one's number XOR `bits`, has it. All the warp's
// threads must reach these.
kir_value *kir_from_lane(kir_function *k, kir_value *x, kir_index lane);
kir_value *kir_from_partner(kir_function *k, kir_value *x, int bits);

// Tensor cores. A warp works together on matrices of 8 rows by 16 bytes, of each of which thread t
// holds word t % 4 of row t / 4.
//
// Four of them from shared memory, as a u32 each. Thread t gives the start of row t % 8 of matrix
// t / 8. If they are `transposed` on the way, their elements have 16 bits.
kir_value *kir_load_matrices(kir_function *k, const kir_memory *memory, kir_index row,
                             bool transposed);
// sum + a b', for factors of f16, bf16, or f32 that is rounded to TF32. `a` is 16 rows of 32 bytes:
// its upper and lower left matrices, and then its right ones. `b` is 8 such rows. Of the 16 by 8
// sums, thread t holds columns 2 (t % 4) and the next, in row t / 4 and then in the row 8 below.
kir_value *kir_multiply_matrices(kir_function *k, plan_dtype factors, kir_value *a, kir_value *b,
                                 kir_value *sum);

// Starts to copy what `load` would give to shared memory, where it may arrive at any time.
void kir_start_copy(kir_function *k, const kir_memory *to, kir_index index, const kir_value *load);
// Makes a group of this thread's copies since the last call, and waits for all groups but the
// latest `pending`. Other threads see what has arrived after a barrier.
void kir_await_copies(kir_function *k, int pending);

// ---- Templates ----

// Opens a block that is no part of the function, to describe values in. kir_end closes it.
kir_block *kir_template(kir_function *k);
// In one: a position from 0 to count - 1.
kir_value *kir_axis(kir_function *k, int number, int64_t count);

// For the builders: adds a value like `sketch`, or if it is pure, finds an equal one.
kir_value *kir_make(kir_function *k, kir_value sketch);
// Opens the body of a loop or an if. With `holds_values_in`, nothing made inside is moved out.
kir_value *kir_open_statement(kir_function *k, kir_value sketch, bool holds_values_in);
// Whether values of this op stay where they are made, and are never merged.
bool kir_is_statement(kir_op op);

// By id: whether a statement that has an effect needs the value.
bool *kir_find_needed(const kir_function *k);
// The function as text.
void kir_print(text *out, const kir_function *k);
// Fails if it finds that a CPU's kernel leaves its scratch arrays, or buffers of these sizes.
void kir_verify(const kir_function *k, const int64_t *arg_bytes);

#endif
