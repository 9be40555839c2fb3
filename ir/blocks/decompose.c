#include "ir/blocks/decompose.h"

#include "ir/build.h"

// A block of smaller magnitudes is scaled as if it had this one, whose inverse is finite.
#define LEAST_PEAK 1e-30

ir_node *block_row_of(ir_graph *g, const int32_t *numbers, int count) {
  ir_type type = {PLAN_I32, PLAN_SHAPE(1, count)};
  for (int i = 1; i < count; i++)
    if (numbers[i] != numbers[0]) return ir_constant(g, &type, numbers);
  return ir_fill(g, PLAN_I32, &type.shape, (ir_scalar){.integer = numbers[0]});
}

// ---- Dequantizing. `blocks` is u8[blocks, bytes], and the rest [blocks, values]. ----

static ir_node *pick(ir_node *rows, ir_node *index) {
  plan_shape shape = PLAN_SHAPE(ir_dim(rows, 0), ir_dim(index, 1));
  return ir_apply(OP_GATHER, rows, ir_expand(index, &shape), &(ir_attrs){.axis = 1}, NULL);
}

// One of the two runs of a field, moved to its place in the number; or NULL if it has none.
static ir_node *read_run(ir_node *blocks, const block_field *field, int values, int sharers,
                         bool high) {
  int32_t bytes[BLOCK_MAX_VALUES] = {0}, shifts[BLOCK_MAX_VALUES] = {0},
          masks[BLOCK_MAX_VALUES] = {0}, places[BLOCK_MAX_VALUES] = {0}, any = 0;
  for (int i = 0; i < values; i++) {
    block_bits bits = field->place(i / sharers);
    struct block_run run = high ? bits.high : bits.low;
    bytes[i] = run.byte;
    shifts[i] = run.shift;
    any |= masks[i] = (1 << run.width) - 1;
    places[i] = high ? bits.low.width : 0;
  }
  if (!any) return NULL;
  ir_graph *g = blocks->graph;
  ir_node *x = ir_cast(pick(blocks, block_row_of(g, bytes, values)), PLAN_I32);
  x = ir_binary(OP_SHR, x, block_row_of(g, shifts, values));
  x = ir_binary(OP_AND, x, block_row_of(g, masks, values));
  return high ? ir_binary(OP_SHL, x, block_row_of(g, places, values)) : x;
}

static ir_node *look_up(const int8_t *table, ir_node *index) {
  plan_shape line = PLAN_SHAPE(ir_count(index));
  ir_node *entries = ir_constant(index->graph, &(ir_type){PLAN_I8, PLAN_SHAPE(16)}, table);
  return ir_reshape(ir_apply(OP_GATHER, entries, ir_reshape(index, &line), NULL, NULL),
                    ir_shape(index));
}

// `x` times a field, each number of which `sharers` values share.
static ir_node *times_field(ir_node *x, ir_node *blocks, const block_field *field, int values,
                            int sharers) {
  if (!field->place) return x;
  ir_node *number = read_run(blocks, field, values, sharers, false);
  ir_node *high = read_run(blocks, field, values, sharers, true);
  if (high) number = ir_binary(OP_OR, number, high);
  if (field->zero) number = ir_with(OP_SUB, number, field->zero);
  if (field->is_signed) number = ir_cast(number, PLAN_I8);
  if (field->table) number = look_up(field->table, number);
  return ir_mul(x, ir_cast(number, PLAN_F32));
}

// The float at a byte of each block, as f32[blocks, 1].
static ir_node *read_real(ir_node *blocks, plan_dtype dtype, int at) {
  plan_dtype whole = dtype == PLAN_F16 ? PLAN_I16 : PLAN_I32;
  ir_node *bits = ir_cast(ir_slice(blocks, 1, at, 1, 1), whole);
  for (int i = 1; i < (int)plan_dtype_size(dtype); i++) {
    ir_node *next = ir_cast(ir_slice(blocks, 1, at + i, 1, 1), whole);
    bits = ir_binary(OP_OR, bits, ir_with(OP_SHL, next, 8.0 * i));
  }
  return ir_widen(ir_bitcast(bits, dtype));
}

ir_node *block_decompose_dequantize(const ir_node *node) {
  block_format f = block_format_of(node->attrs);
  plan_shape rows = PLAN_SHAPE(ir_count(node) / f.values, f.bytes);
  ir_node *blocks = ir_reshape(node->inputs[0], &rows);
  ir_node *scale =
      times_field(read_real(blocks, f.real, f.scale_at), blocks, &f.factor, f.values, f.part);
  ir_node *y = times_field(scale, blocks, &f.code, f.values, 1);
  if (f.offset_at) {
    ir_node *offset = read_real(blocks, f.real, f.offset_at);
    y = ir_binary(f.subtracts_offset ? OP_SUB : OP_ADD, y,
                  times_field(offset, blocks, &f.weight, f.values, f.part));
  }
  return ir_reshape(y, ir_shape(node));
}

// ---- Rounding ----

block_rounded block_round(ir_node *x) {
  plan_shape rows = PLAN_SHAPE(ir_count(x) / BLOCK_ROUNDED, BLOCK_ROUNDED);
  x = ir_reshape(x, &rows);
  ir_node *peak = ir_with(OP_MAX, ir_over(OP_AMAX, ir_unary(OP_ABS, x), axes_one(1)), LEAST_PEAK);
  return (block_rounded){ir_unary(OP_ROUND, ir_mul(x, ir_div(ir_like(peak, INT8_MAX), peak))),
                         ir_scale(peak, 1.0 / INT8_MAX)};
}

ir_node *block_decompose_rounding(const ir_node *node) {
  int last = ir_rank(node) - 1;
  int64_t length = ir_dim(node, last);
  ir_node *x = ir_pad(node->inputs[0], last, 0, round_up(length, BLOCK_ROUNDED) - length, 0);
  block_rounded rounded = block_round(x);
  return ir_slice(ir_reshape(ir_mul(rounded.codes, rounded.scales), ir_shape(x)), last, 0, length,
                  1);
}
