// Multi-head attention, and the transformer blocks that are built on it.
#include "frontend/nn/attention.h"

#include <gradplan/ops.h>
#include <gradplan/random.h>

plan_multi_head_options plan_multi_head_options_default(void) {
  return (plan_multi_head_options){0};
}

plan_transformer_options plan_transformer_options_default(void) {
  return (plan_transformer_options){.epsilon = 1e-5};
}

// ---- Multi-head attention ----

// The projections to q, k and v, stacked: weight[3 * width, width], and bias[3 * width] or NULL.
typedef struct projections {
  ir_node *weight, *bias;
  int64_t heads;
} projections;

// Applies `count` of the projections, from `first` on, in one product. Each result is
// [batch, heads, time, width / heads].
static void project(const projections *p, ir_node *x, int first, int count, ir_node **out_qkv) {
  int64_t width = ir_dim(x, 2);
  ir_node *weight = ir_slice(p->weight, 0, first * width, count * width, 1);
  ir_node *bias = p->bias ? ir_slice(p->bias, 0, first * width, count * width, 1) : NULL;
  ir_node *y = layer_affine(x, weight, bias);
  plan_shape split = PLAN_SHAPE(ir_dim(x, 0), ir_dim(x, 1), p->heads, width / p->heads);
  for (int i = 0; i < count; i++)
    out_qkv[first + i] =
        ir_swap_axes(ir_reshape(ir_slice(y, 2, i * width, width, 1), &split), 1, 2);
}

static ir_node *attend(const op_call *call, ir_node *const qkv[3],
                       const plan_multi_head_options *options) {
  plan_attention_options plain = {options->mask, options->causal, .f16_cache = options->f16_cache};
  ir_node *position = op_optional(call, "cache_position", options->cache_position);
  if (position) return attention_cached(call, qkv, position, options->cache_capacity, &plain);
  plain.dropout = options->dropout;
  if (plain.dropout > 0)
    plain.dropout_key =
        plan_random_key(plan_value_graph(value_of(qkv[0])), layer_path(call, "dropout"));
  attention a = attention_of(call, qkv[0], qkv[1], qkv[2], &plain);
  return attention_record(&a);
}

static bool check_multi_head(const op_call *call, const ir_node *memory, int64_t heads,
                             const plan_multi_head_options *options) {
  const ir_node *x = call->args[0];
  bool cached = value_is_given(options->cache_position);
  return OP_REQUIRE(call->graph, ir_rank(x) == 3 && heads > 0 && ir_dim(x, 2) % heads == 0,
                    PLAN_BAD_SHAPE,
                    "got input %s and %lld heads, expected [batch, time, a multiple of the heads]",
                    SHAPE_TEXT(x), (long long)heads) &&
         (!memory || op_require_type("memory", memory, x,
                                     PLAN_SHAPE(ir_dim(x, 0), ir_dim(memory, 1), ir_dim(x, 2)))) &&
         op_require_range(call->graph, "dropout", options->dropout, 0, 1) &&
         OP_REQUIRE(call->graph, !cached || (!memory && options->dropout == 0),
                    PLAN_INVALID_ARGUMENT, "a cache is for self-attention without dropout") &&
         OP_REQUIRE(call->graph, cached || options->cache_capacity == 0, PLAN_INVALID_ARGUMENT,
                    "cache_capacity is set, but cache_position is not");
}

plan_value plan_multi_head_attention(plan_value x, plan_value memory, const char *name,
                                     int64_t heads, const plan_multi_head_options *options) {
  op_call call = layer_begin("multi_head_attention", x, name);
  plan_multi_head_options chosen = options ? *options : plan_multi_head_options_default();
  RECORD_CHECK_OPTIONS(call.graph, &chosen);
  ir_node *node = call.args[0], *other = op_optional(&call, "the memory", memory), *qkv[3];
  if (!check_multi_head(&call, other, heads, &chosen)) return op_end(&call, NULL);

  int64_t width = ir_dim(node, 2);
  plan_shape stacked = PLAN_SHAPE(3 * width, width);
  projections in = {.heads = heads};
  in.weight = layer_param(&call, "in_proj_weight", stacked, plan_init_xavier_uniform(stacked, 1));
  if (!chosen.no_bias)
    in.bias = layer_param(&call, "in_proj_bias", PLAN_SHAPE(3 * width), layer_constant(0));
  project(&in, node, 0, other ? 1 : 3, qkv);
  if (other) project(&in, other, 1, 2, qkv);

  ir_node *y = ir_reshape(ir_swap_axes(attend(&call, qkv, &chosen), 1, 2), ir_shape(node));
  ir_node *weight =
      layer_param(&call, "out_proj.weight", PLAN_SHAPE(width, width), layer_uniform(width));
  ir_node *bias = NULL;
  if (!chosen.no_bias)
    bias = layer_param(&call, "out_proj.bias", PLAN_SHAPE(width), layer_constant(0));
  return op_end(&call, layer_affine(y, weight, bias));
}

// ---- Blocks: a chain of residual branches, each with its own norm and dropout ----

typedef struct block {
  op_call call;
  plan_transformer_options options;
  plan_value x; // the residual stream
  int branch;   // from 1, as in the names
} block;

static plan_value normalize(const block *b, plan_value x) {
  plan_norm_options norm = plan_norm_options_default();
  norm.epsilon = b->options.epsilon;
  norm.no_bias = b->options.attention.no_bias;
  return plan_layer_norm(x, layer_path(&b->call, "norm%d", b->branch), &norm);
}

static plan_value open_branch(block *b) {
  b->branch++;
  return b->options.norm_first ? normalize(b, b->x) : b->x;
}

static void close_branch(block *b, plan_value y) {
  y = plan_dropout(y, layer_path(&b->call, "dropout%d", b->branch), b->options.attention.dropout);
  b->x = plan_add(b->x, y);
  if (!b->options.norm_first) b->x = normalize(b, b->x);
}

static void attention_branch(block *b, const char *part, plan_value memory, int64_t heads,
                             const plan_multi_head_options *options) {
  plan_value x = open_branch(b);
  close_branch(
      b, plan_multi_head_attention(x, memory, layer_path(&b->call, "%s", part), heads, options));
}

static void feed_forward_branch(block *b, int64_t hidden) {
  plan_linear_options linear = {.no_bias = b->options.attention.no_bias};
  plan_value h = plan_linear(open_branch(b), layer_path(&b->call, "linear1"), hidden, &linear);
  h = b->options.activation ? b->options.activation(h) : plan_relu(h);
  h = value_of(op_operand(&b->call, "the activation's result", h));
  h = plan_dropout(h, layer_path(&b->call, "dropout"), b->options.attention.dropout);
  int64_t width = ir_dim(node_of(b->x), -1);
  close_branch(b, plan_linear(h, layer_path(&b->call, "linear2"), width, &linear));
}

static block begin_block(const char *op, plan_value x, const char *name,
                         const plan_transformer_options *options) {
  block b = {layer_begin(op, x, name), options ? *options : plan_transformer_options_default(), x};
  RECORD_CHECK_OPTIONS(b.call.graph, &b.options);
  layer_require_epsilon(&b.call, b.options.epsilon);
  return b;
}

plan_value plan_transformer_encoder(plan_value x, const char *name, int64_t heads, int64_t hidden,
                                    const plan_transformer_options *options) {
  block b = begin_block("transformer_encoder", x, name, options);
  attention_branch(&b, "self_attn", PLAN_NONE, heads, &b.options.attention);
  feed_forward_branch(&b, hidden);
  return op_end(&b.call, node_of(b.x));
}

plan_value plan_transformer_decoder(plan_value x, plan_value memory, const char *name,
                                    int64_t heads, int64_t hidden,
                                    const plan_transformer_options *options) {
  block b = begin_block("transformer_decoder", x, name, options);
  plan_multi_head_options across = {.mask = b.options.memory_mask,
                                    .no_bias = b.options.attention.no_bias,
                                    .dropout = b.options.attention.dropout};
  memory = value_of(op_operand(&b.call, "the memory", memory));
  attention_branch(&b, "self_attn", PLAN_NONE, heads, &b.options.attention);
  attention_branch(&b, "multihead_attn", memory, heads, &across);
  feed_forward_branch(&b, hidden);
  return op_end(&b.call, node_of(b.x));
}
