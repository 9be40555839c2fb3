// Attention and its gradient on a GPU, without ever storing the matrix of scores. A block owns some
// rows of one head, and goes through the other side's a tile at a time:
//
//   P = softmax(scale * Q K' + bias)    dP = dO V'    dS = scale * P * (dP - sum(P * dP))
//
//   forward, owning queries:   O = P V, rescaled whenever a row's largest score grows
//   backward, owning queries:  each row's largest score and sums; then dQ = dS K
//   backward, owning keys:     dK = dS' Q and dV = P' dO, from those
//
// Dropout zeroes elements of dP, and of P where it meets V or dO.
//
// So each result has one owner, which sums it in a fixed order. Tiles that a causal mask hides are
// skipped. With few queries, a block owns those of all the heads that share keys, and the tiles of
// keys go to several blocks in turn, whose parts a second launch joins.
//
// On tensor cores P and dS stay in registers, and are rounded as the operands are. If there is
// room, the next tile is on its way to shared memory while this one is used.
#include "codegen/common/attention.h"
#include "codegen/common/elementwise.h"
#include "codegen/cuda/tile.h"
#include "codegen/maths/maths.h"

#include <math.h>

// The most scores that a thread has at once, and the most bytes of those and its sums.
#define MAX_ROWS 4
#define MAX_COLUMNS 8
#define MAX_THREAD_BYTES 384
// The same on tensor cores, where rows and columns come in twos and fours.
#define TENSOR_ROWS 2
#define MAX_TENSOR_COLUMNS 16
#define MIN_TENSOR_COLUMNS 4
#define MAX_TENSOR_THREAD_BYTES 576
// Shared memory for one block. With more, too few would run together to hide their loads.
#define WANTED_SHARED_BYTES (80 << 10)
// Fewer than in a contraction, since a kernel has up to five products to compile.
#define UNROLLED_FMAS 256
// The pieces of an operand that are in flight together, if they need no arithmetic.
#define UNROLLED_LOADS 8
// More parts of the keys keep more multiprocessors busy, and take longer to join.
#define MAX_PARTS 32

typedef enum role { FORWARD, QUERY_GRADS, KEY_GRADS } role;

// What the gradient needs to know of a query: P = exp(score - peak) * factor, and sum(P * dP).
enum { PEAK, FACTOR, MEAN, STATISTICS };

typedef struct attention {
  attention_unit unit;
  const ir_node *node;
  ir_attention of;
  attention_parts parts;
  int statistics; // a buffer, [STATISTICS, heads, queries]

  role role;
  kir_function *k;
  tile_method method;
  int stages;              // tiles of the other side that shared memory holds
  tile_deal rows, columns; // of the scores; a block owns its rows
  kir_index part, first_row, first_column;
  // The factors of the scores, and then of dP. Going forward, `passing[1]` is V.
  tile_matrix owned[2], passing[2];
} attention;

static plan_dtype dtype_of(const attention *a) { return ir_dtype(a->node); }
// A row's threads are neighbours in one warp, so shuffles reduce it.
static int row_threads(const attention *a) { return tile_warp_columns(a->method); }
static bool has_keys(const attention *a, bool owned) { return owned == (a->role == KEY_GRADS); }

// How many rows the side that the block owns has, or the other.
static int64_t length_of(const attention *a, bool owned) {
  return has_keys(a, owned) ? a->of.keys : a->unit.rows;
}

// Operand `i` of the side that the block owns, or of the other.
static const ir_node *operand(const attention *a, bool owned, int i) {
  if (has_keys(a, owned)) return i ? a->of.v : a->of.k;
  return i ? a->of.dy : a->of.q;
}

static kir_value *math(kir_function *k, ir_op op, kir_value *x, kir_value *y) {
  return elementwise_emit(k, op, x->dtype, (kir_value *[]){x, y, NULL});
}

static kir_value *exp_below(kir_function *k, kir_value *x, kir_value *peak) {
  return maths_exp_up_to_zero(k, kir_binary(k, OP_SUB, x, peak));
}

static kir_value *number(const attention *a, double x) { return kir_real(a->k, dtype_of(a), x); }

// ---- Sizes ----

// How the features of an operand, or of a result like it, are dealt to a row's threads.
static tile_deal features_of(const attention *a, const ir_node *x) {
  int64_t each = ceil_div(ir_dim(x, -1), row_threads(a));
  if (a->method.on_tensor_cores)
    return (tile_deal){row_threads(a), (int)round_up(each, MIN_TENSOR_COLUMNS), 2};
  int lanes = tile_lanes_in(ir_dtype(x), ir_dim(x, -1));
  while (lanes > each) lanes /= 2;
  return (tile_deal){row_threads(a), (int)round_up(each, lanes), lanes};
}

static tile_matrix shape_operand(const attention *a, bool owned, int i) {
  const ir_node *x = operand(a, owned, i);
  if (!x) return (tile_matrix){0};
  int64_t columns = tile_span(features_of(a, x));
  return (tile_matrix){tile_span(owned ? a->rows : a->columns), columns,
                       tile_spread_stride(a->method.factors, columns)};
}

static tile_matrix shape_weights(const attention *a) {
  if (a->method.on_tensor_cores) return (tile_matrix){0};
  int64_t columns = tile_span(a->columns);
  return (tile_matrix){tile_span(a->rows), columns, tile_stride_for_results(columns)};
}

static bool tile_fits(const attention *a) {
  const ir_target *target = a->unit.generator->kernels->target;
  int64_t element = (int64_t)plan_dtype_size(a->method.factors);
  int64_t results = a->role == KEY_GRADS ? 2 : 1;
  tile_matrix all[] = {shape_operand(a, true, 0),  shape_operand(a, true, 1),
                       shape_operand(a, false, 0), shape_operand(a, false, 1),
                       shape_weights(a),           shape_weights(a)};
  int64_t shared = 0;
  for (int i = 0; i < 4 + results; i++)
    shared += round_up(tile_size(&all[i]) * element * (i / 2 == 1 ? a->stages : 1), MEM_ALIGNMENT);
  int64_t in_row = results * features_of(a, a->of.v).count + (a->of.dy ? 2 : 1) * a->columns.count;
  int64_t bytes = a->rows.count * in_row * (int64_t)plan_dtype_size(dtype_of(a));
  if (shared > tile_shared_bytes(target)) return false;
  return a->method.on_tensor_cores ? bytes <= MAX_TENSOR_THREAD_BYTES
                                   : shared <= WANTED_SHARED_BYTES && bytes <= MAX_THREAD_BYTES;
}

// Not mostly empty, and not so large that multiprocessors would go without a block.
static bool tile_is_useful(const attention *a) {
  int64_t rows = length_of(a, true), columns = length_of(a, false);
  int64_t blocks = a->unit.count * ceil_div(rows, tile_span(a->rows));
  return (a->rows.count == 1 ||
          (tile_span(a->rows) < 2 * rows && blocks >= a->unit.generator->kernels->target->cores)) &&
         (a->columns.count == 1 || tile_span(a->columns) < 2 * columns);
}

// The best has the most multiply-adds for each load. The passes leave only heads for which the
// smallest fits.
static void choose_plain_tile(attention *a) {
  a->method = tile_plain_method(dtype_of(a));
  a->stages = 1;
  int best[2] = {1, 1};
  for (int rows = MAX_ROWS; rows >= 1; rows /= 2) {
    for (int columns = MAX_COLUMNS; columns >= 1; columns /= 2) {
      a->rows = (tile_deal){TILE_THREADS / row_threads(a), rows, 1};
      a->columns = (tile_deal){row_threads(a), columns, 1};
      bool is_better = rows * columns * (best[0] + best[1]) > best[0] * best[1] * (rows + columns);
      if (!is_better || !tile_fits(a) || !tile_is_useful(a)) continue;
      best[0] = rows;
      best[1] = columns;
    }
  }
  a->rows.count = best[0];
  a->columns.count = best[1];
}

// Few queries leave the speed to memory, and results are stored in pairs. Two stages of a narrow
// tile are better than one of a wide tile.
static bool choose_tensor_tile(attention *a) {
  a->method = tile_best_method(a->unit.generator, dtype_of(a), attention_precision(&a->unit));
  if (!a->method.on_tensor_cores || ir_has_few_queries(&a->of) || ir_dim(a->of.v, -1) % 2)
    return false;
  a->rows = (tile_deal){TILE_THREADS / row_threads(a), TENSOR_ROWS, 1};
  for (a->stages = 2; a->stages >= 1; a->stages--) {
    for (int columns = MAX_TENSOR_COLUMNS; columns >= MIN_TENSOR_COLUMNS; columns /= 2) {
      a->columns = (tile_deal){row_threads(a), columns, 2};
      bool is_useful =
          columns == MIN_TENSOR_COLUMNS || tile_span(a->columns) < 2 * length_of(a, false);
      if (is_useful && tile_fits(a) &&
          TENSOR_ROWS * features_of(a, a->of.v).count <= TILE_MAX_RESULTS)
        return true;
    }
  }
  return false;
}

// ---- Between tensors and shared memory ----

static tile_matrix allocate(const attention *a, tile_matrix m, int stages) {
  if (m.rows) m.memory = kir_scratch(a->k, a->method.factors, stages * tile_size(&m));
  return m;
}

// With a position, the keys end early.
static kir_value *has_row(const attention *a, bool owned, kir_index row) {
  if (!has_keys(a, owned) || !a->of.position) return kir_within(a->k, row, 0, length_of(a, owned));
  return kir_within(a->k, kir_add_scaled(a->k, a->unit.end, row, -1), 1, INT32_MAX);
}

// Copies the rows of one side's operands that the block is at, with zeros past their ends.
static void stage(const attention *a, bool owned) {
  kir_function *k = a->k;
  for (int i = 0; i < 2 && operand(a, owned, i); i++) {
    const ir_node *x = operand(a, owned, i);
    const tile_matrix *to = owned ? &a->owned[i] : &a->passing[i];
    int lanes = tile_lanes_in(a->method.factors, ir_dim(x, -1));
    kir_index turn = kir_loop(k, kir_fixed(tile_piece_count(to, lanes))), at[PLAN_MAX_RANK];
    tile_piece piece = tile_piece_at(k, to, lanes, turn);
    kir_index row = kir_add_scaled(k, owned ? a->first_row : a->first_column, piece.row, 1);
    kir_value *inside = kir_within(k, piece.column, 0, ir_dim(x, -1));
    inside = kir_both(k, inside, has_row(a, owned, row));
    (has_keys(a, owned) ? attention_at_key
                        : attention_at_row)(&a->unit, row, tile_run(k, piece.column, lanes), at);
    operand_read read =
        operand_start_read_as(a->unit.generator, k, x, at, inside, a->method.factors);
    kir_unroll(k, read.value->op == KIR_LOAD ? UNROLLED_LOADS : 2);
    if (!a->method.on_tensor_cores || !tile_copy_piece(k, to, &piece, read))
      tile_put_piece(k, to, &piece, operand_finish_read(read));
    kir_end(k);
  }
}

// Stores the block's rows of a result, which start at row `offset` of the node's; or of its part.
static void store_result(const attention *a, const tile *t, int64_t offset) {
  kir_function *k = a->k;
  evaluation e = launch_evaluation(a->unit.generator, &(recipe){k});
  for (int r = 0; r < t->rows.count; r++) {
    for (int c = 0; c < t->columns.count; c += t->columns.lanes) {
      kir_index row = kir_add_scaled(k, a->first_row, tile_row(k, t, r), 1);
      kir_index column = tile_column(k, t, c), at[PLAN_MAX_RANK];
      kir_value *inside = kir_within(k, row, 0, length_of(a, true));
      inside = kir_both(k, inside, kir_within(k, column, 0, ir_dim(a->node, -1)));
      column = tile_run(k, column, t->columns.lanes);
      attention_at_row(&a->unit, kir_plus(row, offset), column, at);
      attention_place to =
          a->parts.count > 1
              ? attention_partial_at(&a->parts, PARTIAL_SUMS, a->part, row, column)
              : (attention_place){evaluate_memory(&e, a->node), evaluate_offset(&e, a->node, at)};
      cuda_store_if(k, inside, to.memory, to.index, tile_get_run(k, t, r, c));
    }
  }
}

// ---- One tile of scores ----

// Goes to the block's tile of columns number `turn`, and its stage. Its first is `first`.
static void turn_to(attention *a, kir_index first, kir_index turn) {
  kir_function *k = a->k;
  kir_index number = kir_add_scaled(k, kir_add_scaled(k, first, a->part, 1), turn, a->parts.count);
  a->first_column = kir_add_scaled(k, kir_fixed(0), number, tile_span(a->columns));
  for (tile_matrix *m = a->passing; m < a->passing + 2; m++)
    m->base = kir_add_scaled(k, kir_fixed(0), kir_mod(k, turn, a->stages), tile_size(m));
}

static void stage_ahead(attention *a, kir_index first, kir_index turn, kir_index turns) {
  kir_value *exists = kir_within(a->k, kir_add_scaled(a->k, turns, turn, -1), 1, INT32_MAX);
  if (exists) kir_if(a->k, exists);
  turn_to(a, first, turn);
  stage(a, false);
  if (exists) kir_end(a->k);
}

// Opens the loop over the tiles of columns that the block's rows can meet, and stages each. Returns
// whether each turn starts by waiting for those that still read an earlier tile.
static bool loop_over_columns(attention *a) {
  kir_function *k = a->k;
  int64_t width = tile_span(a->columns);
  kir_index first = kir_fixed(0), end = kir_fixed(ceil_div(length_of(a, false), width));
  if (a->node->attrs->causal && a->role == KEY_GRADS) {
    first = kir_div(k, a->first_row, width);
  } else if (a->node->attrs->causal) {
    // Where a unit has several heads, any tile's rows reach the last query.
    kir_index queries =
        kir_min(k, kir_plus(a->first_row, tile_span(a->rows)), kir_fixed(a->of.queries));
    kir_index seen = kir_add_scaled(k, a->unit.position, queries, 1);
    end = kir_min(k, end, kir_div(k, kir_plus(seen, width - 1), width));
  }
  kir_index own = attention_share(k, kir_add_scaled(k, end, first, -1), a->part, a->parts.count);
  if (a->stages > 1) stage_ahead(a, first, kir_fixed(0), own);
  kir_index turn = kir_loop(k, own);
  kir_unroll(k, 1);
  bool waits = a->stages == 1 && kir_most(&own) > 1;
  if (a->stages == 1) {
    turn_to(a, first, turn);
    if (waits) kir_barrier(k);
    stage(a, false);
  }
  if (a->method.on_tensor_cores) kir_await_copies(k, 0);
  kir_barrier(k);
  if (a->stages > 1) {
    stage_ahead(a, first, kir_plus(turn, 1), own);
    turn_to(a, first, turn);
  }
  return waits;
}

// Q K' for i = 0, and dO V' for i = 1; or their transposes, if the block owns keys.
static tile *multiply_sides(const attention *a, int i) {
  tile *t = tile_new(a->k, a->method, a->rows, a->columns);
  tile_multiply(a->k, t, (tile_factor){&a->owned[i]}, (tile_factor){&a->passing[i]},
                round_up(ir_dim(operand(a, true, i), -1), tile_step(a->method)), UNROLLED_FMAS);
  return t;
}

static kir_index row_at(const attention *a, const tile *t, int r) {
  return kir_add_scaled(a->k, a->first_row, tile_row(a->k, t, r), 1);
}

static kir_index column_at(const attention *a, const tile *t, int c) {
  return kir_add_scaled(a->k, a->first_column, tile_column(a->k, t, c), 1);
}

// The bias or dropout's mask at (r, c). Past the ends, it is 0.
static kir_value *beside_score(const attention *a, const ir_node *x, const tile *t, int r, int c) {
  kir_function *k = a->k;
  kir_index row = row_at(a, t, r), column = column_at(a, t, c), at[PLAN_MAX_RANK];
  kir_value *inside = kir_within(k, column, 0, length_of(a, false));
  inside = kir_both(k, kir_within(k, row, 0, length_of(a, true)), inside);
  bool owns_keys = a->role == KEY_GRADS;
  attention_at_row(&a->unit, owns_keys ? column : row, owns_keys ? row : column, at);
  return operand_at(a->unit.generator, k, x, at, inside);
}

static kir_value *dropped(const attention *a, const tile *t, int r, int c, kir_value *x) {
  return a->of.kept ? kir_select(a->k, beside_score(a, a->of.kept, t, r, c), x, number(a, 0)) : x;
}

// Columns past the end are hidden, as masked ones are.
static kir_value *score_at(const attention *a, const tile *t, int r, int c) {
  kir_function *k = a->k;
  kir_index row = row_at(a, t, r), column = column_at(a, t, c);
  kir_index query = a->role == KEY_GRADS ? column : row, key = a->role == KEY_GRADS ? row : column;
  kir_value *visible = kir_within(k, column, 0, length_of(a, false));
  kir_value *x = math(k, OP_MUL, kir_get(k, tile_sum(t, r, c)), number(a, a->node->value.real));
  if (a->of.bias) {
    kir_value *bias = beside_score(a, a->of.bias, t, r, c);
    x = attention_biased(k, a->node, math(k, OP_ADD, x, bias), bias);
  }
  if (a->node->attrs->causal)
    visible =
        kir_both(k, visible,
                 kir_within(k, kir_add_scaled(k, attention_last_key(&a->unit, query), key, -1), 0,
                            INT32_MAX));
  return visible ? kir_select(k, visible, x, number(a, -INFINITY)) : x;
}

// sums += weights * the passing operand of this number.
typedef struct weighting {
  const tile *sums, *weights;
  int operand;
} weighting;

static void add_weighted(const attention *a, const weighting *products, int count) {
  bool stay = a->method.on_tensor_cores;
  tile_matrix passed[2];
  for (int i = 0; !stay && i < count; i++) {
    passed[i] = allocate(a, shape_weights(a), 1);
    tile_store(a->k, products[i].weights, &passed[i]);
  }
  if (!stay) kir_barrier(a->k);
  for (int i = 0; i < count; i++)
    tile_multiply(a->k, products[i].sums,
                  stay ? (tile_factor){.held = products[i].weights} : (tile_factor){&passed[i]},
                  (tile_factor){&a->passing[products[i].operand], true}, tile_span(a->columns),
                  UNROLLED_FMAS);
}

static void scale_row(kir_function *k, const tile *t, int r, kir_value *factor) {
  for (int c = 0; c < t->columns.count; c += t->lanes)
    kir_set(k, tile_sum(t, r, c), kir_binary(k, OP_MUL, kir_get(k, tile_sum(t, r, c)), factor));
}

// ---- A softmax whose rows arrive in pieces ----

// Variables: a row's largest score so far, and this thread's sum of exp(score - that).
typedef struct running {
  kir_value *peak, *total;
} running;

static running running_new(const attention *a) {
  return (running){kir_var(a->k, number(a, -INFINITY)), kir_var(a->k, number(a, 0))};
}

// A row that has seen nothing yet gets weights of 0, not NaN.
static kir_value *usable_peak(const attention *a, kir_value *peak) {
  kir_value *is_empty = kir_binary(a->k, OP_EQ, peak, number(a, -INFINITY));
  return kir_select(a->k, is_empty, number(a, 0), peak);
}

// Turns row `r` of the products into exp(score - peak), after dropout. Returns what earlier sums
// must be scaled by.
static kir_value *advance(const attention *a, const running *row, const tile *t, int r) {
  kir_function *k = a->k;
  kir_value *scores[MAX_TENSOR_COLUMNS], *earlier = kir_get(k, row->peak), *peak = earlier;
  for (int c = 0; c < t->columns.count; c++) {
    scores[c] = score_at(a, t, r, c);
    peak = math(k, OP_MAX, peak, scores[c]);
  }
  peak = cuda_across_warp(k, OP_MAX, peak, row_threads(a));
  kir_set(k, row->peak, peak);
  peak = usable_peak(a, peak);

  kir_value *shrink = exp_below(k, earlier, peak);
  kir_value *total = math(k, OP_MUL, kir_get(k, row->total), shrink);
  for (int c = 0; c < t->columns.count; c++) {
    kir_value *weight = exp_below(k, scores[c], peak);
    kir_set(k, tile_sum(t, r, c), dropped(a, t, r, c, weight));
    total = math(k, OP_ADD, total, weight);
  }
  kir_set(k, row->total, total);
  return shrink;
}

// What normalizes a finished row. For one that saw nothing, that is 0 or makes NaN, by its rule.
static kir_value *final_factor(const attention *a, const running *row) {
  kir_function *k = a->k;
  kir_value *total = cuda_across_warp(k, OP_ADD, kir_get(k, row->total), row_threads(a));
  kir_value *factor = math(k, OP_DIV, number(a, 1), total);
  if (!a->node->attrs->masked_zero) return factor;
  return kir_select(k, kir_binary(k, OP_EQ, total, number(a, 0)), total, factor);
}

// Whether this thread is the one that stores something of a whole row.
static kir_value *speaks_for(const attention *a, kir_index row) {
  kir_function *k = a->k;
  kir_value *is_first = kir_within(k, kir_mod(k, kir_thread(k), row_threads(a)), 0, 1);
  return kir_both(k, is_first, kir_within(k, row, 0, a->unit.rows));
}

// For the launch that joins the parts.
static void leave_scores(const attention *a, const running *scores, kir_index row) {
  kir_function *k = a->k;
  kir_value *x[PARTIALS] = {[PARTIAL_PEAK] = kir_get(k, scores->peak)};
  x[PARTIAL_TOTAL] = cuda_across_warp(k, OP_ADD, kir_get(k, scores->total), row_threads(a));
  kir_if(k, speaks_for(a, row));
  for (attention_partial what = PARTIAL_PEAK; what <= PARTIAL_TOTAL; what++) {
    attention_place to = attention_partial_at(&a->parts, what, a->part, row, kir_fixed(0));
    kir_store(k, to.memory, to.index, x[what]);
  }
  kir_end(k);
}

// ---- The three kernels ----

static void emit_forward(attention *a) {
  kir_function *k = a->k;
  tile *out = tile_new(k, a->method, a->rows, features_of(a, a->of.v));
  running rows[MAX_ROWS];
  for (int r = 0; r < out->rows.count; r++) rows[r] = running_new(a);

  loop_over_columns(a);
  tile *p = multiply_sides(a, 0);
  for (int r = 0; r < out->rows.count; r++) scale_row(k, out, r, advance(a, &rows[r], p, r));
  add_weighted(a, (weighting[]){{out, p, 1}}, 1);
  kir_end(k);

  for (int r = 0; r < out->rows.count; r++) {
    if (a->parts.count > 1)
      leave_scores(a, &rows[r], row_at(a, out, r));
    else
      scale_row(k, out, r, final_factor(a, &rows[r]));
  }
  store_result(a, out, 0);
}

static kir_index statistic_offset(const attention *a, int which, kir_index query) {
  return kir_add_scaled(a->k, query, kir_plus(a->unit.number, which * a->unit.count),
                        a->of.queries);
}

// A first pass over the keys. The statistics are kept for this kernel, and stored for the next.
static void find_statistics(attention *a, const tile *shape, kir_value *out[MAX_ROWS][STATISTICS]) {
  kir_function *k = a->k;
  running rows[MAX_ROWS];
  kir_value *dots[MAX_ROWS];
  for (int r = 0; r < shape->rows.count; r++) {
    rows[r] = running_new(a);
    dots[r] = kir_var(k, number(a, 0));
  }
  bool waits = loop_over_columns(a);
  tile *p = multiply_sides(a, 0), *dp = multiply_sides(a, 1);
  for (int r = 0; r < shape->rows.count; r++) {
    kir_value *dot = advance(a, &rows[r], p, r);
    dot = math(k, OP_MUL, kir_get(k, dots[r]), dot);
    for (int c = 0; c < p->columns.count; c++)
      dot =
          kir_apply(k, OP_FMA, kir_get(k, tile_sum(p, r, c)), kir_get(k, tile_sum(dp, r, c)), dot);
    kir_set(k, dots[r], dot);
  }
  kir_end(k);
  if (!waits) kir_barrier(k); // before the next loop fills the first stage again

  for (int r = 0; r < shape->rows.count; r++) {
    out[r][PEAK] = usable_peak(a, kir_get(k, rows[r].peak));
    out[r][FACTOR] = final_factor(a, &rows[r]);
    out[r][MEAN] = math(k, OP_MUL, cuda_across_warp(k, OP_ADD, kir_get(k, dots[r]), row_threads(a)),
                        out[r][FACTOR]);
    kir_index query = row_at(a, shape, r);
    kir_if(k, speaks_for(a, query));
    for (int i = 0; i < STATISTICS; i++)
      kir_store(k, kir_buffer(k, a->statistics, dtype_of(a), true), statistic_offset(a, i, query),
                out[r][i]);
    kir_end(k);
  }
}

// Turns the two products at (r, c) into P and dS.
static void differentiate(const attention *a, const tile *p, const tile *dp, int r, int c,
                          kir_value *const statistics[STATISTICS]) {
  kir_function *k = a->k;
  kir_value *weight = exp_below(k, score_at(a, p, r, c), statistics[PEAK]);
  weight = math(k, OP_MUL, weight, statistics[FACTOR]);
  kir_value *slope = dropped(a, p, r, c, kir_get(k, tile_sum(dp, r, c)));
  slope = math(k, OP_SUB, slope, statistics[MEAN]);
  kir_set(k, tile_sum(p, r, c), dropped(a, p, r, c, weight));
  kir_set(k, tile_sum(dp, r, c),
          math(k, OP_MUL, math(k, OP_MUL, weight, slope), number(a, a->node->value.real)));
}

static void emit_query_grads(attention *a) {
  kir_function *k = a->k;
  kir_value *statistics[MAX_ROWS][STATISTICS] = {{NULL}};
  find_statistics(a, &(tile){a->method, a->rows, a->columns}, statistics);
  tile *dq = tile_new(k, a->method, a->rows, features_of(a, a->of.q));

  loop_over_columns(a);
  tile *p = multiply_sides(a, 0), *ds = multiply_sides(a, 1);
  for (int r = 0; r < p->rows.count; r++)
    for (int c = 0; c < p->columns.count; c++) differentiate(a, p, ds, r, c, statistics[r]);
  add_weighted(a, (weighting[]){{dq, ds, 0}}, 1);
  kir_end(k);
  store_result(a, dq, 0);
}

// The node's result is dQ, dK and dV, one below the other.
static void emit_key_grads(attention *a) {
  kir_function *k = a->k;
  tile *dk = tile_new(k, a->method, a->rows, features_of(a, a->of.k));
  tile *dv = tile_new(k, a->method, a->rows, features_of(a, a->of.v));

  loop_over_columns(a);
  tile *p = multiply_sides(a, 0), *ds = multiply_sides(a, 1);
  for (int c = 0; c < p->columns.count; c++) {
    kir_index query = column_at(a, p, c);
    kir_value *statistics[STATISTICS], *exists = kir_within(k, query, 0, a->of.queries);
    for (int i = 0; i < STATISTICS; i++) {
      statistics[i] = kir_load(k, kir_buffer(k, a->statistics, dtype_of(a), false),
                               statistic_offset(a, i, query), exists);
    }
    for (int r = 0; r < p->rows.count; r++) differentiate(a, p, ds, r, c, statistics);
  }
  add_weighted(a, (weighting[]){{dk, ds, 0}, {dv, p, 1}}, 2);
  kir_end(k);
  store_result(a, dk, a->of.queries);
  store_result(a, dv, a->of.queries + a->of.keys);
}

// As many as fill the multiprocessors, if few queries leave them idle.
static int64_t count_parts(const attention *a, int64_t blocks) {
  if (!ir_has_few_queries(&a->of)) return 1;
  int64_t wanted =
      TILE_RESIDENT_BLOCKS * (int64_t)a->unit.generator->kernels->target->cores / blocks;
  return max_i64(min_i64(min_i64(wanted, MAX_PARTS), ceil_div(a->of.keys, tile_span(a->columns))),
                 1);
}

static void launch(attention *a, role which, void (*emit)(attention *a)) {
  a->role = which;
  if (!choose_tensor_tile(a)) choose_plain_tile(a);
  int64_t height = tile_span(a->rows), tiles = ceil_div(length_of(a, true), height);
  a->parts = attention_parts_new(&a->unit, count_parts(a, a->unit.count * tiles));
  kir_index block;
  kir_function *k = a->k = cuda_launch_begin(
      a->unit.generator, a->unit.count * tiles * a->parts.count, TILE_THREADS, &block);
  k->resident_blocks = TILE_RESIDENT_BLOCKS;
  a->part = kir_mod(k, block, a->parts.count);
  block = kir_div(k, block, a->parts.count);

  // Under a causal mask the last queries and the first keys have the most to do, so they start.
  attention_enter(&a->unit, k, kir_div(k, block, tiles));
  a->first_row = kir_add_scaled(k, kir_fixed(which == KEY_GRADS ? 0 : (tiles - 1) * height),
                                kir_mod(k, block, tiles), which == KEY_GRADS ? height : -height);
  for (int i = 0; i < 2; i++) {
    a->owned[i] = allocate(a, shape_operand(a, true, i), 1);
    a->passing[i] = allocate(a, shape_operand(a, false, i), a->stages);
  }
  stage(a, true);
  emit(a);
  cuda_launch_end(a->unit.generator, k, false);
}

void cuda_generate_attention(generator *g) {
  const ir_node *node = g->step->anchor;
  attention *a = ARENA_NEW(g->schedule->arena, attention, 1);
  *a = (attention){attention_units(g), node, ir_attention_of(node)};
  if (!a->of.dy) {
    launch(a, FORWARD, emit_forward);
    plan_shape shape = attention_join_shape(&a->parts);
    nest_spec join = {
        .reduced = axes_one(0), .describe = describe_attention_join, .context = &a->parts};
    if (a->parts.count > 1) cuda_launch_nest(g, &shape, join, false);
    return;
  }
  a->statistics =
      launch_workspace(g, dtype_of(a), STATISTICS * a->unit.count * a->of.queries, false);
  launch(a, QUERY_GRADS, emit_query_grads);
  launch(a, KEY_GRADS, emit_key_grads);
}
