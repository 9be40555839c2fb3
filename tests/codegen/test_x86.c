// Kernels must give the same bits from codegen/x86/ as from LLVM. GRADPLAN_X86_KERNELS sets how
// many random ones are tried, and GRADPLAN_X86_SEED the first.
#include "codegen/common/elementwise.h"
#include "codegen/llvm/llvm.h"
#include "codegen/x86/x86.h"
#include "tests/support/machines.h"
#include "tests/support/support.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EDGES 16
#define INPUT_ELEMENTS (2 * EDGES * EDGES)
#define OUTPUT_ELEMENTS 32768
#define MOST_VALUES 4096
#define MOST_DEPTH 3
#define MOST_TURNS 3

static const ir_target target = {.vector_bytes = 32, .registers = 16, .has_fma = true};
static const plan_dtype dtypes[] = {PLAN_F32, PLAN_F64, PLAN_I32, PLAN_I64, PLAN_BOOL, PLAN_U32,
                                    PLAN_U64, PLAN_I8,  PLAN_U8,  PLAN_I16, PLAN_U16};
enum { DTYPES = COUNT_OF(dtypes), COMMON_DTYPES = 5 };

#define ONE_OF(type, ...)                                                                          \
  ((const type[]){                                                                                 \
      __VA_ARGS__}[test_integer(0, sizeof((const type[]){__VA_ARGS__}) / sizeof(type) - 1)])

static bool chance(int one_in) { return test_integer(1, one_in) == 1; }

// ---- A random kernel: arg 2 i is an input of dtype i, and the next an output ----

typedef struct maker {
  kir_function *k;
  int widths[3];
  kir_value *values[MOST_VALUES], *variables[MOST_VALUES]; // those in scope
  int value_count, variable_count, depth;
  kir_index turns[MOST_DEPTH + 1];
  int64_t written[DTYPES];
} maker;

static plan_dtype any_dtype(void) {
  return dtypes[test_integer(0, (chance(3) ? DTYPES : COMMON_DTYPES) - 1)];
}

static int any_lanes(const maker *m) { return m->widths[test_integer(0, 2)]; }

static int number_of(plan_dtype dtype) {
  int i = 0;
  while (dtypes[i] != dtype) i++;
  return i;
}

static kir_value *keep(maker *m, kir_value *x) { return m->values[m->value_count++] = x; }

// From 0 to 7 * MOST_TURNS * (MOST_DEPTH + 1).
static kir_index any_place(maker *m) {
  kir_index place = kir_fixed(0);
  for (int i = 0; i <= m->depth; i++)
    place = kir_add_scaled(m->k, place, m->turns[i], test_integer(0, 7));
  return place;
}

// It may end with the input, behind which no page is mapped.
static kir_value *plain_load(maker *m, plan_dtype dtype, int lanes) {
  kir_index first =
      chance(2) ? kir_fixed(INPUT_ELEMENTS - lanes) : kir_plus(any_place(m), test_integer(0, 200));
  return kir_load(m->k, m->k->memories.items[2 * number_of(dtype)],
                  kir_add_scaled(m->k, first, kir_lanes(m->k, lanes), 1), NULL);
}

static kir_value *any_constant(maker *m, plan_dtype dtype) {
  if (dtype_is_float(dtype))
    return kir_real(m->k, dtype, ONE_OF(double, 0, -0.0, 1, 0.25, -3.3, 8));
  return kir_int(m->k, dtype, ONE_OF(int64_t, 0, 1, -1, 4, 7, 1000003, INT32_MIN, 0x123456789ab));
}

static kir_value *operand(maker *m, plan_dtype dtype, int lanes) {
  if (chance(8))
    return kir_splat(m->k, chance(2) ? any_constant(m, dtype) : operand(m, dtype, 1), lanes);
  for (int tries = 0; m->value_count && tries < 40; tries++) {
    kir_value *x = m->values[test_integer(0, m->value_count - 1)];
    if (x->dtype == dtype && x->lanes == lanes) return x;
  }
  return plain_load(m, dtype, lanes);
}

static kir_index lanes_from(maker *m, int lanes, int64_t most) {
  kir_function *k = m->k;
  kir_value *x = kir_binary(k, OP_MAX, operand(m, PLAN_I64, lanes), kir_int(k, PLAN_I64, 0));
  return kir_index_of(k, kir_binary(k, OP_MIN, x, kir_int(k, PLAN_I64, most)));
}

static kir_value *odd_load(maker *m, plan_dtype dtype, int lanes) {
  kir_function *k = m->k;
  kir_index at = kir_add_scaled(k, kir_plus(any_place(m), 130), kir_lanes(k, lanes),
                                ONE_OF(int, 1, 1, -1, 2, -2, 3));
  if (chance(4)) at = kir_add_scaled(k, at, lanes_from(m, lanes, 30), 3);
  kir_value *mask = NULL;
  if (chance(2)) {
    bool has_lanes = dtype_bits(dtype) >= 32 && chance(2);
    if (has_lanes) at = kir_plus(at, INPUT_ELEMENTS - 150);
    mask = has_lanes ? kir_within(k, at, 0, INPUT_ELEMENTS) : operand(m, PLAN_BOOL, 1);
  }
  kir_value *x = kir_load(k, k->memories.items[2 * number_of(dtype)], at, mask);
  return mask ? kir_select(k, mask, x, kir_int(k, dtype, 0)) : x;
}

static kir_value *arithmetic(maker *m, plan_dtype dtype, int lanes) {
  kir_value *args[3];
  for (int i = 0; i < 3; i++) args[i] = operand(m, dtype, lanes);
  ir_op op = ONE_OF(ir_op, OP_AND, OP_OR, OP_XOR);
  if (dtype_is_float(dtype)) {
    op = ONE_OF(ir_op, OP_NEG, OP_ABS, OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_FLOOR, OP_ROUND, OP_SQRT,
                OP_FMA, OP_FMA, OP_FMA, OP_MAX, OP_MIN);
    for (int i = 0; i < 3; i++)
      if (chance(6)) args[i] = kir_unary(m->k, OP_NEG, args[i]);
  } else if (dtype != PLAN_BOOL && (lanes == 1 || dtype_bits(dtype) >= 32) && !chance(5)) {
    op = ONE_OF(ir_op, OP_NEG, OP_ABS, OP_ADD, OP_SUB, OP_MUL, OP_MAX, OP_MIN, OP_SHL, OP_SHR);
    if (lanes == 1 && args[1]->op != KIR_CONST && chance(4)) op = ONE_OF(ir_op, OP_DIV, OP_FMOD);
    if ((op == OP_SHL || op == OP_SHR) && chance(2))
      return kir_binary(m->k, op, args[0], kir_int(m->k, dtype, test_integer(0, 7)));
  }
  if (chance(4)) op = ONE_OF(ir_op, OP_EQ, OP_NE, OP_LT, OP_LE);
  if (op != OP_FMA) args[2] = NULL;
  if (op == OP_NEG || op == OP_ABS || op == OP_FLOOR || op == OP_ROUND || op == OP_SQRT)
    args[1] = NULL;
  return elementwise_emit(m->k, op, dtype, args);
}

// The bits of a NaN may differ.
static kir_value *conversion(maker *m, plan_dtype dtype, int lanes) {
  kir_function *k = m->k;
  kir_value *x = operand(m, any_dtype(), lanes);
  if ((x->dtype == PLAN_U64 && dtype_is_float(dtype)) ||
      (dtype == PLAN_U64 && dtype_is_float(x->dtype)))
    dtype = PLAN_I64;
  if (dtype_bits(dtype) != dtype_bits(x->dtype) || dtype == PLAN_BOOL || x->dtype == PLAN_BOOL ||
      chance(2))
    return elementwise_emit(k, OP_CAST, dtype, (kir_value *[]){x, NULL, NULL});
  return kir_bitcast(k, kir_select(k, kir_binary(k, OP_EQ, x, x), x, kir_int(k, x->dtype, 0)),
                     dtype);
}

// Runs of a random length, as real shuffles have; and often alike in each four lanes.
static kir_value *shuffle(maker *m, plan_dtype dtype, int lanes) {
  int from = any_lanes(m), picks[KIR_MAX_LANES], run = ONE_OF(int, 1, 1, 2, 4, 8);
  bool repeats = chance(2), interleaves = chance(6);
  int start = 2 * (int)test_integer(0, 1);
  for (int i = 0; i < lanes; i++) {
    picks[i] = repeats && i >= 4 ? picks[i - 4] + 4
               : interleaves     ? i % 2 * from + i / 2 + start
               : i % run         ? picks[i - 1] + 1
               : repeats         ? (int)(test_integer(0, 3) + from * test_integer(0, 1))
                                 : (int)test_integer(0, 2 * from - 1) / run * run;
    picks[i] %= 2 * from;
  }
  kir_value *a = operand(m, dtype, from);
  return kir_shuffle(m->k, a, operand(m, dtype, from), picks, lanes);
}

static kir_value *index_value(maker *m, int lanes) {
  kir_function *k = m->k;
  kir_index at = kir_add_scaled(k, any_place(m), kir_lanes(k, lanes), test_integer(-3, 5));
  int64_t most = lanes == 1 && chance(2) ? (int64_t)1 << 50 : 1 << 28;
  if (chance(2)) at = kir_add_scaled(k, at, lanes_from(m, lanes, most), test_integer(-2, 3));
  int64_t divisor = ONE_OF(int64_t, 3, 7, 8, 56, 641, 1000003);
  if (chance(2)) at = (chance(2) ? kir_div : kir_mod)(k, at, divisor);
  return kir_index_value(
      k, at,
      kir_most(&at) < INT32_MAX && kir_least(&at) > INT32_MIN && chance(2) ? PLAN_I32 : PLAN_I64);
}

static kir_value *any_value(maker *m) {
  plan_dtype dtype = any_dtype();
  int lanes = any_lanes(m);
  switch (test_integer(0, 11)) {
  case 0: return plain_load(m, dtype, lanes);
  case 1: return odd_load(m, dtype, lanes);
  case 2:
  case 3: return conversion(m, dtype, lanes);
  case 4: return shuffle(m, dtype, lanes);
  case 5: return chance(3) ? kir_any(m->k, operand(m, PLAN_BOOL, lanes)) : index_value(m, lanes);
  case 6: {
    kir_value *mask = operand(m, PLAN_BOOL, lanes), *then = operand(m, dtype, lanes);
    return kir_select(m->k, mask, then, operand(m, dtype, lanes));
  }
  default: return arithmetic(m, dtype, lanes);
  }
}

static void store(maker *m, kir_value *x) {
  kir_function *k = m->k;
  int number = number_of(x->dtype), stride = chance(8) ? 2 : 1;
  kir_index at = kir_add_scaled(k, kir_fixed(m->written[number]), kir_lanes(k, x->lanes), stride);
  m->written[number] += stride * x->lanes + 1;
  ck_assert_int_le(m->written[number], OUTPUT_ELEMENTS);
  kir_store_masked(k, k->memories.items[2 * number + 1], at, x,
                   x->lanes > 1 && chance(12) ? operand(m, PLAN_BOOL, x->lanes) : NULL);
}

// All are read before any is written, so variables change places.
static void set_variables(maker *m) {
  for (int i = 0; i < m->variable_count; i++) keep(m, kir_get(m->k, m->variables[i]));
  for (int i = 0; i < m->variable_count; i++) {
    kir_value *variable = m->variables[i], *x = operand(m, variable->dtype, variable->lanes);
    ir_op op = dtype_is_float(x->dtype) ? OP_ADD : OP_XOR;
    if (chance(2)) x = kir_binary(m->k, op, x, kir_get(m->k, variable));
    if (!chance(4)) kir_set(m->k, variable, x);
  }
}

static void make_block(maker *m, int statements);

static void make_region(maker *m, int statements) {
  kir_function *k = m->k;
  int outside = m->variable_count, values = m->value_count;
  plan_dtype dtype = any_dtype();
  for (int i = (int)ONE_OF(int, 0, 1, 2, 5, 18); i > 0; i--)
    m->variables[m->variable_count++] = kir_var(k, operand(m, dtype, m->widths[outside % 2]));
  int variables = m->variable_count;
  kir_index turn = kir_fixed(0);
  if (chance(3))
    kir_if(k, operand(m, PLAN_BOOL, 1));
  else
    turn = kir_loop(k, chance(2) ? lanes_from(m, 1, MOST_TURNS)
                                 : kir_fixed(test_integer(1, MOST_TURNS)));
  m->turns[++m->depth] = turn;
  if (chance(2)) set_variables(m);
  make_block(m, statements);
  set_variables(m);
  kir_end(k);
  m->depth--;
  m->value_count = values;
  m->variable_count = outside;
  for (int i = outside; i < variables; i++) store(m, keep(m, kir_get(k, m->variables[i])));
}

static void make_block(maker *m, int statements) {
  kir_value *made[64];
  for (int i = 0; i < statements; i++) {
    if (m->depth < MOST_DEPTH && chance(12)) make_region(m, statements / 2);
    made[i] = keep(m, any_value(m));
  }
  bool stores_all = chance(2); // a load with one user moves, or becomes its operand
  for (int i = 0; i < statements; i++)
    if (stores_all || chance(3)) store(m, made[i]);
}

// Every op on every dtype at awkward widths, in nested loops and ifs.
static void make_random(maker *m, int64_t seed) {
  test_seed((uint64_t)seed);
  m->widths[0] = ONE_OF(int, 1, 4, 8, 8, 16);
  m->widths[1] = chance(16) ? 32 + (int)test_integer(0, 32) : (int)test_integer(2, 15);
  m->widths[2] = chance(2) ? 1 : m->widths[0];
  make_block(m, (int)test_integer(4, 32));
}

// ---- Kernels that are not random ----

static const int edge_widths[] = {1, 3, 11};

static bool applies(ir_op op, plan_dtype dtype, int lanes) {
  bool is_of_bits = op == OP_AND || op == OP_OR || op == OP_XOR;
  if (op_is_comparison(op)) return true;
  if (dtype_is_float(dtype)) return !is_of_bits && op != OP_SHL && op != OP_SHR && op != OP_FMOD;
  if (dtype == PLAN_BOOL || (lanes > 1 && dtype_bits(dtype) < 32)) return is_of_bits;
  return op != OP_FLOOR && op != OP_ROUND && op != OP_SQRT && op != OP_FMA &&
         (lanes == 1 || (op != OP_DIV && op != OP_FMOD));
}

static void store_all_pairs(maker *m, kir_value *x, kir_index at) {
  int number = number_of(x->dtype);
  kir_store(m->k, m->k->memories.items[2 * number + 1], kir_plus(at, m->written[number]), x);
  m->written[number] += EDGES * EDGES;
}

// Each op and each cast of one dtype at one width, on each pair of its edge values.
static void make_edges(maker *m, int64_t number) {
  static const ir_op ops[] = {OP_NEG, OP_ABS,  OP_FLOOR, OP_ROUND, OP_SQRT, OP_ADD, OP_SUB, OP_MUL,
                              OP_DIV, OP_FMOD, OP_FMA,   OP_MAX,   OP_MIN,  OP_AND, OP_OR,  OP_XOR,
                              OP_SHL, OP_SHR,  OP_EQ,    OP_NE,    OP_LT,   OP_LE};
  kir_function *k = m->k;
  plan_dtype dtype = dtypes[number % DTYPES];
  int lanes = edge_widths[number / DTYPES];
  kir_index row = kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(EDGES)), EDGES);
  kir_index turn = kir_loop(k, kir_fixed(ceil_div(EDGES, lanes)));
  kir_index at = kir_min(k, kir_add_scaled(k, kir_fixed(0), turn, lanes), kir_fixed(EDGES - lanes));
  at = kir_add_scaled(k, kir_add_scaled(k, row, at, 1), kir_lanes(k, lanes), 1);
  const kir_memory *input = k->memories.items[2 * (number % DTYPES)];
  kir_value *a = kir_load(k, input, at, NULL);
  kir_value *b = kir_load(k, input, kir_plus(at, EDGES * EDGES), NULL);
  for (const ir_op *op = ops; op < ops + COUNT_OF(ops); op++) {
    kir_value *args[] = {a, op - ops < 5 ? NULL : b, *op == OP_FMA ? a : NULL};
    if (applies(*op, dtype, lanes)) store_all_pairs(m, elementwise_emit(k, *op, dtype, args), at);
  }
  for (const plan_dtype *to = dtypes; to < dtypes + DTYPES; to++)
    if (!(dtype == PLAN_U64 && dtype_is_float(*to)) && !(dtype_is_float(dtype) && *to == PLAN_U64))
      store_all_pairs(m, elementwise_emit(k, OP_CAST, *to, (kir_value *[]){a, NULL, NULL}), at);
  kir_end(k);
  kir_end(k);
}

// More variables and loop invariants than registers. Each turn passes the variables round a circle.
static void make_crowd(maker *m, int64_t number) {
  enum { CROWD = 40 };
  kir_function *k = m->k;
  plan_dtype dtype = number % 2 ? PLAN_I64 : PLAN_I32;
  int lanes = number % 2 ? 1 : 8;
  kir_value *variables[CROWD], *invariants[CROWD], *held[CROWD];
  for (int i = 0; i < CROWD; i++) {
    kir_index at = kir_plus(kir_lanes(k, lanes), 8 * i);
    invariants[i] = kir_load(k, k->memories.items[2 * number_of(dtype)], at, NULL);
    variables[i] = kir_var(k, invariants[i]);
  }
  for (int depth = 0; depth < 2; depth++) {
    kir_loop(k, kir_fixed(MOST_TURNS));
    for (int i = 0; i < CROWD; i++) held[i] = kir_get(k, variables[i]);
    for (int i = 0; i < CROWD; i++) {
      kir_value *next = held[(i + 1 + depth) % CROWD];
      kir_set(k, variables[i], number < 2 ? next : kir_binary(k, OP_SUB, next, invariants[i]));
    }
  }
  kir_end(k);
  kir_end(k);
  for (int i = 0; i < CROWD; i++) store(m, kir_get(k, variables[i]));
}

// A product with a number takes a load as its operand, and spoils the flags that the select reads.
static void make_choice_of_product(maker *m, int64_t number) {
  kir_function *k = m->k;
  const kir_memory *input = k->memories.items[2 * number_of(PLAN_I64)];
  for (int i = 0; i < 64; i += 4) {
    kir_value *x[4];
    for (int j = 0; j < 4; j++) x[j] = kir_load(k, input, kir_fixed(i + j), NULL);
    kir_value *product = kir_binary(k, OP_MUL, x[2], kir_int(k, PLAN_I64, number));
    store(m, kir_select(k, kir_binary(k, OP_LT, x[0], x[1]), product, x[3]));
  }
}

// ---- Running it both ways ----

static double real_edge(plan_dtype dtype, int i) {
  double tiny = dtype == PLAN_F32 ? 1e-40 : 1e-310, huge = dtype == PLAN_F32 ? FLT_MAX : DBL_MAX;
  return (const double[EDGES]){0,    -0.0, 1,      -1,      2.5,    -0.5,    NAN,    INFINITY,
                               tiny, huge, 0x1p31, -0x1p31, 0x1p32, -0x1p63, 255.75, -INFINITY}[i];
}

static int64_t integer_edge(plan_dtype dtype, int i) {
  int64_t sign = (int64_t)((uint64_t)1 << (8 * plan_dtype_size(dtype) - 1));
  return (const int64_t[EDGES]){
      0,  1,   -1,   2,     -7,       31,        32,         63,
      64, 255, sign, ~sign, sign | 1, 0x1000001, UINT32_MAX, 0x20000000000001}[i];
}

// With `edges`, its two halves have every pair of them.
static void *make_input(plan_dtype dtype, bool edges) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = INPUT_ELEMENTS * plan_dtype_size(dtype);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ck_assert(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  void *data = pages + page - bytes;
  for (int i = 0; i < INPUT_ELEMENTS; i++) {
    double real = chance(16) ? ONE_OF(double, NAN, INFINITY, -INFINITY, -0.0, 2.5, 1e-40, 3e18)
                             : ldexp(test_uniform(-1, 1), (int)test_integer(-2, 12));
    int edge = (i < EDGES * EDGES ? i : i / EDGES) % EDGES;
    if (edges) real = real_edge(dtype, edge);
    if (dtype == PLAN_F32)
      ((float *)data)[i] = (float)real;
    else if (dtype == PLAN_F64)
      ((double *)data)[i] = real;
    else if (edges)
      put_integer(dtype, data, i, integer_edge(dtype, edge));
    else
      put_integer(dtype, data, i,
                  dtype == PLAN_BOOL ? chance(2)
                  : chance(2)        ? test_integer(-2, 9)
                                     : (int64_t)test_random_bits() >> test_integer(0, 40));
  }
  return data;
}

static bool are_same(plan_dtype dtype, const void *a, const void *b, int i) {
  size_t size = plan_dtype_size(dtype);
  if (memcmp((const char *)a + i * size, (const char *)b + i * size, size) == 0) return true;
  if (dtype == PLAN_F32) return isnan(((const float *)a)[i]) && isnan(((const float *)b)[i]);
  return dtype == PLAN_F64 && isnan(((const double *)a)[i]) && isnan(((const double *)b)[i]);
}

typedef struct trial {
  arena arena;
  void (*make)(maker *m, int64_t number);
  int64_t number;
  void *inputs[DTYPES];
} trial;

static void **run(trial *t, codegen_binaries binaries) {
  image_kernel *code;
  void **args = ARENA_NEW(&t->arena, void *, 2 * DTYPES);
  for (int i = 0; i < 2 * DTYPES; i++)
    args[i] = i % 2 ? ARENA_NEW(&t->arena, int64_t, OUTPUT_ELEMENTS) : t->inputs[i / 2];
  llvm_load(&t->arena, &binaries, &code);
  code(args, NULL, 1, MOST_TURNS);
  return args;
}

static void try_kernel(void *context) {
  trial *t = context;
  arena *a = &t->arena;
  maker *m = ARENA_NEW(a, maker, 1);
  kir_function *k = m->k = kir_function_new(a, &target);
  for (int i = 0; i < 2 * DTYPES; i++) kir_buffer(k, i, dtypes[i / 2], i % 2);
  m->turns[0] = kir_tasks(k, MOST_TURNS);
  store(m, plain_load(m, PLAN_F32, 8)); // kernels of bytes alone are left to LLVM
  t->make(m, t->number);
  kir_end(k);
  ck_assert_msg(x86_takes(k), "kernel %lld is refused", (long long)t->number);
  codegen_binary direct = x86_compile(a, &k, &(const char *){"gradplan_kernel_0"}, 1, 1);
  void **ours = run(t, (codegen_binaries){&direct, 1});
  void **theirs = run(t, llvm_compile(a, &(codegen_kernels){&target, .functions = {&k, 1}}, NULL));
  for (int arg = 1; arg < 2 * DTYPES; arg += 2) {
    if (memcmp(ours[arg], theirs[arg], OUTPUT_ELEMENTS * sizeof(int64_t)) == 0) continue;
    for (int i = 0; i < OUTPUT_ELEMENTS; i++) {
      if (are_same(dtypes[arg / 2], ours[arg], theirs[arg], i)) continue;
      text listing = {a};
      kir_print(&listing, k);
      printf("%s", text_string(&listing));
      fflush(stdout);
      ck_abort_msg("kernel %lld differs at arg%d[%d]", (long long)t->number, arg, i);
    }
  }
}

static void try_kernels(void (*make)(maker *m, int64_t number), int64_t first, int64_t count) {
  plan_error err;
  if (!x86_runs_here() || !llvm_available(&err)) test_skip("this needs AVX2 and LLVM");
  trial t = {.make = make};
  for (int i = 0; i < DTYPES; i++) t.inputs[i] = make_input(dtypes[i], make == make_edges);
  for (t.number = first; t.number < first + count; t.number++)
    ASSERT_OK(arena_run(&t.arena, try_kernel, &t, &err), err);
}

TEST(random_kernels) {
  try_kernels(make_random, test_setting("GRADPLAN_X86_SEED", 0),
              test_setting("GRADPLAN_X86_KERNELS", 20));
}

TEST(every_op_on_edge_values) { try_kernels(make_edges, 0, DTYPES * COUNT_OF(edge_widths)); }

TEST(a_comparison_outlasts_a_product) { try_kernels(make_choice_of_product, 1000003, 1); }

TEST(more_values_than_registers) { try_kernels(make_crowd, 0, 4); }

// ---- GRADPLAN_COMPILER ----

// Each length takes a kernel of its own.
static plan_entry *roots_of_lengths(int count) {
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 1; i <= count; i++)
    plan_output(entry, test_printf("y%d", i),
                plan_sqrt(test_random(PLAN_F32, PLAN_SHAPE(256 * i), 0, 1)));
  return entry;
}

static const struct {
  const char *setting;
  int kernels;
  bool is_by_llvm;
} choices[] = {{"", 1, true}, {"", 12, false}, {"direct", 1, false}, {"llvm", 12, true}};

// Only LLVM's assembly has directives.
TEST_ROWS_COMPILED(the_assembly_is_that_of_the_chosen_compiler, COUNT_OF(choices)) {
  if (!x86_runs_here() || test_compiled_backend() != PLAN_CPU) return;
  test_plan_for_machine(TEST_SMALL_AVX2);
  setenv("GRADPLAN_COMPILER", choices[row].setting, true);
  char *assembly =
      plan_stage_text(roots_of_lengths(choices[row].kernels), PLAN_STAGE_ASM, NULL, NULL);
  ASSERT_CONTAINS(assembly, "vsqrtps");
  ck_assert_int_eq(strstr(assembly, ".text") != NULL, choices[row].is_by_llvm);
  plan_text_free(assembly);
}

TEST_COMPILED(the_compiler_is_checked_and_is_in_the_key_of_the_cache) {
  static const char *const settings[] = {"direct", "llvm", "llvm"};
  if (test_compiled_backend() != PLAN_CPU) return;
  plan_error err;
  plan_entry *entry = roots_of_lengths(1);
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
  for (int i = 0; i < COUNT_OF(settings); i++) {
    setenv("GRADPLAN_COMPILER", settings[i], true);
    plan_t *plan = plan_lower(entry, &(plan_options){PLAN_CPU}, &err);
    ck_assert_msg(plan, "%s", err.message);
    ck_assert_int_eq(plan_get_stats(plan).from_cache, i == 2);
    plan_free(plan);
  }
  setenv("GRADPLAN_COMPILER", "gcc", true);
  ck_assert_ptr_null(plan_lower(entry, &(plan_options){PLAN_CPU}, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "GRADPLAN_COMPILER is \"gcc\"");
}
