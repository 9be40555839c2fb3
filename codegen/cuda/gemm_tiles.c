// A contraction as an implicit matrix product in shared memory. A block takes one tile of results:
//
//   for each turn of the terms, and one more:
//     load this turn's pieces of both operands into registers
//     tile += the product of the last turn's matrices         while those loads are in flight
//     store the pieces in the other pair of matrices
//   pass the tile through shared memory, so that the epilogue goes along its rows in a loop
//
// On tensor cores the product lags by two turns, and pieces that need no arithmetic are copied
// straight to shared memory.
#include "codegen/cuda/gemm.h"

// Enough for a whole turn of the largest tile.
#define UNROLLED_FMAS 1024

typedef struct staged {
  const gemm_operand *plan;
  kir_index first; // of the block's rows or columns
  tile_matrix matrix;
  tile_piece pieces[GEMM_MAX_PIECES];
  operand_read values[GEMM_MAX_PIECES]; // empty for a piece that is copied
} staged;

typedef struct product {
  const gemm *gemm;
  kir_function *k;
  gemm_plan plan;
  gemm_position batch;
  kir_index part, row_tile;
  staged rows, columns;
  bool copies;
  tile_matrix results; // in the operands' memory, once they are done with

  // With ragged phases, the block's own extents of the axes, and its number of terms.
  kir_value *extents[CON_MAX_AXES], *terms;
} product;

// ---- Terms ----

// A phase f of a window of w taps with stride s has those from f to w - 1, s apart.
static void count_taps(product *p) {
  kir_function *k = p->k;
  const contraction *c = &p->gemm->form;
  int64_t others = p->gemm->terms.size;
  for (int i = 0; i < c->count; i++) {
    int phases = gemm_ragged_phases(p->gemm, i);
    if (phases < 0) continue;
    const struct con_move *move = &c->axes[i].moves[RIGHT];
    kir_index room = kir_fixed(ir_dim(c->sides[RIGHT].node, move->dim) + move->step - 1);
    room = kir_add_scaled(k, room, p->batch.at[phases], -1);
    p->extents[i] = kir_index_value(k, kir_div(k, room, move->step), PLAN_I32);
    p->terms = p->terms ? kir_binary(k, OP_MUL, p->terms, p->extents[i]) : p->extents[i];
    others /= c->axes[i].extent;
  }
  if (p->terms)
    p->terms =
        kir_binary(k, OP_MUL, kir_convert(k, p->terms, PLAN_I64), kir_int(k, PLAN_I64, others));
}

static void locate_term(const product *p, kir_index number, gemm_position *out) {
  kir_function *k = p->k;
  const gemm_group *terms = &p->gemm->terms;
  if (!p->terms) {
    gemm_locate(k, p->gemm, terms, number, out);
    return;
  }
  kir_value *exists = kir_binary(k, OP_LT, kir_index_value(k, number, PLAN_I64), p->terms);
  out->exists = kir_both(k, out->exists, exists);
  for (int i = terms->count - 1; i > 0; i--) {
    int axis = terms->axes[i];
    int64_t extent = p->gemm->form.axes[axis].extent, most = kir_most(&number);
    if (!p->extents[axis]) {
      out->at[axis] = kir_mod(k, number, extent);
      number = kir_div(k, number, extent);
      continue;
    }
    plan_dtype dtype = most <= INT32_MAX ? PLAN_I32 : PLAN_I64;
    kir_value *x = kir_index_value(k, number, dtype),
              *taps = kir_convert(k, p->extents[axis], dtype);
    out->at[axis] = cuda_bounded(k, kir_binary(k, OP_FMOD, x, taps), extent - 1);
    number = cuda_bounded(k, kir_binary(k, OP_DIV, x, taps), most);
  }
  if (terms->count) out->at[terms->axes[0]] = number;
}

// ---- The product ----

static const kir_memory *memory_as(kir_function *k, const kir_memory *memory, plan_dtype dtype) {
  kir_memory *same = arena_copy(k->arena, memory, sizeof *same);
  same->dtype = dtype;
  return same;
}

// Each operand has a matrix for each stage, which turns use in rotation.
static void lay_out_memory(product *p) {
  const gemm *m = p->gemm;
  tile_matrix *rows = &p->rows.matrix, *columns = &p->columns.matrix;
  *rows = gemm_operand_matrix(m, &p->plan, p->rows.plan);
  *columns = gemm_operand_matrix(m, &p->plan, p->columns.plan);
  columns->base = kir_fixed(p->plan.stages * tile_size(rows));
  p->results = gemm_results_matrix(&p->plan);
  const kir_memory *bytes = kir_scratch(p->k, PLAN_U8, gemm_shared_bytes(m, &p->plan));
  rows->memory = columns->memory = memory_as(p->k, bytes, m->method.factors);
  p->results.memory = memory_as(p->k, bytes, m->method.sums);
}

static tile_matrix matrix_of_turn(const product *p, const staged *s, kir_index turn) {
  tile_matrix m = s->matrix;
  m.base = kir_add_scaled(p->k, m.base, kir_mod(p->k, turn, p->plan.stages), tile_size(&m));
  return m;
}

static void load_pieces(product *p, staged *s, kir_index turn, kir_value *wanted) {
  kir_function *k = p->k;
  const gemm *m = p->gemm;
  const gemm_group *own = &m->own[s->plan->side];
  bool by_rows = s->plan->terms_are_rows;
  kir_index first_term = kir_dot(k, (kir_index[]){p->part, turn},
                                 (int64_t[]){p->plan.turns * p->plan.depth, p->plan.depth}, 2);
  tile_matrix to = matrix_of_turn(p, s, turn);
  for (int i = 0; i < tile_piece_count(&s->matrix, s->plan->lanes); i++) {
    tile_piece piece = s->pieces[i] = tile_piece_at(k, &s->matrix, s->plan->lanes, kir_fixed(i));
    gemm_position at = p->batch;
    at.exists = piece.exists;
    gemm_locate(k, m, own, kir_add_scaled(k, s->first, by_rows ? piece.column : piece.row, 1), &at);
    at.exists = kir_both(k, at.exists, wanted);
    locate_term(p, kir_add_scaled(k, first_term, by_rows ? piece.row : piece.column, 1), &at);
    gemm_widen(by_rows ? own : &m->terms, s->plan->lanes, &at);
    s->values[i] = gemm_read(k, m, s->plan->side, &at);
    if (!m->method.on_tensor_cores || !tile_copy_piece(k, &to, &piece, s->values[i])) continue;
    s->values[i].value = NULL;
    p->copies = true;
  }
}

static void store_pieces(const product *p, const staged *s, kir_index turn) {
  tile_matrix to = matrix_of_turn(p, s, turn);
  for (int i = 0; i < tile_piece_count(&to, s->plan->lanes); i++)
    if (s->values[i].value)
      tile_put_piece(p->k, &to, &s->pieces[i], operand_finish_read(s->values[i]));
}

static tile *emit_product(product *p) {
  kir_function *k = p->k;
  const gemm_plan *plan = &p->plan;
  tile *t = tile_new(k, p->gemm->method, plan->rows.deal, plan->columns.deal);
  t->swapped = plan->rows.side == RIGHT && !dtype_is_float(p->gemm->form.dtype);
  kir_index turns = kir_fixed(plan->turns);
  if (p->terms)
    turns = kir_div(k, kir_plus(cuda_bounded(k, p->terms, p->gemm->terms.size), plan->depth - 1),
                    plan->depth);

  int lag = plan->stages - 1;
  kir_index turn = kir_loop(k, kir_plus(turns, lag));
  kir_unroll(k, 1);
  kir_value *wanted = plan->parts > 1 ? kir_within(k, turn, 0, plan->turns) : NULL;
  load_pieces(p, &p->rows, turn, wanted);
  load_pieces(p, &p->columns, turn, wanted);

  kir_if(k, kir_within(k, turn, lag, plan->turns + lag));
  tile_matrix left = matrix_of_turn(p, &p->rows, kir_plus(turn, 1));
  tile_matrix right = matrix_of_turn(p, &p->columns, kir_plus(turn, 1));
  tile_multiply(k, t, (tile_factor){&left, plan->rows.terms_are_rows},
                (tile_factor){&right, plan->columns.terms_are_rows}, plan->depth, UNROLLED_FMAS);
  kir_end(k);

  store_pieces(p, &p->rows, turn);
  store_pieces(p, &p->columns, turn);
  if (p->copies) {
    kir_await_copies(k, lag - 1);
    // The zeros past the last turn must not land on the results.
    kir_if(k, kir_within(k, kir_add_scaled(k, turn, turns, -1), lag - 1, INT32_MAX));
    kir_await_copies(k, 0);
    kir_end(k);
  }
  kir_barrier(k);
  kir_end(k);
  return t;
}

// ---- The results ----

static const gemm_group *group_of(const product *p, const staged *s) {
  return &p->gemm->own[s->plan->side];
}

// Loads the thread's piece `number` of the results. All its pieces are in the same columns.
static kir_value *find_result(const product *p, int lanes, kir_index number, gemm_position *out) {
  kir_function *k = p->k;
  tile_piece piece = tile_piece_at(k, &p->results, lanes, number);
  *out = p->batch;
  out->exists = piece.exists;
  gemm_locate(k, p->gemm, group_of(p, &p->rows), kir_add_scaled(k, p->rows.first, piece.row, 1),
              out);
  gemm_locate(k, p->gemm, group_of(p, &p->columns),
              kir_add_scaled(k, p->columns.first, piece.column, 1), out);
  gemm_widen(group_of(p, &p->columns), lanes, out);
  kir_index offset = tile_run(k, tile_offset(k, &p->results, piece.row, piece.column), lanes);
  return kir_load(k, p->results.memory, offset, piece.exists);
}

// A tile's rows come out of shared memory in pieces of `lanes`.
static void pass_results(const product *p, const tile *t, int lanes) {
  tile_store(p->k, t, &p->results);
  if (!tile_has_own_pieces(p->k, t, &p->results, lanes)) kir_barrier(p->k);
}

static void emit_shares(const product *p, const tile *t, const gemm_shares *shares) {
  const gemm_group *order = &shares->results;
  const contraction *c = &p->gemm->form;
  int lanes = tile_lanes_in(c->dtype, c->axes[order->axes[order->count - 1]].extent);
  pass_results(p, t, lanes);
  gemm_position at;
  kir_index number = kir_loop(p->k, kir_fixed(tile_piece_count(&p->results, lanes)));
  kir_unroll(p->k, 1);
  kir_value *x = find_result(p, lanes, number, &at);
  gemm_store_share(p->k, p->gemm, shares, p->part, &at, x);
  kir_end(p->k);
}

static void emit_epilogue(const product *p, const tile *t, gemm_epilogue *e) {
  kir_function *k = p->k;
  int lanes = gemm_lanes(p->gemm, group_of(p, &p->columns), OUT);
  pass_results(p, t, lanes);
  int64_t pieces = tile_piece_count(&p->results, lanes);
  int64_t together = min_i64(gemm_count_deliveries(e), pieces);
  gemm_start_sums(e, lanes);
  kir_index turn = kir_loop(k, kir_fixed(pieces / together));
  kir_unroll(k, 1);
  gemm_delivery deliveries[GEMM_MAX_DELIVERIES];
  for (int i = 0; i < together; i++) {
    gemm_position at;
    kir_value *x = find_result(p, lanes, kir_add_scaled(k, kir_fixed(i), turn, together), &at);
    deliveries[i] = gemm_start_delivery(e, &at, x);
  }
  for (int i = 0; i < together; i++) gemm_finish_delivery(deliveries[i]);
  kir_end(k);
}

// Side sums have a part for each tile of rows, and each position along these axes.
static gemm_group other_reduced_axes(const product *p) {
  const gemm *m = p->gemm;
  gemm_group all = m->batch, reduced = {.size = 1};
  gemm_append(&all, group_of(p, &p->columns));
  for (int i = 0; i < all.count; i++) {
    const con_axis *axis = &m->form.axes[all.axes[i]];
    int dim = axis->moves[OUT].dim; // phases may outnumber a dimension of 1, which is not listed
    if (axes_has(m->generator->step->reduced, dim) || ir_dim(m->form.sides[OUT].node, dim) == 1)
      gemm_append(&reduced, &(gemm_group){{all.axes[i]}, 1, axis->extent});
  }
  return reduced;
}

// Each of the threads' side sums has a place of its own, after the results.
static const kir_memory *pass_sums(const product *p, kir_value *x, int64_t *offset) {
  kir_function *k = p->k;
  kir_memory *passed = arena_copy(k->arena, p->results.memory, sizeof *passed);
  passed->dtype = x->dtype;
  passed->offset = *offset;
  *offset += (int64_t)TILE_THREADS * x->lanes * (int64_t)plan_dtype_size(x->dtype);
  k->scratch_bytes = max_i64(k->scratch_bytes, *offset);
  kir_store(k, passed, kir_add_scaled(k, kir_lanes(k, x->lanes), kir_thread(k), x->lanes), x);
  return passed;
}

// Adds up the threads' sums of a column, in the order of the threads.
static kir_value *add_down_column(const product *p, const kir_memory *passed, const kir_value *x,
                                  kir_index column) {
  kir_function *k = p->k;
  kir_value *total = kir_var(k, kir_real(k, x->dtype, 0));
  kir_index row = kir_loop(k, kir_fixed((int64_t)TILE_THREADS * x->lanes / p->results.columns));
  kir_value *theirs = kir_load(k, passed, kir_add_scaled(k, column, row, p->results.columns), NULL);
  kir_set(k, total, kir_binary(k, OP_ADD, kir_get(k, total), theirs));
  kir_end(k);
  return kir_get(k, total);
}

static void emit_side_sums(const product *p, const gemm_epilogue *e, const gemm_group *reduced) {
  kir_function *k = p->k;
  kir_index column = kir_mod(k, kir_thread(k), p->results.columns);
  kir_value **totals = ARENA_NEW(k->arena, kir_value *, e->recipe.effects.count);
  const kir_memory **passed = ARENA_NEW(k->arena, const kir_memory *, e->recipe.effects.count);
  int64_t offset = tile_size(&p->results) * (int64_t)plan_dtype_size(p->results.memory->dtype);
  bool crosses = p->results.columns < TILE_THREADS; // or a thread may have a column to itself
  for (int i = 0; i < e->recipe.effects.count; i++) {
    if (e->sums[i]) passed[i] = pass_sums(p, kir_get(k, e->sums[i]), &offset);
    crosses |= e->sums[i] && e->sums[i]->lanes > 1;
  }
  if (crosses) kir_barrier(k);
  for (int i = 0; i < e->recipe.effects.count; i++)
    if (e->sums[i]) totals[i] = add_down_column(p, passed[i], e->sums[i], column);

  gemm_position at = p->batch;
  at.exists = kir_within(k, kir_thread(k), 0, p->results.columns);
  gemm_locate(k, p->gemm, group_of(p, &p->columns), kir_add_scaled(k, p->columns.first, column, 1),
              &at);
  kir_index part =
      kir_add_scaled(k, gemm_number(k, p->gemm, reduced, &at), p->row_tile, reduced->size);
  gemm_deliver_sums(e, &at, part, totals);
}

void gemm_by_tiles(gemm *m) {
  generator *g = m->generator;
  product *p = ARENA_NEW(g->schedule->arena, product, 1);
  *p = (product){m, .plan = gemm_plan_tiles(m), .batch.lanes = 1, .rows.plan = &p->plan.rows,
                 .columns.plan = &p->plan.columns};
  const gemm_group *rows = group_of(p, &p->rows), *columns = group_of(p, &p->columns);
  int64_t down = ceil_div(rows->size, gemm_span(&p->plan.rows));
  int64_t across = ceil_div(columns->size, gemm_span(&p->plan.columns));

  // Blocks that run at the same time share the tiles of the operand that has more of them.
  plan_shape grid = {
      .rank = 4,
      .dims = {p->plan.parts, m->batch.size, max_i64(down, across), min_i64(down, across)}};
  kir_index block, place[4];
  kir_function *k = p->k = cuda_launch_begin(g, shape_count(&grid), TILE_THREADS, &block);
  k->resident_blocks = TILE_RESIDENT_BLOCKS;
  kir_unflatten(k, block, &grid, place);
  p->part = place[0];
  gemm_locate(k, m, &m->batch, place[1], &p->batch);
  p->row_tile = place[down >= across ? 2 : 3];
  p->rows.first = kir_add_scaled(k, kir_fixed(0), p->row_tile, gemm_span(&p->plan.rows));
  p->columns.first =
      kir_add_scaled(k, kir_fixed(0), place[down >= across ? 3 : 2], gemm_span(&p->plan.columns));
  count_taps(p);
  lay_out_memory(p);
  const tile *t = emit_product(p);

  if (p->plan.parts > 1) {
    gemm_group order = m->batch;
    gemm_append(&order, rows);
    gemm_append(&order, columns);
    gemm_shares shares = gemm_shares_new(m, &order, p->plan.parts);
    emit_shares(p, t, &shares);
    cuda_launch_end(g, k, false);
    gemm_add_shares(m, &shares);
    return;
  }
  gemm_group reduced = other_reduced_axes(p);
  const int *partials = g->step->reduced ? launch_partials(g, down * reduced.size) : NULL;
  gemm_epilogue e = gemm_members(k, m, partials, down * reduced.size);
  emit_epilogue(p, t, &e);
  if (partials) emit_side_sums(p, &e, &reduced);
  cuda_launch_end(g, k, false);
  if (partials) cuda_rows_finish(g, partials, down * reduced.size);
}
