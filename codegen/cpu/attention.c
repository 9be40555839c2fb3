// Attention and its gradient, without ever storing the matrix of scores. A task takes one head, and
// goes through its queries a block at a time, all in scratch:
//
//   P = softmax(scale * Q K' + bias)      for the keys that the block can see
//   forward:  O = P V
//   backward: dP = dO V'    dS = scale * P * (dP - sum(P * dP))
//             dQ = dS K     dK += dS' Q     dV += P' dO
//
// Dropout zeroes elements of dP, and of P where it meets V or dO. If the heads are too few for the
// cores, several tasks share a head's blocks. A second launch then adds up their dK and dV.
#include "codegen/cpu/contraction/product.h"
#include "codegen/cpu/scores.h"

#include <float.h>
#include <math.h>

// Queries in a block. Fewer skip more of a causal mask; more add to dK and dV less often. Each is
// a whole number of product_emit's tiles, or the rows past a causal block would spoil dK and dV.
#define SHORT_BLOCK 24
#define LONG_BLOCK 48
#define MOST_QUERIES_FOR_SHORT 256
// Where sizes vary, scratch has room for this many keys times a power of two, so its strides stay.
#define LEAST_ROOM_FOR_KEYS 128

typedef struct head {
  attention_unit unit;
  kir_function *k;
  const ir_node *node;
  ir_attention of;
  int64_t block;                        // of queries
  span all_keys;                        // `most` is what scratch has room for
  span queries, keys;                   // the current block, and the keys that it has scores for
  kir_index seen;                       // how many of those it can see
  product_matrix weights, weight_grads; // P and dP, which becomes dS
  const kir_memory *factors; // forward: P is left unnormalized, and its rows' factors are here
  int64_t shares;            // the tasks that a head has
  int key_grads; // backward, if those are several: their buffer, [heads, shares, dK and dV]
} head;

static kir_index element(kir_function *k, const product_matrix *m, kir_index row,
                         kir_index column) {
  return kir_dot(k, (kir_index[]){row, column}, m->strides, 2);
}

static product_matrix transposed(product_matrix m) {
  return (product_matrix){m.memory, {m.strides[1], m.strides[0]}};
}

// ---- Between tensors and scratch ----

typedef struct copying {
  const head *head;
  const ir_node *source; // NULL copies the matrix out, into the result
  product_matrix matrix;
  kir_index first_row; // of the tensor
  bool of_keys;        // the source is k or v
} copying;

static void describe_copy(recipe *b, const kir_index *at, void *context) {
  const copying *c = context;
  const head *h = c->head;
  kir_function *k = b->k;
  kir_index row = kir_add_scaled(k, c->first_row, at[0], 1),
            place = element(k, &c->matrix, at[0], at[1]);
  if (c->source) {
    recipe_store(
        b, 0, c->matrix.memory, place,
        (c->of_keys ? scores_key_value : scores_row_value)(&h->unit, b, c->source, row, at[1]));
    return;
  }
  evaluation e = launch_evaluation(h->unit.generator, b);
  kir_index to[PLAN_MAX_RANK];
  attention_at_row(&h->unit, row, at[1], to);
  kir_value *x = kir_load(k, c->matrix.memory, place, NULL);
  if (h->factors) x = attention_math(k, OP_MUL, x, kir_load(k, h->factors, at[0], NULL));
  recipe_store(b, 0, evaluate_memory(&e, h->node), evaluate_offset(&e, h->node, to), x);
}

static void copy(copying c, span rows) {
  c.first_row = kir_add_scaled(c.head->k, c.first_row, rows.origin, 1);
  rows.origin = kir_fixed(0);
  span columns = span_of(ir_dim(c.source ? c.source : c.head->node, -1));
  nest_emit(c.head->k, &(nest_spec){2, {rows, columns}, .describe = describe_copy, .context = &c});
}

static product_matrix new_matrix(const head *h, int64_t rows, int64_t columns) {
  return product_matrix_new(h->k, ir_dtype(h->node), rows, columns);
}

// The block's rows of q or dy.
static product_matrix stage_queries(const head *h, const ir_node *node) {
  product_matrix m = new_matrix(h, h->block, ir_dim(node, -1));
  copy((copying){h, node, m}, h->queries);
  return m;
}

static span span_of_keys(kir_function *k, int64_t keys) {
  if (!k->target->sizes_vary) return span_of(keys);
  int64_t room = LEAST_ROOM_FOR_KEYS;
  while (room < keys) room *= 2;
  return (span){
      .count = kir_size(k, keys, 1, room), .least = 1, .most = room, .remainders = UINT64_MAX};
}

// All the keys; or with a position, the first `count` and perhaps a few more.
static span first_keys(const head *h, kir_index count) {
  if (!h->of.position) return h->all_keys;
  return scores_whole_vectors(&h->unit, kir_fixed(0), count, h->of.keys);
}

// The rows of k or v that count, as they are or transposed.
static product_matrix stage_keys(const head *h, const ir_node *node, bool transpose) {
  product_matrix m = transpose ? new_matrix(h, ir_dim(node, -1), h->all_keys.most)
                               : new_matrix(h, h->all_keys.most, ir_dim(node, -1));
  copy((copying){h, node, transpose ? transposed(m) : m, .of_keys = true},
       first_keys(h, h->unit.end));
  return m;
}

// ---- The softmax ----

static kir_value *score_at(const head *h, recipe *b, const kir_index *at) {
  kir_function *k = b->k;
  kir_value *x = kir_load(k, h->weights.memory, element(k, &h->weights, at[0], at[1]), NULL);
  return scores_finish(&h->unit, b, x, kir_add_scaled(k, h->queries.origin, at[0], 1), at[1]);
}

static kir_value *dropped(const head *h, recipe *b, const kir_index *at, kir_value *x) {
  if (!h->of.kept) return x;
  kir_index row = kir_add_scaled(b->k, h->queries.origin, at[0], 1);
  kir_value *kept = scores_row_value(&h->unit, b, h->of.kept, row, at[1]);
  return kir_select(b->k, kept, x, kir_real(b->k, x->dtype, 0));
}

static void describe_softmax(recipe *b, const kir_index *at, void *context) {
  const head *h = context;
  kir_function *k = b->k;
  plan_dtype dtype = ir_dtype(h->node);
  kir_index place = element(k, &h->weights, at[0], at[1]);
  kir_value *x = recipe_keep(b, 0, score_at(h, b, at)), *zero = kir_real(k, dtype, 0);
  kir_value *peak = recipe_reduce(b, 0, OP_MAX, x);
  kir_value *open = h->node->attrs->masked_zero
                        ? attention_math(k, OP_NE, peak, kir_real(k, dtype, -INFINITY))
                        : NULL;
  if (open)
    peak = attention_math(k, OP_MAX, peak,
                          kir_real(k, dtype, dtype == PLAN_F64 ? -DBL_MAX : -FLT_MAX));
  kir_value *e = attention_math(k, OP_EXP, attention_math(k, OP_SUB, x, peak), NULL);
  if (h->of.dy) e = recipe_keep(b, 1, e);
  kir_value *factor =
      attention_math(k, OP_DIV, kir_real(k, dtype, 1), recipe_reduce(b, 1, OP_ADD, e));
  if (open) factor = kir_select(k, open, factor, zero);
  if (!h->of.dy) {
    recipe_store(b, 1, h->weights.memory, place, dropped(h, b, at, e));
    recipe_store(b, RECIPE_AFTER_ROW, h->factors, at[0], factor);
    return;
  }
  kir_value *dp = dropped(h, b, at, kir_load(k, h->weight_grads.memory, place, NULL)),
            *p = attention_math(k, OP_MUL, e, factor);
  kir_value *mean = attention_math(
      k, OP_MUL, recipe_reduce(b, 1, OP_ADD, attention_math(k, OP_MUL, e, dp)), factor);
  kir_value *ds =
      attention_math(k, OP_MUL, attention_math(k, OP_MUL, p, attention_math(k, OP_SUB, dp, mean)),
                     kir_real(k, dtype, h->node->value.real));
  recipe_store(b, 2, h->weights.memory, place, dropped(h, b, at, p));
  recipe_store(b, 2, h->weight_grads.memory, place, ds);
}

static void emit_softmax(head *h) {
  span rows = h->queries;
  rows.origin = kir_fixed(0);
  nest_emit(h->k, &(nest_spec){
                      2, {rows, h->keys}, axes_one(1), .describe = describe_softmax, .context = h});
}

// ---- One head ----

static kir_index count_blocks(const head *h) {
  int64_t blocks = ceil_div(h->of.queries, h->block);
  return kir_size(h->k, blocks, 1, blocks);
}

// Sets the spans for block `number` of the queries.
static void enter_block(head *h, kir_index number) {
  kir_function *k = h->k;
  int64_t queries = h->of.queries, keys = h->of.keys;
  tiling t = {.varying = axes_one(0)};
  tiling_add(&t, 0, queries, h->block);
  tiling_locate(k, &t, number, &h->queries, NULL);
  if (k->target->sizes_vary)
    h->queries = (span){h->queries.origin, h->queries.count, 1, h->block, UINT64_MAX};
  h->seen = h->of.position ? h->unit.end : h->all_keys.count;
  if (h->node->attrs->causal)
    h->seen =
        kir_min(k, h->seen, kir_plus(attention_last_key(&h->unit, h->queries.origin), h->block));
  h->keys = first_keys(h, h->seen);
  if (!h->node->attrs->causal || h->of.position) return;
  h->keys.count = h->seen;
  for (int64_t end = h->block; end < min_i64(keys, queries + h->block); end += h->block)
    span_allow(&h->keys, end);
}

// Opens the loop over a task's blocks. A head's tasks take them in turn, which evens out a causal
// mask.
static void loop_over_blocks(head *h, kir_index share) {
  kir_index own = attention_share(h->k, count_blocks(h), share, h->shares);
  enter_block(h, kir_add_scaled(h->k, share, kir_loop(h->k, own), h->shares));
}

static void emit_forward(head *h, kir_index share) {
  kir_function *k = h->k;
  kir_index depth = kir_fixed(ir_dim(h->of.q, -1)), width = kir_fixed(ir_dim(h->of.v, -1));
  product_matrix keys = stage_keys(h, h->of.k, true), values = stage_keys(h, h->of.v, false);
  product_matrix out = new_matrix(h, h->block, width.constant);

  loop_over_blocks(h, share);
  product_matrix q = stage_queries(h, h->of.q);
  product_emit(k, &(product){h->weights, q, keys, {h->queries.count, h->seen, depth}});
  h->factors = kir_scratch(k, ir_dtype(h->node), h->block);
  emit_softmax(h);
  product_emit(k, &(product){out, h->weights, values, {h->queries.count, width, h->seen}});
  copy((copying){h, NULL, out}, h->queries);
  kir_end(k);
}

typedef struct key_grad {
  const head *head;
  int64_t which; // 0 for dK, and 1 for dV
  kir_index share;
  product_matrix matrix;
} key_grad;

static kir_index place_of_share(const key_grad *g, kir_index share, const kir_index *at) {
  const head *h = g->head;
  plan_shape shape = PLAN_SHAPE(h->unit.count, h->shares, 2, h->all_keys.most, ir_dim(h->node, -1));
  int64_t strides[PLAN_MAX_RANK];
  sched_strides(&shape, -1, strides);
  return kir_dot(h->k, (kir_index[]){h->unit.number, share, kir_fixed(g->which), at[0], at[1]},
                 strides, shape.rank);
}

static void describe_share(recipe *b, const kir_index *at, void *context) {
  const key_grad *g = context;
  kir_value *x = kir_load(b->k, g->matrix.memory, element(b->k, &g->matrix, at[0], at[1]), NULL);
  recipe_store(b, 0, kir_buffer(b->k, g->head->key_grads, x->dtype, true),
               place_of_share(g, g->share, at), x);
}

static void describe_sum_of_shares(recipe *b, const kir_index *at, void *context) {
  const key_grad *g = context;
  const head *h = g->head;
  kir_index to[PLAN_MAX_RANK];
  const kir_memory *shares = kir_buffer(b->k, h->key_grads, ir_dtype(h->node), false);
  kir_value *share = kir_load(b->k, shares, place_of_share(g, at[2], at), NULL);
  evaluation e = launch_evaluation(h->unit.generator, b);
  attention_at_row(&h->unit, kir_plus(at[0], h->of.queries + g->which * h->of.keys), at[1], to);
  recipe_store(b, RECIPE_AFTER_ROW, evaluate_memory(&e, h->node), evaluate_offset(&e, h->node, to),
               recipe_reduce(b, 0, OP_ADD, share));
}

static void deliver(key_grad g) {
  const head *h = g.head;
  span columns = span_of(ir_dim(h->node, -1));
  if (h->shares == 1)
    copy((copying){h, NULL, g.matrix, kir_fixed(h->of.queries + g.which * h->of.keys)},
         h->all_keys);
  else
    nest_emit(h->k,
              &(nest_spec){2, {h->all_keys, columns}, .describe = describe_share, .context = &g});
}

// A task takes a part of one head's keys.
static void add_up_shares(head *h) {
  generator *g = h->unit.generator;
  tiling t = {.count = 0};
  tiling_add(&t, 0, h->of.keys, tiling_even_block(h->of.keys, h->shares, 1));
  kir_index task;
  span keys;
  kir_function *k = h->k = launch_begin(g, h->unit.count * tiling_blocks(&t), true, &task);
  attention_enter(&h->unit, k, kir_div(k, task, tiling_blocks(&t)));
  tiling_locate(k, &t, task, &keys, NULL);
  for (int which = 0; which < 2; which++)
    nest_emit(k, &(nest_spec){3,
                              {keys, span_of(ir_dim(h->node, -1)), span_of(h->shares)},
                              axes_one(2),
                              .describe = describe_sum_of_shares,
                              .context = &(key_grad){h, which}});
  launch_end(g, k, false);
}

// The result is dQ, dK and dV, one below the other.
static void emit_backward(head *h, kir_index share) {
  kir_function *k = h->k;
  span all_keys = h->all_keys;
  kir_index depth = kir_fixed(ir_dim(h->of.q, -1));
  product_matrix keys = stage_keys(h, h->of.k, false), keys_t = stage_keys(h, h->of.k, true);
  product_matrix values_t = stage_keys(h, h->of.v, true),
                 dq = new_matrix(h, h->block, depth.constant);
  product_matrix dk = new_matrix(h, all_keys.most, depth.constant),
                 dv = new_matrix(h, all_keys.most, depth.constant);
  h->weight_grads = new_matrix(h, h->block, all_keys.most);
  contraction_fill_zeros(k, dk.memory, all_keys.most * dk.strides[0]);
  contraction_fill_zeros(k, dv.memory, all_keys.most * dv.strides[0]);

  loop_over_blocks(h, share);
  kir_index rows = h->queries.count, seen = h->seen;
  product_matrix q = stage_queries(h, h->of.q), dy = stage_queries(h, h->of.dy);
  product_emit(k, &(product){h->weights, q, keys_t, {rows, seen, depth}});
  product_emit(k, &(product){h->weight_grads, dy, values_t, {rows, seen, depth}});
  emit_softmax(h);
  product_emit(k, &(product){dq, h->weight_grads, keys, {rows, depth, seen}});
  product_emit(k,
               &(product){dk, transposed(h->weight_grads), q, {seen, depth, rows}, .adds = true});
  product_emit(k, &(product){dv, transposed(h->weights), dy, {seen, depth, rows}, .adds = true});
  copy((copying){h, NULL, dq}, h->queries);
  kir_end(k);

  deliver((key_grad){h, 0, share, dk});
  deliver((key_grad){h, 1, share, dv});
}

// Each share of the backward pass copies the keys and values again, and has sums of its own. That
// takes about as long as this many queries do.
#define QUERIES_A_SHARE_COSTS 16

static int64_t backward_shares(const head *h, int64_t cores) {
  int64_t blocks = ceil_div(h->of.queries, h->block), best = 1, least = INT64_MAX;
  for (int64_t shares = 1; shares <= min_i64(blocks, cores); shares++) {
    int64_t longest = ceil_div(h->unit.count * shares, cores) *
                      (ceil_div(blocks, shares) * h->block + QUERIES_A_SHARE_COSTS);
    if (longest >= least) continue;
    least = longest;
    best = shares;
  }
  return best;
}

void generate_attention(generator *g) {
  const ir_node *node = g->step->anchor;
  head *h = ARENA_NEW(g->schedule->arena, head, 1);
  *h = (head){attention_units(g), .node = node, .of = ir_attention_of(node)};
  if (ir_has_few_queries(&h->of) && (h->of.position || h->of.group > 1)) {
    generate_few_queries(&h->unit);
    return;
  }

  bool backward = h->of.dy != NULL;
  int64_t heads = h->unit.count, queries = h->of.queries, keys = h->of.keys;
  h->block = node->attrs->causal && queries <= MOST_QUERIES_FOR_SHORT ? SHORT_BLOCK : LONG_BLOCK;
  int64_t wanted = launch_tasks_for(g, (double)(heads * queries) * (double)keys *
                                           (double)(SOFTMAX_WORK + ir_dim(h->of.q, -1)));
  int64_t shares = h->shares =
      backward ? backward_shares(h, min_i64(wanted, g->kernels->target->cores))
               : min_i64(ceil_div(wanted, 2 * heads), ceil_div(queries, h->block));
  kir_index task;
  kir_function *k = h->k = launch_begin(g, heads * shares, wanted > 1, &task);
  attention_enter(&h->unit, k, kir_div(k, task, shares));
  h->all_keys = span_of_keys(k, keys);
  h->weights = new_matrix(h, h->block, h->all_keys.most);
  bool adds_up = backward && shares > 1;
  if (adds_up)
    h->key_grads = launch_workspace(
        g, ir_dtype(node), heads * shares * 2 * h->all_keys.most * ir_dim(node, -1), false);
  (backward ? emit_backward : emit_forward)(h, kir_mod(k, task, shares));
  launch_end(g, k, false);
  if (adds_up) add_up_shares(h);
}
