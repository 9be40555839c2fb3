// Ops on codes of a few bits, which are packed together, the lowest first.
#include "frontend/onnx/quantized.h"

#include <strings.h>

// GGUF numbers its formats below this.
#define BLOCK_FORMATS 64

// ---- Digits, along the rows of a matrix of i64 ----

static ir_node *powers(ir_graph *g, int64_t radix, int64_t count) {
  int64_t items[64] = {1};
  for (int i = 1; i < count; i++) items[i] = items[i - 1] * radix;
  return onnx_int_vector(g, items, count);
}

// Each number as `count` digits. A row keeps the first `length`.
static ir_node *to_digits(ir_node *x, int64_t radix, int64_t count, int64_t length) {
  ir_node *digits = ir_div(ir_unsqueeze(x, 2), powers(x->graph, radix, count));
  digits = ir_with(OP_FMOD, digits, (double)radix);
  return ir_slice(onnx_reshape(digits, PLAN_SHAPE(ir_dim(x, 0), onnx_product(ir_dim(x, 1), count))),
                  1, 0, length, 1);
}

// Each `count` digits as a number. Zeros fill the last.
static ir_node *from_digits(ir_node *x, int64_t radix, int64_t count) {
  plan_shape shape = PLAN_SHAPE(ir_dim(x, 0), ceil_div(ir_dim(x, 1), count), count);
  x = ir_reshape(ir_pad(x, 1, 0, shape.dims[1] * count - ir_dim(x, 1), 0), &shape);
  x = ir_over(OP_SUM, ir_mul(x, powers(x->graph, radix, count)), axes_one(2));
  return ir_squeeze(x, axes_one(2));
}

// ---- Pack and Unpack: each group of codes is a number of `bits`, and those fill words ----

typedef struct packing {
  int64_t radix, group, bits;
  int axis;
  plan_shape shape; // with that axis last
  ir_node *rows;
} packing;

static packing read_packing(const onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 1, PLAN_MAX_RANK);
  int64_t bits = onnx_int(n, "bits", 0), values = 1;
  packing p = {onnx_int(n, "radix", 0), onnx_int(n, "group_size", 0)};
  ONNX_REQUIRE(n,
               bits ? bits >= 1 && bits <= 8 && !p.radix && !p.group
                    : p.radix >= 2 && p.radix <= 256 && p.group >= 1,
               "expected 1 to 8 bits, or else a radix of 2 to 256 and a group size");
  if (bits) p = (packing){1 << bits, 1};
  for (int64_t i = 0; i < p.group; i++)
    ONNX_REQUIRE(n, !__builtin_mul_overflow(values, p.radix, &values),
                 "a group takes more than 63 bits");
  p.bits = 64 - __builtin_clzll((uint64_t)values - 1);
  p.axis = onnx_axis(n, onnx_int(n, "axis", -1), ir_rank(x));
  x = ir_move_axis(ir_cast(x, PLAN_I64), p.axis, ir_rank(x) - 1);
  p.shape = *ir_shape(x);
  p.rows = onnx_reshape(
      x, PLAN_SHAPE(shape_count_over(&p.shape, axes_all(p.shape.rank - 1)), ir_dim(x, -1)));
  return p;
}

static ir_node *from_rows(packing p, ir_node *rows, plan_dtype dtype) {
  if (ir_failed(rows->graph)) return rows;
  p.shape.dims[p.shape.rank - 1] = ir_dim(rows, 1);
  return ir_move_axis(ir_reshape(ir_cast(rows, dtype), &p.shape), p.shape.rank - 1, p.axis);
}

static int word_bits(const onnx_node *n, plan_dtype dtype) {
  ONNX_REQUIRE(n, dtype == PLAN_U8 || dtype == PLAN_U32, "got words of %s, expected u8 or u32",
               plan_dtype_name(dtype));
  return dtype_bits(dtype);
}

static ir_node *pack(onnx_node *n) {
  packing p = read_packing(n);
  plan_dtype dtype = onnx_dtype_attribute(n, "output_type", PLAN_U8);
  ir_node *groups = from_digits(p.rows, p.radix, p.group);
  ir_node *bits = to_digits(groups, 2, p.bits, onnx_product(ir_dim(groups, 1), p.bits));
  return from_rows(p, from_digits(bits, 2, word_bits(n, dtype)), dtype);
}

static ir_node *unpack(onnx_node *n) {
  packing p = read_packing(n);
  int64_t count = onnx_int_input(n, 1, 0), width = word_bits(n, ir_dtype(onnx_input(n, 0)));
  int64_t length = count < 0 || count > INT64_MAX / 128 ? -1 : ceil_div(count, p.group) * p.bits;
  ONNX_REQUIRE(n, length >= 0 && ceil_div(length, width) == ir_dim(p.rows, 1),
               "got %lld words for %lld codes", (long long)ir_dim(p.rows, 1), (long long)count);
  ir_node *groups = from_digits(to_digits(p.rows, 2, width, length), 2, p.bits);
  return from_rows(p, to_digits(groups, p.radix, p.group, count), PLAN_U8);
}

// ---- Blocks with scales ----

static ir_node *dequantize_packed(onnx_node *n) {
  const Onnx__AttributeProto *named = ONNX_ATTRIBUTE(n, "format", STRING);
  ONNX_REQUIRE(n, named, "attribute format is missing");
  const char *name = onnx_string(n->arena, named->s) + sizeof "gguf:" - 1; // one of the row's
  plan_block_format format = 0;
  plan_block_info block = {0};
  while (!block.name || strcasecmp(block.name, name) != 0) {
    ONNX_REQUIRE(n, format < BLOCK_FORMATS, "its format is unknown");
    block = plan_block_format_info(++format);
  }
  plan_shape shape = onnx_shape_of(n, onnx_int_list(n, "shape", -1));
  ONNX_REQUIRE(n, shape.rank && shape.dims[shape.rank - 1] % block.values == 0,
               "got shape %s, expected rows of whole blocks of %lld", shape_text(&shape).text,
               (long long)block.values);
  shape.dims[shape.rank - 1] = onnx_product(shape.dims[shape.rank - 1] / block.values, block.bytes);
  plan_value y = plan_dequantize(value_of(ir_reshape(onnx_input(n, 0), &shape)), format);
  return ir_cast(node_of(y), onnx_dtype_attribute(n, "output_dtype", PLAN_F32));
}

// One for each group of each row. As u8, they are packed like the codes.
static ir_node *group_zero_points(ir_node *zeros, plan_shape groups, int64_t bits) {
  if (ir_dtype(zeros) != PLAN_U8) return ir_reshape(zeros, &groups);
  zeros = onnx_reshape(zeros, PLAN_SHAPE(groups.dims[0], ceil_div(groups.dims[1], 8 / bits)));
  return to_digits(ir_cast(zeros, PLAN_I64), 1 << bits, 8 / bits, groups.dims[1]);
}

// An accuracy level of 4 lets the activations be rounded to int8.
static ir_node *matmul_n_bits(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 1, PLAN_MAX_RANK), *zeros = onnx_optional(n, 3),
          *bias = onnx_optional(n, 5);
  int64_t terms = onnx_int(n, "K", 0), size = onnx_int(n, "block_size", 0),
          bits = onnx_int(n, "bits", 4);
  if (onnx_optional(n, 4)) onnx_unsupported(n, "with g_idx");
  ONNX_REQUIRE(n,
               terms == ir_dim(x, -1) && size > 0 && size <= INT32_MAX && onnx_int(n, "N", 0) > 0,
               "its K, N or block_size does not fit %s", shape_text(ir_shape(x)).text);
  plan_shape groups = PLAN_SHAPE(onnx_int(n, "N", 0), ceil_div(terms, size)), blocks = groups;
  shape_append(&blocks, size * bits / 8);
  plan_value codes = value_of(ir_reshape(onnx_input(n, 1), &blocks));
  plan_value scales = value_of(ir_reshape(onnx_input(n, 2), &groups));
  if (zeros) zeros = group_zero_points(zeros, groups, bits);
  ir_node *weight = node_of(plan_dequantize_groups(codes, scales, value_of(zeros), bits));

  plan_value a =
      value_of(ir_pad(ir_cast(x, PLAN_F32), ir_rank(x) - 1, 0, groups.dims[1] * size - terms, 0));
  if (onnx_int(n, "accuracy_level", 0) == 4) a = plan_round_to_int8(a);
  ir_node *y = node_of(plan_matmul(a, value_of(ir_transpose(weight))));
  return ir_cast(bias ? ir_add(y, ir_cast(bias, PLAN_F32)) : y, ir_dtype(x));
}

const onnx_op onnx_packed_ops[] = {
    {"DequantizePacked", "x",
     "format=gguf:q4_0|gguf:q4_1|gguf:q5_0|gguf:q5_1|gguf:q8_0|gguf:q2_k|gguf:q3_k|gguf:q4_k|"
     "gguf:q5_k|gguf:q6_k|gguf:iq4_nl output_dtype shape",
     dequantize_packed},
    {"Pack", "x", "axis bits group_size output_type radix", pack},
    {"Unpack", "xd", "axis bits group_size radix", unpack},
    {"com.microsoft.MatMulNBits", "xkk|kkw",
     "K N accuracy_level bits=4|2|8 block_size weight_prepacked=0", matmul_n_bits},
    {0},
};
