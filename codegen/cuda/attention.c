// Attention and its gradient on a GPU, without ever storing the matrix of scores. A block owns some
// rows of one head, and goes through the other side's a tile at a time:
//
//   P = softmax(scale * Q K' + bias)    dP = dO V'    dS = scale * P * (dP - sum(P * dP))
//
//   forward, owning queries:   O = P V, rescaled whenever a row's largest score grows
//   backward, owning queries:  each row's largest score and sums; then dQ = dS K
//   backward, owning keys:     dK = dS' Q and dV = P' dO, from those
//
// So each result has one owner, which sums it in a fixed order. Tiles that a causal mask hides are
// skipped.
#include "codegen/common/elementwise.h"
#include "codegen/cuda/tile.h"
#include "codegen/maths/maths.h"

#include <math.h>
#include <string.h>

// A row's threads are neighbours in one warp, so shuffles reduce it.
#define ROW_THREADS TILE_WARP_COLUMNS
#define COLUMN_THREADS (TILE_THREADS / ROW_THREADS)
// The most scores that a thread has at once, and the most bytes of those and its sums.
#define MAX_ROWS 4
#define MAX_COLUMNS 8
#define MAX_THREAD_BYTES 384
// Shared memory for one block. With more, too few would run together to hide their loads.
#define WANTED_SHARED_BYTES (80 << 10)
// Fewer than in a contraction, since a kernel has up to five products to compile.
#define UNROLLED_FMAS 256
// The pieces of an operand that are in flight together, if they need no arithmetic.
#define UNROLLED_LOADS 8

typedef enum role { FORWARD, QUERY_GRADS, KEY_GRADS } role;

// What the gradient needs to know of a query: P = exp(score - peak) * factor, and sum(P * dP).
enum { PEAK, FACTOR, MEAN, STATISTICS };

typedef struct attention {
  generator *generator;
  const ir_node *node;
  const ir_node *dy, *q, *key, *v, *bias; // dy is NULL going forward
  int statistics;                         // a buffer, [STATISTICS, heads, queries]

  role role;
  kir_function *k;
  tile_deal rows, columns; // of the scores; a block owns its rows
  kir_index head, batch[PLAN_MAX_RANK];
  kir_index first_row, first_column;
  // The factors of the scores, and then of dP. Going forward, `passing[1]` is V.
  tile_matrix owned[2], passing[2];
} attention;

static plan_dtype dtype_of(const attention *a) { return ir_dtype(a->node); }
static int64_t count_heads(const attention *a) {
  return ir_count(a->q) / ir_dim(a->q, -2) / ir_dim(a->q, -1);
}

// Operand `i` of the side that the block owns, or of the other.
static const ir_node *operand(const attention *a, bool owned, int i) {
  if (owned == (a->role == KEY_GRADS)) return i ? a->v : a->key;
  return i ? a->dy : a->q;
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
static tile_deal features_of(const ir_node *x) {
  int64_t each = ceil_div(ir_dim(x, -1), ROW_THREADS);
  int lanes = tile_lanes_in(ir_dtype(x), ir_dim(x, -1));
  while (lanes > each) lanes /= 2;
  return (tile_deal){ROW_THREADS, (int)round_up(each, lanes), lanes};
}

static tile_matrix shape_operand(const attention *a, bool owned, int i) {
  const ir_node *x = operand(a, owned, i);
  if (!x) return (tile_matrix){0};
  int64_t columns = tile_span(features_of(x));
  return (tile_matrix){tile_span(owned ? a->rows : a->columns), columns,
                       tile_spread_stride(dtype_of(a), columns)};
}

static tile_matrix shape_weights(const attention *a) {
  int64_t columns = tile_span(a->columns);
  return (tile_matrix){tile_span(a->rows), columns, tile_stride_for_results(columns)};
}

static bool tile_fits(const attention *a) {
  const ir_target *target = a->generator->kernels->target;
  int64_t element = (int64_t)plan_dtype_size(dtype_of(a)), results = a->role == KEY_GRADS ? 2 : 1;
  tile_matrix all[] = {shape_operand(a, true, 0),  shape_operand(a, true, 1),
                       shape_operand(a, false, 0), shape_operand(a, false, 1),
                       shape_weights(a),           shape_weights(a)};
  int64_t shared = 0;
  for (int i = 0; i < 4 + results; i++)
    shared += round_up(all[i].rows * all[i].stride * element, MEM_ALIGNMENT);
  int64_t in_row = results * features_of(a->v).count + (a->dy ? 2 : 1) * a->columns.count;
  return shared <= min_i64(target->shared_bytes, WANTED_SHARED_BYTES) &&
         a->rows.count * in_row * element <= MAX_THREAD_BYTES;
}

// Not mostly empty, and not so large that multiprocessors would go without a block.
static bool tile_is_useful(const attention *a) {
  int64_t rows = ir_dim(operand(a, true, 0), -2), columns = ir_dim(operand(a, false, 0), -2);
  int64_t blocks = count_heads(a) * ceil_div(rows, tile_span(a->rows));
  return (a->rows.count == 1 ||
          (tile_span(a->rows) < 2 * rows && blocks >= a->generator->kernels->target->cores)) &&
         (a->columns.count == 1 || tile_span(a->columns) < 2 * columns);
}

// The best has the most multiply-adds for each load. The passes leave only heads for which the
// smallest fits.
static void choose_tile(attention *a) {
  int best[2] = {1, 1};
  for (int rows = MAX_ROWS; rows >= 1; rows /= 2) {
    for (int columns = MAX_COLUMNS; columns >= 1; columns /= 2) {
      a->rows = (tile_deal){COLUMN_THREADS, rows, 1};
      a->columns = (tile_deal){ROW_THREADS, columns, 1};
      bool is_better = rows * columns * (best[0] + best[1]) > best[0] * best[1] * (rows + columns);
      if (!is_better || !tile_fits(a) || !tile_is_useful(a)) continue;
      best[0] = rows;
      best[1] = columns;
    }
  }
  a->rows.count = best[0];
  a->columns.count = best[1];
}

// ---- Between tensors and shared memory ----

static tile_matrix allocate(const attention *a, tile_matrix m) {
  if (m.rows) m.memory = kir_scratch(a->k, dtype_of(a), m.rows * m.stride);
  return m;
}

static void position_in_head(const attention *a, kir_index row, kir_index column, kir_index *out) {
  memcpy(out, a->batch, sizeof a->batch);
  out[ir_rank(a->node) - 2] = row;
  out[ir_rank(a->node) - 1] = column;
}

// Copies the rows of one side's operands that the block is at, with zeros past their ends.
static void stage(const attention *a, bool owned) {
  kir_function *k = a->k;
  for (int i = 0; i < 2 && operand(a, owned, i); i++) {
    const ir_node *x = operand(a, owned, i);
    const tile_matrix *to = owned ? &a->owned[i] : &a->passing[i];
    int lanes = tile_lanes_in(dtype_of(a), ir_dim(x, -1));
    kir_index turn = kir_loop(k, kir_fixed(tile_piece_count(to, lanes))), at[PLAN_MAX_RANK];
    tile_piece piece = tile_piece_at(k, to, lanes, turn);
    kir_index row = kir_add_scaled(k, owned ? a->first_row : a->first_column, piece.row, 1);
    kir_value *inside = kir_within(k, piece.column, 0, ir_dim(x, -1));
    inside = kir_both(k, inside, kir_within(k, row, 0, ir_dim(x, -2)));
    position_in_head(a, row, tile_run(k, piece.column, lanes), at);
    kir_value *value = cuda_value_at(a->generator, k, x, at, inside);
    kir_unroll(k, value->op == KIR_LOAD ? UNROLLED_LOADS : 2);
    tile_put_piece(k, to, &piece, lanes, value);
    kir_end(k);
  }
}

// Stores the block's rows of a result, which start at row `offset` of the node's.
static void store_result(const attention *a, const tile *t, int64_t offset) {
  kir_function *k = a->k;
  evaluation e = launch_evaluation(a->generator, &(recipe){k});
  for (int r = 0; r < t->rows.count; r++) {
    for (int c = 0; c < t->columns.count; c += t->columns.lanes) {
      kir_index row = kir_add_scaled(k, a->first_row, tile_row(k, t, r), 1);
      kir_index column = tile_column(k, t, c), at[PLAN_MAX_RANK];
      kir_value *inside = kir_within(k, row, 0, ir_dim(operand(a, true, 0), -2));
      inside = kir_both(k, inside, kir_within(k, column, 0, ir_dim(a->node, -1)));
      position_in_head(a, kir_plus(row, offset), tile_run(k, column, t->columns.lanes), at);
      cuda_store_if(k, inside, evaluate_memory(&e, a->node), evaluate_offset(&e, a->node, at),
                    kir_get(k, tile_sum(t, r, c)));
    }
  }
}

// ---- One tile of scores ----

// Opens the loop over the tiles of columns that the block's rows can meet, and stages each.
static void loop_over_columns(attention *a) {
  kir_function *k = a->k;
  int64_t width = tile_span(a->columns);
  kir_index first = kir_fixed(0),
            end = kir_fixed(ceil_div(ir_dim(operand(a, false, 0), -2), width));
  if (a->node->attrs->causal && a->role == KEY_GRADS)
    first = kir_div(k, a->first_row, width);
  else if (a->node->attrs->causal)
    end =
        kir_min(k, end, kir_div(k, kir_plus(a->first_row, tile_span(a->rows) + width - 1), width));
  kir_index turn = kir_add_scaled(k, first, kir_loop(k, kir_add_scaled(k, end, first, -1)), 1);
  kir_unroll(k, 1);
  a->first_column = kir_add_scaled(k, kir_fixed(0), turn, width);
  kir_barrier(k);
  stage(a, false);
  kir_barrier(k);
}

// Q K' for i = 0, and dO V' for i = 1; or their transposes, if the block owns keys.
static tile *multiply_sides(const attention *a, int i) {
  tile *t = tile_new(a->k, dtype_of(a), a->rows, a->columns);
  tile_multiply(a->k, t, (tile_factor){&a->owned[i]}, (tile_factor){&a->passing[i]},
                round_up(ir_dim(operand(a, true, i), -1), tile_lanes(dtype_of(a))), UNROLLED_FMAS);
  return t;
}

static kir_index row_at(const attention *a, const tile *t, int r) {
  return kir_add_scaled(a->k, a->first_row, tile_row(a->k, t, r), 1);
}

static kir_index column_at(const attention *a, const tile *t, int c) {
  return kir_add_scaled(a->k, a->first_column, tile_column(a->k, t, c), 1);
}

// Columns past the end are hidden, as masked ones are.
static kir_value *score_at(const attention *a, const tile *t, int r, int c) {
  kir_function *k = a->k;
  kir_index row = row_at(a, t, r), column = column_at(a, t, c), at[PLAN_MAX_RANK];
  kir_index query = a->role == KEY_GRADS ? column : row, key = a->role == KEY_GRADS ? row : column;
  kir_value *visible = kir_within(k, column, 0, ir_dim(operand(a, false, 0), -2));
  kir_value *x = math(k, OP_MUL, kir_get(k, tile_sum(t, r, c)), number(a, a->node->value.real));
  if (a->bias) {
    kir_value *inside =
        kir_both(k, kir_within(k, row, 0, ir_dim(operand(a, true, 0), -2)), visible);
    position_in_head(a, query, key, at);
    x = math(k, OP_ADD, x, cuda_value_at(a->generator, k, a->bias, at, inside));
  }
  if (a->node->attrs->causal)
    visible = kir_both(k, visible, kir_within(k, kir_add_scaled(k, query, key, -1), 0, INT32_MAX));
  return visible ? kir_select(k, visible, x, number(a, -INFINITY)) : x;
}

// Adds the product of a tile of weights and a passing operand to `out`.
static void add_weighted(const attention *a, const tile *out, const tile_matrix *weights, int i) {
  tile_multiply(a->k, out, (tile_factor){weights}, (tile_factor){&a->passing[i], true},
                weights->columns, UNROLLED_FMAS);
}

static void scale_row(kir_function *k, const tile *t, int r, kir_value *factor) {
  for (int c = 0; c < t->columns.count; c += t->columns.lanes)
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

// Turns row `r` of the products into exp(score - peak). Returns what earlier sums must be scaled
// by.
static kir_value *advance(const attention *a, const running *row, const tile *t, int r) {
  kir_function *k = a->k;
  kir_value *scores[MAX_COLUMNS], *earlier = kir_get(k, row->peak), *peak = earlier;
  for (int c = 0; c < t->columns.count; c++) {
    scores[c] = score_at(a, t, r, c);
    peak = math(k, OP_MAX, peak, scores[c]);
  }
  peak = cuda_across_warp(k, OP_MAX, peak, ROW_THREADS);
  kir_set(k, row->peak, peak);
  peak = usable_peak(a, peak);

  kir_value *shrink = exp_below(k, earlier, peak);
  kir_value *total = math(k, OP_MUL, kir_get(k, row->total), shrink);
  for (int c = 0; c < t->columns.count; c++) {
    kir_value *weight = exp_below(k, scores[c], peak);
    kir_set(k, tile_sum(t, r, c), weight);
    total = math(k, OP_ADD, total, weight);
  }
  kir_set(k, row->total, total);
  return shrink;
}

// What normalizes a finished row. For one that saw nothing, that is 0 or makes NaN, by its rule.
static kir_value *final_factor(const attention *a, const running *row) {
  kir_function *k = a->k;
  kir_value *total = cuda_across_warp(k, OP_ADD, kir_get(k, row->total), ROW_THREADS);
  kir_value *factor = math(k, OP_DIV, number(a, 1), total);
  if (!a->node->attrs->masked_zero) return factor;
  return kir_select(k, kir_binary(k, OP_EQ, total, number(a, 0)), total, factor);
}

// ---- The three kernels ----

static void emit_forward(attention *a) {
  kir_function *k = a->k;
  tile_matrix weights = allocate(a, shape_weights(a));
  tile *out = tile_new(k, dtype_of(a), a->rows, features_of(a->v));
  running rows[MAX_ROWS];
  for (int r = 0; r < out->rows.count; r++) rows[r] = running_new(a);

  loop_over_columns(a);
  tile *p = multiply_sides(a, 0);
  for (int r = 0; r < out->rows.count; r++) scale_row(k, out, r, advance(a, &rows[r], p, r));
  tile_store(k, p, &weights);
  kir_barrier(k);
  add_weighted(a, out, &weights, 1);
  kir_end(k);

  for (int r = 0; r < out->rows.count; r++) scale_row(k, out, r, final_factor(a, &rows[r]));
  store_result(a, out, 0);
}

static kir_index statistic_offset(const attention *a, int which, kir_index query) {
  return kir_add_scaled(a->k, query, kir_plus(a->head, which * count_heads(a)), ir_dim(a->q, -2));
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
  loop_over_columns(a);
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

  for (int r = 0; r < shape->rows.count; r++) {
    out[r][PEAK] = usable_peak(a, kir_get(k, rows[r].peak));
    out[r][FACTOR] = final_factor(a, &rows[r]);
    out[r][MEAN] = math(k, OP_MUL, cuda_across_warp(k, OP_ADD, kir_get(k, dots[r]), ROW_THREADS),
                        out[r][FACTOR]);
    kir_index query = row_at(a, shape, r);
    kir_value *is_first = kir_within(k, kir_mod(k, kir_thread(k), ROW_THREADS), 0, 1);
    kir_if(k, kir_both(k, is_first, kir_within(k, query, 0, ir_dim(a->q, -2))));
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
  kir_value *slope = math(k, OP_SUB, kir_get(k, tile_sum(dp, r, c)), statistics[MEAN]);
  kir_set(k, tile_sum(p, r, c), weight);
  kir_set(k, tile_sum(dp, r, c),
          math(k, OP_MUL, math(k, OP_MUL, weight, slope), number(a, a->node->value.real)));
}

static void emit_query_grads(attention *a) {
  kir_function *k = a->k;
  tile_matrix slopes = allocate(a, shape_weights(a));
  kir_value *statistics[MAX_ROWS][STATISTICS] = {{NULL}};
  find_statistics(a, &(tile){a->rows, a->columns}, statistics);
  tile *dq = tile_new(k, dtype_of(a), a->rows, features_of(a->q));

  loop_over_columns(a);
  tile *p = multiply_sides(a, 0), *ds = multiply_sides(a, 1);
  for (int r = 0; r < p->rows.count; r++)
    for (int c = 0; c < p->columns.count; c++) differentiate(a, p, ds, r, c, statistics[r]);
  tile_store(k, ds, &slopes);
  kir_barrier(k);
  add_weighted(a, dq, &slopes, 0);
  kir_end(k);
  store_result(a, dq, 0);
}

// The node's result is dQ, dK and dV, one below the other.
static void emit_key_grads(attention *a) {
  kir_function *k = a->k;
  tile_matrix weights = allocate(a, shape_weights(a)), slopes = allocate(a, shape_weights(a));
  tile *dk = tile_new(k, dtype_of(a), a->rows, features_of(a->key));
  tile *dv = tile_new(k, dtype_of(a), a->rows, features_of(a->v));

  loop_over_columns(a);
  tile *p = multiply_sides(a, 0), *ds = multiply_sides(a, 1);
  for (int c = 0; c < p->columns.count; c++) {
    kir_index query = column_at(a, p, c);
    kir_value *statistics[STATISTICS], *exists = kir_within(k, query, 0, ir_dim(a->q, -2));
    for (int i = 0; i < STATISTICS; i++) {
      statistics[i] = kir_load(k, kir_buffer(k, a->statistics, dtype_of(a), false),
                               statistic_offset(a, i, query), exists);
    }
    for (int r = 0; r < p->rows.count; r++) differentiate(a, p, ds, r, c, statistics);
  }
  tile_store(k, p, &weights);
  tile_store(k, ds, &slopes);
  kir_barrier(k);
  add_weighted(a, dk, &slopes, 0);
  add_weighted(a, dv, &weights, 1);
  kir_end(k);
  store_result(a, dk, ir_dim(a->q, -2));
  store_result(a, dv, ir_dim(a->q, -2) + ir_dim(a->key, -2));
}

static void launch(attention *a, role which, void (*emit)(attention *a)) {
  a->role = which;
  choose_tile(a);
  int64_t heads = count_heads(a), height = tile_span(a->rows);
  int64_t tiles = ceil_div(ir_dim(operand(a, true, 0), -2), height);
  kir_index block;
  kir_function *k = a->k = cuda_launch_begin(a->generator, heads * tiles, TILE_THREADS, &block);
  k->resident_blocks = TILE_RESIDENT_BLOCKS;

  // Under a causal mask the last queries and the first keys have the most to do, so they start.
  plan_shape batch = plan_shape_of(ir_rank(a->node) - 2, ir_shape(a->node)->dims);
  a->head = kir_div(k, block, tiles);
  kir_unflatten(k, a->head, &batch, a->batch);
  a->first_row = kir_add_scaled(k, kir_fixed(which == KEY_GRADS ? 0 : (tiles - 1) * height),
                                kir_mod(k, block, tiles), which == KEY_GRADS ? height : -height);
  for (int i = 0; i < 2; i++) {
    a->owned[i] = allocate(a, shape_operand(a, true, i));
    a->passing[i] = allocate(a, shape_operand(a, false, i));
  }
  stage(a, true);
  emit(a);
  cuda_launch_end(a->generator, k, false);
}

void cuda_generate_attention(generator *g) {
  const ir_node *node = g->step->anchor;
  bool backward = node->op == OP_ATTENTION_GRAD;
  ir_node *const *operands = node->inputs + backward;
  attention *a = ARENA_NEW(g->schedule->arena, attention, 1);
  *a = (attention){g,
                   node,
                   .dy = backward ? node->inputs[0] : NULL,
                   .q = operands[0],
                   .key = operands[1],
                   .v = operands[2],
                   .bias = node->input_count - backward == 4 ? operands[3] : NULL};
  if (!backward) {
    launch(a, FORWARD, emit_forward);
    return;
  }
  a->statistics =
      launch_workspace(g, dtype_of(a), STATISTICS * count_heads(a) * ir_dim(a->q, -2), false);
  launch(a, QUERY_GRADS, emit_query_grads);
  launch(a, KEY_GRADS, emit_key_grads);
}
