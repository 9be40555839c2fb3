// Random tensors, from Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as
// easy as 1, 2, 3", 2011). It encrypts each element's position under the key with 32-bit adds,
// rotations and xors, which every target has in vector form.
#include "frontend/ops/random.h"

#include "frontend/nn/layer.h"

#include <gradplan/random.h>
#include <math.h>

// ---- Bits ----

// 64 bits an element, as two i32 tensors.
typedef struct words {
  ir_node *low, *high;
} words;

static ir_node *rotate_left(ir_node *x, int bits) {
  ir_node *top = ir_with(OP_SHR, x, 32 - bits);
  return ir_binary(OP_OR, ir_with(OP_SHL, x, bits), top);
}

static words split_words(ir_node *x) {
  ir_node *low = ir_cast(x, PLAN_I32);
  return (words){low, ir_cast(ir_with(OP_SHR, x, 32), PLAN_I32)};
}

static words threefry(words key, words x) {
  static const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  enum { PARITY = 0x1BD11BDA, GROUPS_OF_FOUR_ROUNDS = 5 };
  ir_node *keys[] = {key.low, key.high,
                     ir_with(OP_XOR, ir_binary(OP_XOR, key.low, key.high), PARITY)};
  for (int group = 0;; group++) {
    x.low = ir_add(x.low, keys[group % 3]);
    x.high = ir_add(x.high, ir_with(OP_ADD, keys[(group + 1) % 3], group));
    if (group == GROUPS_OF_FOUR_ROUNDS) return x;
    for (int round = 0; round < 4; round++) {
      x.low = ir_add(x.low, x.high);
      x.high = ir_binary(OP_XOR, rotate_left(x.high, rotations[group % 2][round]), x.low);
    }
  }
}

static words positions(ir_graph *g, const plan_shape *shape) {
  ir_node *zeros = ir_fill(g, PLAN_I32, shape, (ir_scalar){0}); // checks the shape
  plan_shape line = PLAN_SHAPE(ir_count(zeros));
  if (ir_count(zeros) <= INT32_MAX)
    return (words){ir_reshape(ir_iota(g, PLAN_I32, &line, 0), shape), zeros};
  return split_words(ir_reshape(ir_iota(g, PLAN_I64, &line, 0), shape));
}

static words random_words(ir_node *key, const plan_shape *shape) {
  key = ir_adapt("key", key, PLAN_I64);
  if (ir_dtype(key) != PLAN_I64 || ir_rank(key) != 0)
    ir_fail(key->graph, ir_rank(key) ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
            "got key %s, expected an i64 scalar", TYPE_TEXT(key));
  words halves = split_words(key);
  return threefry(halves, positions(key->graph, shape));
}

// The top `bits` bits of a word, at most 31, as a number of `dtype`.
static ir_node *top_bits(ir_node *word, int bits, plan_dtype dtype) {
  return ir_cast(ir_with(OP_SHR, word, 32 - bits), dtype);
}

// A multiple of 2^-bits in [0, 1).
static ir_node *fraction(ir_node *word, int bits, plan_dtype dtype) {
  return ir_scale(top_bits(word, bits, dtype), ldexp(1, -bits));
}

// ---- Distributions ----

plan_value plan_random_key(plan_graph *g, const char *name) {
  op_call call = op_begin_on("random_key", graph_of(g));
  layer_name_call(&call, name);
  return op_end(&call, layer_random_key(&call));
}

static bool require_float_dtype(ir_graph *g, plan_dtype dtype) {
  return OP_REQUIRE(g, dtype_is_float(dtype), PLAN_BAD_DTYPE, "got %s, expected a float dtype",
                    plan_dtype_name(dtype));
}

// Takes as many bits as the dtype holds exactly, so that nothing rounds up to 1.
static ir_node *uniform(words bits, plan_dtype dtype) {
  if (dtype == PLAN_F64) {
    ir_node *upper = fraction(bits.low, 27, dtype);
    return ir_add(upper, ir_scale(fraction(bits.high, 26, dtype), ldexp(1, -27)));
  }
  int precision = dtype == PLAN_F16 ? 11 : dtype == PLAN_BF16 ? 8 : 24;
  return ir_cast(fraction(bits.low, precision, PLAN_F32), dtype);
}

plan_value plan_random_uniform(plan_value key, plan_dtype dtype, plan_shape shape) {
  op_call call = OP_BEGIN("random_uniform", key);
  require_float_dtype(call.graph, dtype);
  return op_end(&call, uniform(random_words(call.args[0], &shape), dtype));
}

// -log(u) for u in (0, 1), which is exponentially distributed. Small u keep all 31 bits.
static ir_node *exponential(ir_node *word, plan_dtype dtype) {
  ir_node *u = ir_with(OP_ADD, fraction(word, 31, dtype), ldexp(1, -32));
  return ir_neg(ir_unary(OP_LOG, u));
}

// Box and Muller: sqrt(-2 log u) cos(2 pi v).
plan_value plan_random_normal(plan_value key, plan_dtype dtype, plan_shape shape) {
  op_call call = OP_BEGIN("random_normal", key);
  require_float_dtype(call.graph, dtype);
  plan_dtype wide = dtype == PLAN_F64 ? PLAN_F64 : PLAN_F32;
  words bits = random_words(call.args[0], &shape);
  ir_node *radius = ir_unary(OP_SQRT, ir_scale(exponential(bits.low, wide), 2));
  ir_node *angle = ir_scale(fraction(bits.high, 31, wide), 2 * M_PI);
  return op_end(&call, ir_cast(ir_mul(radius, ir_unary(OP_COS, angle)), dtype));
}

// 62 bits modulo `count`: the bias is count / 2^62.
plan_value plan_random_integers(plan_value key, plan_shape shape, int64_t count) {
  op_call call = OP_BEGIN("random_integers", key);
  op_require_range(call.graph, "count", (double)count, 1, ldexp(1, 48));
  words bits = random_words(call.args[0], &shape);
  ir_node *upper = ir_with(OP_SHL, top_bits(bits.low, 31, PLAN_I64), 31);
  ir_node *number = ir_binary(OP_OR, upper, top_bits(bits.high, 31, PLAN_I64));
  return op_end(&call, ir_with(OP_FMOD, number, (double)count));
}

static ir_node *is_below(ir_node *word, double probability) {
  return ir_with(OP_LE, top_bits(word, 31, PLAN_I32), round(ldexp(probability, 31)) - 1);
}

plan_value plan_random_bernoulli(plan_value key, plan_shape shape, double probability) {
  op_call call = OP_BEGIN("random_bernoulli", key);
  op_require_range(call.graph, "probability", probability, 0, 1);
  return op_end(&call, is_below(random_words(call.args[0], &shape).low, probability));
}

ir_node *random_dropout(ir_node *key, ir_node *x, double rate) {
  ir_node *kept = is_below(random_words(key, ir_shape(x)).low, 1 - rate);
  return ir_mask(kept, ir_scale(x, random_dropout_gain(rate)));
}

// The xor of a row's word and a column's makes any three elements independent. Multiplying and
// shifting then hides that the four corners of a rectangle cancel.
ir_node *random_matrix_mask(ir_node *key, const plan_shape *shape, double probability) {
  enum { FIRST_FACTOR = 0x21F0AAAD, SECOND_FACTOR = 0x735A2D97 }; // Wellons's, of low bias
  plan_shape rows = *shape, columns = *shape;
  rows.dims[rows.rank - 1] = columns.dims[columns.rank - 2] = 1;
  ir_node *of_row = random_words(key, &rows).low;
  ir_node *x = ir_scale(ir_binary(OP_XOR, of_row, random_words(key, &columns).high), FIRST_FACTOR);
  x = ir_scale(ir_binary(OP_XOR, x, ir_with(OP_SHR, x, 15)), SECOND_FACTOR);
  return is_below(x, probability);
}

// The largest of logit - log(exponential), which is the logit plus Gumbel noise. The exponential is
// -log1p(-u): its smallest values, which let an unlikely class win, then keep their precision.
plan_value plan_random_categorical(plan_value key, plan_value logits) {
  op_call call = OP_BEGIN("random_categorical", key, logits);
  ir_node *x = ir_widen(call.args[1]);
  if (!op_require_float("logits", x) ||
      !OP_REQUIRE(call.graph, ir_rank(x) > 0 && ir_dim(x, -1) > 0, PLAN_BAD_SHAPE,
                  "got logits %s, expected a last axis of classes", SHAPE_TEXT(x)))
    return op_end(&call, NULL);
  ir_node *u = fraction(random_words(call.args[0], ir_shape(x)).low, 31, ir_dtype(x));
  u = ir_with(OP_MIN, ir_with(OP_ADD, u, ldexp(1, -32)), 1 - ldexp(1, -24));
  ir_node *noise = ir_unary(OP_LOG, ir_neg(ir_unary(OP_LOG1P, ir_neg(u))));
  ir_axes classes = axes_one(ir_rank(x) - 1);
  return op_end(&call, ir_squeeze(ir_over(OP_ARGMAX, ir_sub(x, noise), classes), classes));
}
