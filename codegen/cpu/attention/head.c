// Attention and its gradient, without ever storing the matrix of scores. A task takes one head, and
// goes through its queries a block at a time, all in scratch:
//
//   P = softmax(scale * Q K' + bias)      for the keys that the block can see
//   forward:  O = P V
//   backward: dP = dO V'    dS = P * (dP - sum(P * dP))
//             dQ = scale * dS K     dK += dS' (scale * Q)     dV += P' dO
//
// Dropout zeroes elements of dP, and of P where it meets V or dO. If the heads are too few for the
// cores, several tasks share a head's blocks. A second launch then adds up their dK and dV.
#include "codegen/cpu/attention/head.h"

#include "codegen/cpu/contraction/product.h"

// Queries in a block, which are whole tiles. Fewer skip more of the keys before a window, and share
// out better; more add to dK and dV less often.
#define SHORT_BLOCK 48
#define LONG_BLOCK 72
// Where sizes vary, scratch has room for this many keys times a power of two, so its strides stay.
#define LEAST_ROOM_FOR_KEYS 128

static head_matrix transposed(head_matrix m) {
  return (head_matrix){m.memory, {m.strides[1], m.strides[0]}};
}

// ---- Between tensors and scratch ----

typedef struct copying {
  const head *head;
  const ir_node *source; // NULL copies the matrix out, into the result
  head_matrix matrix;
  kir_index first_row; // of the tensor
  bool of_keys;        // the source is k or v
  bool scales;
} copying;

static void describe_copy(recipe *b, const kir_index *at, void *context) {
  const copying *c = context;
  const head *h = c->head;
  kir_function *k = b->k;
  kir_index row = kir_add_scaled(k, c->first_row, at[0], 1),
            place = head_element(h, &c->matrix, at[0], at[1]);
  kir_value *x = !c->source   ? kir_load(k, c->matrix.memory, place, NULL)
                 : c->of_keys ? scores_key_value(&h->unit, b, c->source, row, at[1])
                              : scores_row_value(&h->unit, b, c->source, row, at[1]);
  if (c->scales) x = attention_math(k, OP_MUL, x, kir_real(k, x->dtype, h->node->value.real));
  if (c->source) {
    recipe_store(b, 0, c->matrix.memory, place, x);
    return;
  }
  evaluation e = launch_evaluation(h->unit.generator, b);
  kir_index to[PLAN_MAX_RANK];
  attention_at_row(&h->unit, row, at[1], to);
  if (!h->of.dy) x = attention_math(k, OP_MUL, x, kir_load(k, h->factors, at[0], NULL));
  recipe_store(b, 0, evaluate_memory(&e, h->node), evaluate_offset(&e, h->node, to), x);
}

static void copy(copying c, span rows) {
  c.first_row = kir_add_scaled(c.head->k, c.first_row, rows.origin, 1);
  rows.origin = kir_fixed(0);
  span columns = span_of(ir_dim(c.source ? c.source : c.head->node, -1));
  nest_emit(c.head->k, &(nest_spec){2, {rows, columns}, .describe = describe_copy, .context = &c});
}

// The block's rows of q, or of dy.
static head_matrix stage_queries(const head *h, const ir_node *node, bool scales) {
  head_matrix m = head_matrix_new(h, h->block, ir_dim(node, -1));
  copy((copying){h, node, m, .scales = scales}, h->queries);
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

// The rows of k or v that count.
static head_matrix stage_keys(const head *h, const ir_node *node) {
  head_matrix m = head_matrix_new(h, h->all_keys.most, ir_dim(node, -1));
  copy((copying){h, node, m, .of_keys = true}, first_keys(h, h->unit.end));
  return m;
}

// The same as columns, with zeros after them to fill a tile's width.
static head_matrix stage_keys_transposed(const head *h, const ir_node *node) {
  kir_function *k = h->k;
  head_matrix m = head_matrix_new(h, ir_dim(node, -1), h->all_keys.most);
  if (k->target->sizes_vary || h->of.keys % h->width) {
    kir_index last = kir_div(k, kir_plus(h->all_keys.count, -1), h->width);
    kir_index columns = head_columns(h, kir_add_scaled(k, kir_fixed(0), last, h->width), h->width);
    kir_store(k, m.memory, head_element(h, &m, kir_loop(k, kir_fixed(ir_dim(node, -1))), columns),
              kir_real(k, ir_dtype(h->node), 0));
    kir_end(k);
  }
  copy((copying){h, node, transposed(m), .of_keys = true}, first_keys(h, h->unit.end));
  return m;
}

// ---- One head ----

// With room for the zeros that follow a row's last granule.
static head_matrix new_weights(const head *h) {
  return head_matrix_new(h, h->block,
                         round_up(h->all_keys.most, h->width) + (h->of.dy ? h->tile_rows : 0));
}

static kir_index count_blocks(const head *h) {
  int64_t blocks = ceil_div(h->of.queries, h->block);
  return kir_size(h->k, blocks, 1, blocks);
}

// Opens the loop over a task's blocks. A head's tasks take them in turn, which evens out a causal
// mask.
static void loop_over_blocks(head *h, kir_index share, kir_value *may_skip) {
  kir_function *k = h->k;
  kir_index turn = kir_loop(k, attention_share(k, count_blocks(h), share, h->shares));
  tiling t = {.varying = axes_one(0)};
  tiling_add(&t, 0, h->of.queries, h->block);
  tiling_locate(k, &t, kir_add_scaled(k, share, turn, h->shares), &h->queries, NULL);
  if (k->target->sizes_vary)
    h->queries = (span){h->queries.origin, h->queries.count, 1, h->block, UINT64_MAX};
  head_find_keys(h, may_skip);
}

static void score(const head *h, head_matrix out, head_matrix rows, head_matrix columns) {
  head_multiply(h, &(head_product){KEYS_AS_COLUMNS, out, rows, columns, ir_dim(h->of.q, -1)});
}

// The block's rows of the result are weights[queries, keys] values[keys, features].
static void weigh(const head *h, head_matrix weights, head_matrix values) {
  head_matrix out = head_matrix_new(h, h->block, ir_dim(h->node, -1));
  head_multiply(h, &(head_product){KEYS_AS_TERMS, out, weights, values, ir_dim(h->node, -1)});
  copy((copying){h, NULL, out, .scales = h->of.dy != NULL}, h->queries);
}

static void emit_forward(head *h, kir_index share) {
  head_matrix keys_t = stage_keys_transposed(h, h->of.k), keys = transposed(keys_t),
              values = stage_keys(h, h->of.v);
  loop_over_blocks(h, share, head_may_skip(h, &keys, &values));
  score(h, h->weights, stage_queries(h, h->of.q, true), keys_t);
  head_softmax(h);
  weigh(h, h->weights, values);
  kir_end(h->k);
}

typedef struct key_grad {
  const head *head;
  int64_t which; // 0 for dK, and 1 for dV
  kir_index share;
  head_matrix matrix;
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
  kir_value *x =
      kir_load(b->k, g->matrix.memory, head_element(g->head, &g->matrix, at[0], at[1]), NULL);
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

static head_matrix new_key_grads(const head *h) {
  head_matrix m = head_matrix_new(h, h->all_keys.most + h->tile_rows, ir_dim(h->node, -1));
  contraction_fill_zeros(h->k, m.memory, (h->all_keys.most + h->tile_rows) * m.strides[0]);
  return m;
}

// The result is dQ, dK and dV, one below the other.
static void emit_backward(head *h, kir_index share) {
  head_matrix keys = stage_keys(h, h->of.k), keys_t = stage_keys_transposed(h, h->of.k);
  head_matrix values_t = stage_keys_transposed(h, h->of.v), values = transposed(values_t);
  head_matrix dk = new_key_grads(h), dv = new_key_grads(h);
  h->weight_grads = new_weights(h);

  loop_over_blocks(h, share, head_may_skip(h, &keys, &values));
  head_matrix q = stage_queries(h, h->of.q, true), dy = stage_queries(h, h->of.dy, false);
  score(h, h->weights, q, keys_t);
  score(h, h->weight_grads, dy, values_t);
  head_softmax(h);
  int64_t depth = ir_dim(h->node, -1);
  head_multiply(h, &(head_product){KEYS_AS_ROWS, dv, transposed(h->weights), dy, depth});
  head_multiply(h, &(head_product){KEYS_AS_ROWS, dk, transposed(h->weight_grads), q, depth});
  weigh(h, h->weight_grads, keys);
  kir_end(h->k);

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

static int64_t choose_block(const head *h, const ir_target *target) {
  int64_t queries = h->of.queries;
  if (h->of.bias || target->sizes_vary || h->unit.count < target->cores) return SHORT_BLOCK;
  return round_up(ceil_div(queries, ceil_div(queries, LONG_BLOCK)), h->tile_rows);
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
  const ir_target *target = g->kernels->target;
  h->tile_rows = PRODUCT_TILE_ROWS(target);
  h->width = 2 * target->vector_bytes / (int)plan_dtype_size(ir_dtype(node));
  h->block = choose_block(h, target);
  int64_t wanted = launch_tasks_for(g, (double)(heads * queries) * (double)keys *
                                           (double)(SOFTMAX_WORK + ir_dim(h->of.q, -1)));
  int64_t shares = h->shares =
      backward ? backward_shares(h, min_i64(wanted, target->cores))
               : min_i64(ceil_div(wanted, 2 * heads), ceil_div(queries, h->block));
  kir_index task;
  kir_function *k = h->k = launch_begin(g, heads * shares, wanted > 1, &task);
  attention_enter(&h->unit, k, kir_div(k, task, shares));
  h->all_keys = span_of_keys(k, keys);
  h->weights = new_weights(h);
  h->factors = kir_scratch(k, ir_dtype(node), h->block);
  bool adds_up = backward && shares > 1;
  if (adds_up)
    h->key_grads = launch_workspace(
        g, ir_dtype(node), heads * shares * 2 * h->all_keys.most * ir_dim(node, -1), false);
  (backward ? emit_backward : emit_forward)(h, kir_mod(k, task, shares));
  launch_end(g, k, false);
  if (adds_up) add_up_shares(h);
}
