#include "passes/blocks.h"

#include "ir/blocks/panels.h"
#include "ir/build.h"

// With more rows of x, a GPU does better to decode the weight into tiles.
#define MAX_GPU_ROWS 8

// The barriers of a recomputation would make a weight look new in each run.
static ir_node *behind_barriers(ir_node *x) {
  while (x->op == OP_BARRIER) x = x->inputs[0];
  return x;
}

static ir_node *behind_reshapes(ir_node *x) {
  while ((x = behind_barriers(x))->op == OP_RESHAPE) x = x->inputs[0];
  return x;
}

// A value that is dequantized, with whole blocks along its last axis.
typedef struct quantized {
  const ir_attrs *attrs; // NULL if it is not
  block_format format;
  ir_node *bytes; // of the value's rank
} quantized;

static quantized as_quantized(ir_node *x) {
  const ir_node *source = behind_reshapes(x);
  if (source->op != OP_DEQUANTIZE) return (quantized){0};
  block_format format = block_format_of(source->attrs);
  if (ir_dim(x, -1) % format.values) return (quantized){0};
  plan_shape shape = *ir_shape(x);
  shape.dims[shape.rank - 1] = ir_dim(x, -1) / format.values * format.bytes;
  return (quantized){source->attrs, format, ir_reshape(behind_reshapes(source->inputs[0]), &shape)};
}

static ir_node *dequantize(const quantized *q, ir_node *bytes) {
  return ir_apply(OP_DEQUANTIZE, bytes, NULL, q->attrs, NULL);
}

// ---- Products ----

static ir_node *panels_of(const quantized *w, const ir_target *target) {
  ir_attrs attrs = *w->attrs;
  attrs.groups = target->vector_bytes / 4;
  ir_type type = {PLAN_U8, PLAN_SHAPE(ceil_div(ir_dim(w->bytes, 0), attrs.groups),
                                      attrs.groups * ir_dim(w->bytes, 1))};
  return ir_record(w->bytes->graph, &(ir_node){OP_BLOCK_PANELS, IR_INPUTS(w->bytes), .type = &type,
                                               .attrs = &attrs});
}

// Fills in the operands of a product in integers with the matrix x, and returns their count.
static int round_operands(ir_node *x, const block_format *f, const ir_target *target,
                          ir_node **out_operands) {
  plan_shape blocks = PLAN_SHAPE(ir_dim(x, 0), ir_dim(x, 1) / BLOCK_ROUNDED, BLOCK_ROUNDED);
  block_rounded rounded = block_round(ir_swap_axes(ir_reshape(x, &blocks), 0, 1));
  out_operands[BLOCK_X] = ir_cast(rounded.codes, PLAN_I8);
  out_operands[BLOCK_SCALES] = rounded.scales;
  int zero = block_dot_zero(f, target), summed = block_summed(f);
  if (!zero && !f->offset_at) return BLOCK_SUMS;
  plan_shape parts = PLAN_SHAPE(ir_count(x) / summed, summed);
  plan_shape by_block = PLAN_SHAPE(ir_count(rounded.scales), BLOCK_ROUNDED / summed);
  ir_node *sums =
      ir_reshape(ir_over(OP_SUM, ir_reshape(rounded.codes, &parts), axes_one(1)), &by_block);
  out_operands[BLOCK_SUMS] =
      zero ? ir_cast(ir_scale(sums, -zero), PLAN_I32) : ir_mul(sums, rounded.scales);
  return BLOCK_SUMS + 1;
}

// x times `right`, or times its transpose; NULL unless that is quantized.
static ir_node *multiply(ir_node *x, ir_node *right, bool transposes, const ir_target *target) {
  int64_t columns = ir_dim(right, !transposes);
  for (; (right = behind_barriers(right))->op == OP_PERMUTE; right = right->inputs[0])
    transposes ^= right->attrs->order[0] == 1;
  quantized w = as_quantized(right);
  if (!w.attrs) return NULL;
  ir_type type = {PLAN_F32, PLAN_SHAPE(ir_dim(x, 0), columns)};
  if (target->has_thread_blocks) {
    if (!transposes || ir_dim(x, 0) > MAX_GPU_ROWS || !ir_count(w.bytes)) return NULL;
    ir_attrs plain = *w.attrs;
    plain.groups = 1;
    return ir_record(x->graph, &(ir_node){OP_BLOCK_MATMUL, IR_INPUTS(x, w.bytes), .type = &type,
                                          .attrs = &plain});
  }

  ir_node *operands[BLOCK_SUMS + 1] = {x, panels_of(&w, target)}, *source = behind_reshapes(x);
  ir_attrs attrs = *operands[BLOCK_PANELS]->attrs;
  attrs.transposed = !transposes;
  int count = BLOCK_PANELS + 1;
  if (transposes && source->op == OP_ROUND_TO_INT8 && ir_dim(source, -1) % BLOCK_ROUNDED == 0 &&
      w.format.values % BLOCK_ROUNDED == 0)
    count = round_operands(ir_reshape(source->inputs[0], ir_shape(x)), &w.format, target, operands);
  for (int i = 0; count > BLOCK_SCALES && i < count; i++) { // with the rows as an axis of their own
    plan_shape shape =
        PLAN_SHAPE(ir_dim(x, 1) / BLOCK_ROUNDED, ir_dim(x, 0), ir_dim(operands[i], 1));
    if (i != BLOCK_PANELS) operands[i] = ir_reshape(operands[i], &shape);
  }
  return ir_record(x->graph, &(ir_node){OP_BLOCK_MATMUL, .inputs = operands, .input_count = count,
                                        .type = &type, .attrs = &attrs});
}

// A GPU's tiles decode a weight as they load it. Behind a barrier it would be stored. Gives NULL
// unless x is quantized.
static ir_node *straight_from_blocks(ir_node *x) {
  x = behind_barriers(x);
  if (x->op == OP_PERMUTE) {
    ir_node *inner = straight_from_blocks(x->inputs[0]);
    return inner ? ir_clone(x->graph, x, &inner) : NULL;
  }
  quantized w = as_quantized(x);
  return w.attrs ? dequantize(&w, w.bytes) : NULL;
}

static ir_node *multiply_in_tiles(ir_node *node) {
  ir_node *operands[2];
  for (int i = 0; i < 2; i++)
    if (!(operands[i] = straight_from_blocks(node->inputs[i]))) operands[i] = node->inputs[i];
  return ir_clone(node->graph, node, operands);
}

ir_node *rule_block_products(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  const ir_target *target = ((const pass_options *)r->context)->target;
  if (node->op != OP_MATMUL || ir_rank(node) != 2) return node;
  ir_node *a = node->inputs[0], *b = node->inputs[1], *product = multiply(a, b, false, target);
  if (product) return product;
  product = multiply(b->op == OP_PERMUTE ? b->inputs[0] : ir_transpose(b), a, true, target);
  if (product) return ir_transpose(product);
  return target->has_thread_blocks ? multiply_in_tiles(node) : node;
}

// ---- Rows ----

// The panels that a product makes of these bytes, or NULL.
static ir_node *find_panels(const ir_rewriter *r, const quantized *w) {
  VEC_EACH (each, r->from->nodes) {
    const ir_node *old = *each;
    if (old->op != OP_BLOCK_PANELS || !r->uses[old->id]) continue;
    const ir_node *source = behind_reshapes(old->inputs[0]);
    if (r->copies[source->id] == behind_reshapes(w->bytes) &&
        shape_equal(ir_shape(old->inputs[0]), ir_shape(w->bytes)) &&
        block_format_of(old->attrs).bytes == w->format.bytes)
      return ir_clone(r->to, old, &w->bytes);
  }
  return NULL;
}

// The bytes of the rows that `index`, a column, names. The plain matrix then need not be kept.
static ir_node *rows_of_panels(ir_node *panels, int64_t rows, ir_node *index) {
  ir_graph *g = panels->graph;
  block_format f = block_format_of(panels->attrs);
  int lanes = (int)panels->attrs->groups;
  int32_t *starts = ARENA_NEW(g->arena, int32_t, f.bytes),
          *sizes = ARENA_NEW(g->arena, int32_t, f.bytes);
  for (int byte = 0; byte < f.bytes; byte++) {
    image_piece piece = block_piece(&f, byte);
    starts[byte] = piece.start * (lanes - 1) + byte;
    sizes[byte] = piece.size;
  }
  ir_node *row = ir_with(OP_MIN, ir_with(OP_MAX, ir_cast(index, PLAN_I64), 0), (double)rows - 1);
  row = ir_unsqueeze(row, 2);
  plan_shape blocks = PLAN_SHAPE(ir_dim(panels, 1) / lanes / f.bytes, 1);
  ir_node *panel = ir_scale(ir_with(OP_DIV, row, lanes), (double)ir_dim(panels, 1));
  ir_node *block = ir_add(panel, ir_scale(ir_iota(g, PLAN_I64, &blocks, 0), lanes * f.bytes));
  ir_node *lane = ir_cast(ir_with(OP_FMOD, row, lanes), PLAN_I32);
  ir_node *within = ir_mul(lane, block_row_of(g, sizes, f.bytes));
  ir_node *at = ir_add(block, ir_cast(ir_add(within, block_row_of(g, starts, f.bytes)), PLAN_I64));

  plan_shape all = PLAN_SHAPE(ir_count(panels)), wanted = PLAN_SHAPE(ir_count(at));
  plan_shape picked = PLAN_SHAPE(ir_count(index), ir_dim(panels, 1) / lanes);
  return ir_reshape(
      ir_apply(OP_GATHER, ir_reshape(panels, &all), ir_reshape(at, &wanted), NULL, NULL), &picked);
}

ir_node *rule_block_rows(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  if (node->op != OP_GATHER || ir_rank(node) < 2) return node;
  int last = ir_rank(node) - 1;
  quantized w = as_quantized(node->inputs[0]);
  ir_node *index = node->inputs[1];
  bool takes_rows =
      index->op == OP_FILL || (index->op == OP_EXPAND && ir_dim(index->inputs[0], last) == 1);
  if (!w.attrs || node->attrs->axis == last || !takes_rows) return node;

  index = index->op == OP_FILL ? ir_slice(index, last, 0, 1, 1) : index->inputs[0];
  ir_node *panels = find_panels(r, &w);
  plan_shape shape = *ir_shape(node);
  shape_remove(&shape, last);
  shape_append(&shape, panels ? 1 : ir_dim(w.bytes, last));
  index = ir_expand(index, &shape);
  return dequantize(&w, panels ? rows_of_panels(panels, ir_dim(w.bytes, 0), index)
                               : ir_apply(OP_GATHER, w.bytes, index, node->attrs, NULL));
}
