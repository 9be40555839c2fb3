// Block-quantized weights, and activations rounded to meet them.
#include "frontend/ops/call.h"
#include "ir/blocks/formats.h"

#include <gradplan/quantize.h>

plan_block_info plan_block_format_info(plan_block_format format) {
  block_format found = block_format_numbered(format);
  return (plan_block_info){found.name, found.values, found.bytes};
}

plan_value plan_dequantize(plan_value blocks, plan_block_format format) {
  op_call call = OP_BEGIN("dequantize", blocks);
  ir_attrs attrs = {.name = block_format_numbered(format).name};
  if (!attrs.name) ir_fail(call.graph, PLAN_UNSUPPORTED, "%u is no block format", format);
  return op_end(&call, ir_apply(OP_DEQUANTIZE, call.args[0], NULL, &attrs, NULL));
}

plan_value plan_round_to_int8(plan_value x) {
  op_call call = OP_BEGIN("round_to_int8", x);
  return op_end(&call, ir_unary(OP_ROUND_TO_INT8, call.args[0]));
}

// ---- Groups become blocks of their own formats ----

// Adds a last axis, of the fields of `bits` that each element is made of, lowest first.
static ir_node *split_bits(ir_node *x, int64_t bits) {
  plan_shape fields = PLAN_SHAPE(dtype_bits(ir_dtype(x)) / bits);
  ir_node *shifts = ir_scale(ir_iota(x->graph, ir_dtype(x), &fields, 0), (double)bits);
  ir_node *moved = ir_binary(OP_SHR, ir_unsqueeze(x, ir_rank(x)), shifts);
  return ir_cast(ir_with(OP_AND, moved, (1 << bits) - 1), PLAN_U8);
}

// Deals the codes of each four bytes out to those in turn.
static ir_node *deal_codes(ir_node *codes, int64_t bits) {
  plan_shape words = PLAN_SHAPE(ir_count(codes) / 4, 8 / bits, 4);
  ir_node *each = ir_reshape(split_bits(codes, bits), &words), *dealt = ir_slice(each, 1, 0, 1, 1);
  for (int64_t i = 1; i < 8 / bits; i++)
    dealt =
        ir_binary(OP_OR, dealt, ir_with(OP_SHL, ir_slice(each, 1, i, 1, 1), (double)(i * bits)));
  return dealt;
}

static bool check_groups(ir_node *codes, ir_node *scales, ir_node *zeros, int64_t bits) {
  ir_graph *g = codes->graph;
  if (!OP_REQUIRE(g, bits == 2 || bits == 4 || bits == 8, PLAN_UNSUPPORTED,
                  "got %lld bits, expected 2, 4 or 8", (long long)bits))
    return false;
  int64_t bytes = ir_dim(codes, 2);
  plan_shape groups = PLAN_SHAPE(ir_dim(codes, 0), ir_dim(codes, 1));
  return OP_REQUIRE(g, ir_dtype(codes) == PLAN_U8, PLAN_BAD_DTYPE, "got codes %s, expected u8",
                    TYPE_TEXT(codes)) &&
         OP_REQUIRE(g, ir_rank(codes) == 3 && bytes >= 2 * bits && !(bytes & (bytes - 1)),
                    PLAN_BAD_SHAPE,
                    "got codes %s, expected [n, groups, bytes] with 16, 32, 64... in a group",
                    SHAPE_TEXT(codes)) &&
         op_require_float("scales", scales) && op_require_type("scales", scales, scales, groups) &&
         (!zeros || op_require_type("zero points", zeros, zeros, groups));
}

plan_value plan_dequantize_groups(plan_value codes, plan_value scales, plan_value zero_points,
                                  int64_t bits) {
  op_call call = OP_BEGIN("dequantize_groups", codes, scales);
  ir_node *packed = call.args[0], *zeros = op_optional(&call, "zero points", zero_points);
  if (!check_groups(packed, call.args[1], zeros, bits)) return op_end(&call, NULL);

  // A group that is longer than a block can be is several, with the same scale.
  int64_t bytes = min_i64(ir_dim(packed, 2), BLOCK_MAX_VALUES * bits / 8);
  int64_t copies = ir_dim(packed, 2) / bytes;
  plan_shape blocks = PLAN_SHAPE(ir_dim(packed, 0), ir_dim(packed, 1) * copies, bytes);
  ir_node *scale = ir_cast(call.args[1], PLAN_F32);
  ir_node *parts[3] = {ir_reshape(deal_codes(packed, bits), &blocks), scale};
  if (zeros) parts[2] = ir_neg(ir_mul(ir_cast(zeros, PLAN_F32), scale));
  int count = zeros ? 3 : 2;
  for (int i = 1; i < count; i++)
    parts[i] = split_bits(ir_bitcast(op_repeat_each(parts[i], 1, copies), PLAN_I32), 8);

  ir_node *joined = ir_concat(parts, count, 2);
  plan_shape rows = PLAN_SHAPE(ir_dim(joined, 0), ir_dim(joined, 1) * ir_dim(joined, 2));
  ir_attrs attrs = block_group_attrs(bits, bytes * 8 / bits, zeros);
  return op_end(&call, ir_apply(OP_DEQUANTIZE, ir_reshape(joined, &rows), NULL, &attrs, NULL));
}
