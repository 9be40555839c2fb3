// The gradient of a table is zeros but for the rows that were looked up. Only those are stored:
//
//   slots[v] = the last i with index[i] = v, or else n
//   sums     = scatter_add(zeros[n + 1, ...], slots[index], rows)
//   gradient = sums[slots], which the kernels that read it inline
//
// Each sum has the same terms in the same order, and so the same bits.
#include "ir/along.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "passes/updates.h"

// It pays for a table of this size, with rows this long, of which at most this share is looked up.
#define LEAST_TABLE_BYTES (256 << 10)
#define LEAST_ROW_BYTES 32
#define TOUCHED_SHARE 2
// A step of plain descent touches only those rows, if they are at most this share.
#define UPDATED_SHARE 8

// The [n, 1, ...] index of a scatter_add of whole rows; or NULL.
static ir_node *row_index(const ir_node *x) {
  if (x->op != OP_SCATTER_ADD || x->attrs->axis != 0 || x->inputs[1]->op != OP_EXPAND) return NULL;
  ir_node *index = x->inputs[1]->inputs[0];
  return ir_count(index) == ir_dim(x->inputs[1], 0) && ir_dim(index, 0) == ir_count(index) ? index
                                                                                           : NULL;
}

// The lookups that a gradient adds up, last first, if they have at most 1 / `share` of its rows.
static ir_nodes find_lookups(ir_node *gradient, int64_t share) {
  ir_nodes lookups = {0};
  int64_t rows = 0;
  ir_node *x = gradient;
  for (; row_index(x); x = x->inputs[0]) {
    VEC_PUSH(x->graph->arena, lookups, x);
    rows += ir_dim(x->inputs[1], 0);
  }
  bool pays = x->op == OP_FILL && x->value.integer == 0 && rows <= ir_dim(x, 0) / share &&
              ir_dim(x, 0) <= INT32_MAX && ir_bytes(x) >= LEAST_TABLE_BYTES &&
              ir_bytes(x) / ir_dim(x, 0) >= LEAST_ROW_BYTES;
  return pays ? lookups : (ir_nodes){0};
}

static plan_shape with_rows(const ir_node *x, int64_t rows) {
  plan_shape shape = *ir_shape(x);
  shape.dims[0] = rows;
  return shape;
}

static ir_node *flat(ir_node *x) { return ir_reshape(x, &(plan_shape){1, {ir_count(x)}}); }

// A list of rows, as the index of a gather or a scatter on a tensor like `table`.
static ir_node *over_rows(ir_node *list, const ir_node *table) {
  plan_shape column = with_rows(table, ir_count(list)), shape = column;
  for (int i = 1; i < column.rank; i++) column.dims[i] = 1;
  return ir_expand(ir_reshape(list, &column), &shape);
}

static ir_node *scatter(ir_op op, const ir_attrs *attrs, ir_node *x, ir_node *index,
                        ir_node *part) {
  return ir_record(x->graph, &(ir_node){op, IR_INPUTS(x, index, part), .attrs = attrs});
}

typedef struct compact {
  ir_node *index; // of all the lookups
  ir_node *slots, *sums;
} compact;

// Gathers and scatters clamp alike, so an index that is out of range has the slot of an end row.
static compact compact_sums(ir_nodes lookups) {
  const ir_node *table = lookups.items[0];
  ir_graph *g = table->graph;
  ir_node **lists = ARENA_NEW(g->arena, ir_node *, lookups.count);
  for (int i = 0; i < lookups.count; i++) {
    lists[i] = flat(row_index(lookups.items[i]));
    if (lookups.count > 1) lists[i] = ir_cast(lists[i], PLAN_I64);
  }
  compact c = {lookups.count > 1 ? ir_concat(lists, lookups.count, 0) : lists[0]};
  int64_t count = ir_count(c.index);
  ir_node *none =
      ir_fill(g, PLAN_I32, &(plan_shape){1, {ir_dim(table, 0)}}, (ir_scalar){.integer = count});
  c.slots = scatter(OP_SCATTER, NULL, none, c.index, ir_iota(g, PLAN_I32, ir_shape(c.index), 0));
  plan_shape shape = with_rows(table, count + 1);
  c.sums = ir_fill(g, ir_dtype(table), &shape, (ir_scalar){0});
  for (int i = lookups.count - 1; i >= 0; i--) {
    const ir_node *lookup = lookups.items[i];
    ir_node *slot = ir_gather(c.slots, 0, lists[i]);
    if (lookup->attrs->drops) {
      ir_node *index = ir_cast(lists[i], PLAN_I64);
      ir_node *lands = ir_binary(OP_AND, ir_binary(OP_LE, ir_like(index, 0), index),
                                 ir_with(OP_LT, index, (double)ir_dim(table, 0)));
      slot = ir_select(lands, slot, ir_like(slot, -1));
    }
    c.sums =
        scatter(OP_SCATTER_ADD, lookup->attrs, c.sums, over_rows(slot, table), lookup->inputs[2]);
  }
  return c;
}

// ---- table - rate * gradient ----

static bool is_one_number(const ir_node *x) {
  return x->op == OP_FILL || (x->op == OP_EXPAND && ir_count(x->inputs[0]) == 1);
}

// The operand that x only scales; or -1.
static int scaled_operand(const ir_node *x) {
  if (x->op == OP_NEG) return 0;
  if (x->op != OP_MUL) return -1;
  return is_one_number(x->inputs[1]) ? 0 : is_one_number(x->inputs[0]) ? 1 : -1;
}

// x, which scales a gradient, for some `rows` of that.
static ir_node *scale_rows(const ir_rewriter *r, const ir_node *x, ir_node *rows) {
  int which = scaled_operand(x);
  if (which < 0) return rows;
  rows = scale_rows(r, x->inputs[which], rows);
  if (x->op == OP_NEG) return ir_neg(rows);
  ir_node *factor = r->copies[x->inputs[1 - which]->id];
  return ir_mul(rows, factor->op == OP_FILL
                          ? ir_fill(r->to, ir_dtype(rows), ir_shape(rows), factor->value)
                          : ir_expand(factor->inputs[0], ir_shape(rows)));
}

// So many factors are looked through.
#define MOST_FACTORS 4

// A row that is looked up twice is written twice, with the same values.
static ir_node *descend_in_rows(const ir_rewriter *r, const ir_node *old, int side) {
  ir_node *table = r->copies[old->inputs[1 - side]->id];
  const ir_node *x = old->inputs[side];
  for (int i = 0; i < MOST_FACTORS && scaled_operand(x) >= 0; i++) x = x->inputs[scaled_operand(x)];
  if (table->op != OP_VARIABLE || !row_index(x)) return NULL;
  ir_node **inputs = ARENA_NEW(r->to->arena, ir_node *, 3);
  for (int i = 0; i < 3; i++) inputs[i] = r->copies[x->inputs[i]->id];
  ir_nodes lookups = find_lookups(ir_clone(r->to, x, inputs), UPDATED_SHARE);
  if (!lookups.count) return NULL;
  compact c = compact_sums(lookups);
  ir_node *index = over_rows(c.index, table);
  ir_node *rows = ir_gather(c.sums, 0, over_rows(ir_gather(c.slots, 0, c.index), table));
  rows = ir_binary(old->op, ir_gather(table, 0, index), scale_rows(r, old->inputs[side], rows));
  return scatter(OP_SCATTER, NULL, table, index, rows);
}

// ---- A table that is also a product's weight, as in a language model with a tied head ----

// Its other gradient waits as the product's operands, if those are smaller. It is then never
// stored.
static ir_node *add_product_late(const ir_rewriter *r, const ir_node *old, int side) {
  const ir_node *sparse = old->inputs[side], *dense = old->inputs[1 - side];
  ir_node *rows = r->copies[sparse->id], *product = r->copies[dense->id];
  if (!row_index(sparse) || rows->op != OP_GATHER || product->op != OP_MATMUL ||
      r->uses[dense->id] > 1)
    return NULL;
  ir_node *factors[] = {product->inputs[0], product->inputs[1]};
  if (ir_bytes(factors[0]) + ir_bytes(factors[1]) >= ir_bytes(product)) return NULL;
  ir_node **smaller = &factors[ir_bytes(factors[1]) < ir_bytes(factors[0])];
  *smaller = ir_record(r->to, &(ir_node){OP_BARRIER, IR_INPUTS(*smaller, rows->inputs[0])});
  return ir_add(rows, ir_clone(r->to, product, factors));
}

// ---- The pass ----

static ir_node *rule(ir_rewriter *r, const ir_node *old, ir_node *node) {
  const bool *is_wanted_whole = r->context;
  if (r->depth > 0) return node;
  for (int side = old->op == OP_SUB; (old->op == OP_ADD || old->op == OP_SUB) && side < 2; side++) {
    ir_node *updated = descend_in_rows(r, old, side);
    if (!updated && old->op == OP_ADD) updated = add_product_late(r, old, side);
    if (updated) return updated;
  }
  if (!row_index(node) || is_wanted_whole[old->id]) return node;
  ir_nodes lookups = find_lookups(node, TOUCHED_SHARE);
  if (!lookups.count) return node;
  compact c = compact_sums(lookups);
  return ir_gather(c.sums, 0, over_rows(c.slots, node));
}

ir_graph *updates_of_rows(ir_graph *g, const pass_options *options) {
  if (options->target->has_thread_blocks) return g; // where each scatter takes a sort
  bool *live = ir_find_live(g->arena, g),
       *is_wanted_whole = ARENA_NEW(g->arena, bool, g->nodes.count);
  for (int id = g->nodes.count - 1; id >= 0; id--) {
    const ir_node *user = g->nodes.items[id];
    bool inlines = (ir_class_of(user) == CLASS_ELEMENTWISE && user->op != OP_CAST) ||
                   ir_class_of(user) == CLASS_REDUCE ||
                   ((user->op == OP_RESHAPE || user->op == OP_CAST) && !is_wanted_whole[id]);
    for (int i = 0; live[id] && !inlines && i < user->input_count; i++)
      is_wanted_whole[user->inputs[i]->id] = true;
  }
  return ir_rewrite(g, rule, is_wanted_whole);
}
