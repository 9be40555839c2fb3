// Layers. A layer finds or makes its variables by name, so recording it twice under one name shares
// them. They take the dtype of the input, with PyTorch's names, layouts and initial values. The
// form that ends in `_with` is given its weights instead. Sequences are [batch, time, features].
//
// Inputs are floats. Ownership and recording errors are as in ops.h; a name that is taken by a
// variable of another shape is PLAN_BAD_NAME. NULL stands for the default options.
#ifndef GRADPLAN_NN_H
#define GRADPLAN_NN_H

#include <gradplan/window.h>

PLAN_BEGIN_DECLS

// ---- Initializers ----

// For a weight [fan out, fan in, size...]; plan_init_of makes the others. The usual gain is 1 for
// Xavier, and sqrt(2) for Kaiming before a ReLU. To start any variable of a layer differently, make
// it with plan_param before recording the layer.
PLAN_API plan_init plan_init_xavier_uniform(plan_shape weight, double gain);
PLAN_API plan_init plan_init_xavier_normal(plan_shape weight, double gain);
PLAN_API plan_init plan_init_kaiming_uniform(plan_shape weight, double gain);
PLAN_API plan_init plan_init_kaiming_normal(plan_shape weight, double gain);

// ---- Linear, convolution and embedding ----

typedef struct plan_linear_options {
  bool no_bias;
  const plan_init *weight_init; // NULL takes PyTorch's
  uint64_t reserved[8];
} plan_linear_options;

PLAN_API plan_linear_options plan_linear_options_default(void);

// x[..., in] to [..., features], with NAME.weight[features, in] and NAME.bias[features].
PLAN_API plan_value plan_linear(plan_value x, const char *name, int64_t features,
                                const plan_linear_options *options);
// `bias` may be PLAN_NONE.
PLAN_API plan_value plan_linear_with(plan_value x, plan_value weight, plan_value bias);

// Start from the default.
typedef struct plan_lora_options {
  int64_t rank;   // 8
  double alpha;   // 16
  double dropout; // of x
  uint64_t reserved[8];
} plan_lora_options;

PLAN_API plan_lora_options plan_lora_options_default(void);

// A low-rank adapter for a frozen linear layer that took x[..., in] to y[..., out]. It gives
// y + alpha / rank * x A' B', with A as NAME.lora_a[rank, in] and B as NAME.lora_b[out, rank],
// which starts at zero.
PLAN_API plan_value plan_lora(plan_value x, plan_value y, const char *name,
                              const plan_lora_options *options);
// y + scale * x A' B'.
PLAN_API plan_value plan_lora_with(plan_value x, plan_value y, plan_value a, plan_value b,
                                   double scale);

// plan_conv_with and plan_conv_transpose_with (window.h) to `channels` channels, with NAME.weight
// and NAME.bias.
PLAN_API plan_value plan_conv(plan_value x, const char *name, int64_t channels, plan_shape size,
                              const plan_conv_options *options);
PLAN_API plan_value plan_conv_transpose(plan_value x, const char *name, int64_t channels,
                                        plan_shape size, const plan_conv_options *options);

typedef struct plan_embedding_options {
  plan_dtype dtype;             // PLAN_F32
  const plan_init *weight_init; // NULL takes the standard normal
  bool has_padding_index;
  int64_t padding_index; // this row reads as zeros, and gets no gradient
  uint64_t reserved[6];
} plan_embedding_options;

PLAN_API plan_embedding_options plan_embedding_options_default(void);

// Integer index[...] to [..., features]: rows of NAME.weight[count, features]. An index outside
// [0, count) fails the run with PLAN_OUT_OF_RANGE.
PLAN_API plan_value plan_embedding(plan_value index, const char *name, int64_t count,
                                   int64_t features, const plan_embedding_options *options);
PLAN_API plan_value plan_embedding_with(plan_value index, plan_value weight);
// The row `padding_index` reads as it is, and gets no gradient.
PLAN_API plan_value plan_padded_embedding_with(plan_value index, plan_value weight,
                                               int64_t padding_index);

typedef enum plan_bag_mode PLAN_OPEN_ENUM {
  PLAN_BAG_MEAN = 0,
  PLAN_BAG_SUM = 1,
  PLAN_BAG_MAX = 2 // the first of equals gets the gradient
} plan_bag_mode;

typedef struct plan_bag_options {
  plan_embedding_options embedding; // a bag leaves out the padding index
  plan_bag_mode mode;
  // Integer [bags], ascending from 0: where each bag starts in index[n]. With PLAN_NONE, the bags
  // are the rows of index[bags, size].
  plan_value offsets;
  plan_value weights; // for PLAN_BAG_SUM: a factor for each index, or PLAN_NONE
  uint64_t reserved[8];
} plan_bag_options;

PLAN_API plan_bag_options plan_bag_options_default(void);

// [bags, features]: an embedding's rows, combined within each bag. An empty bag gives zeros.
PLAN_API plan_value plan_embedding_bag(plan_value index, const char *name, int64_t count,
                                       int64_t features, const plan_bag_options *options);
PLAN_API plan_value plan_embedding_bag_with(plan_value index, plan_value weight,
                                            const plan_bag_options *options);

// ---- Norms and dropout. The result has the shape of x. ----

// Start from the default: zero is not a valid epsilon.
typedef struct plan_norm_options {
  double epsilon;  // 1e-5
  double momentum; // 0.1; a batch's share in batch norm's running statistics
  int64_t axes;    // 1; how many of the last axes a layer or RMS norm covers
  bool no_weight, no_bias;
  uint64_t reserved[8];
} plan_norm_options;

PLAN_API plan_norm_options plan_norm_options_default(void);

// Over all axes but the second of x[n, c, ...], with NAME.weight and NAME.bias, and the buffers
// NAME.running_mean and NAME.running_var, each [c], and NAME.num_batches_tracked. With `training`,
// it uses the batch's statistics, and each entry that computes the result updates the buffers.
PLAN_API plan_value plan_batch_norm(plan_value x, const char *name, bool training,
                                    const plan_norm_options *options);
// Over the last axes, with NAME.weight and NAME.bias of their shape. An RMS norm has no bias.
PLAN_API plan_value plan_layer_norm(plan_value x, const char *name,
                                    const plan_norm_options *options);
PLAN_API plan_value plan_rms_norm(plan_value x, const char *name, const plan_norm_options *options);
// Over each of `groups` groups of channels of x[n, c, ...], with NAME.weight[c] and NAME.bias[c].
PLAN_API plan_value plan_group_norm(plan_value x, const char *name, int64_t groups,
                                    const plan_norm_options *options);

// In these four, `weight` and `bias` may be PLAN_NONE. Batch norm uses the batch's statistics if
// `mean` and `variance` are both PLAN_NONE. `axes` counts the last axes.
PLAN_API plan_value plan_batch_norm_with(plan_value x, plan_value mean, plan_value variance,
                                         plan_value weight, plan_value bias, double epsilon);
PLAN_API plan_value plan_layer_norm_with(plan_value x, int64_t axes, plan_value weight,
                                         plan_value bias, double epsilon);
PLAN_API plan_value plan_rms_norm_with(plan_value x, int64_t axes, plan_value weight,
                                       double epsilon);
PLAN_API plan_value plan_group_norm_with(plan_value x, int64_t groups, plan_value weight,
                                         plan_value bias, double epsilon);

// Each is [c].
typedef struct plan_statistics {
  plan_value mean, variance;
  uint64_t reserved[2];
} plan_statistics;

// What a batch norm of x[n, c, ...] normalizes by, in f32 at least. Beside that norm, they cost
// nothing.
PLAN_API plan_statistics plan_batch_statistics(plan_value x);
// The running statistics after the batch x, whose share is `momentum`, and whose variance counts as
// unbiased. They keep their dtype.
PLAN_API plan_statistics plan_running_statistics(plan_value x, plan_value mean, plan_value variance,
                                                 double momentum);

// Zeroes each element with probability `rate`, and divides the rest by 1 - rate. The mask comes
// from plan_random_key(NAME). A rate of 0, as for evaluation, records nothing.
PLAN_API plan_value plan_dropout(plan_value x, const char *name, double rate);

// ---- Attention ----

typedef struct plan_rotary_options {
  double base; // pair i of n turns by base^(-i / n) radians a position; 0 stands for 10000
  // Floats [n], to turn by instead. The features after the first 2 n are left as they are.
  plan_value frequencies;
  bool interleaved; // pair i is the features 2 i and 2 i + 1, and not i and n + i
  uint64_t reserved[8];
} plan_rotary_options;

PLAN_API plan_rotary_options plan_rotary_options_default(void);

// Rotary position embeddings: turns pairs of the features of x[..., features] by angles that grow
// with `positions`, numbers that broadcast to x's other axes.
PLAN_API plan_value plan_rotary(plan_value x, plan_value positions,
                                const plan_rotary_options *options);

typedef struct plan_attention_options {
  // Broadcasts to [..., queries, keys]: bool, true where a query may look, or floats to add to the
  // scores. A query that may look nowhere gives zeros. A constant mask that is causal counts as
  // `causal`, which also hides a NaN in a later key.
  plan_value mask;
  bool causal;  // query i sees the keys up to i
  double scale; // of the scores; 0 stands for 1 / sqrt(d)
  // The rate at which the softmax's weights are dropped. Above 0, it needs a key (random.h).
  double dropout;
  plan_value dropout_key;
  bool f16_cache; // plan_cached_attention rounds k and v to f16, and keeps them so
  uint64_t reserved[5];
} plan_attention_options;

PLAN_API plan_attention_options plan_attention_options_default(void);

// softmax(scale * q k' + mask) v: q[..., queries, d], k[..., keys, d] and v[..., keys, e] give
// [..., queries, e]. The leading axes broadcast. The last of them, the heads, may also be a
// multiple in q of what it is in k and v (grouped queries).
PLAN_API plan_value plan_attention(plan_value q, plan_value k, plan_value v,
                                   const plan_attention_options *options);

// Causal attention for decoding. q, k and v hold the tokens from `position`, an integer scalar, on.
// k and v are written in place into the buffers NAME.key_cache and NAME.value_cache, of `capacity`
// tokens, and query i sees the cached keys up to position + i. The cost follows `position`, not
// `capacity`, except for a derivative, or where f16 or bf16 is interpreted. A mask broadcasts to
// [..., queries, capacity]. Tokens that don't fit fail the run with PLAN_OUT_OF_RANGE.
PLAN_API plan_value plan_cached_attention(plan_value q, plan_value k, plan_value v,
                                          const char *name, plan_value position, int64_t capacity,
                                          const plan_attention_options *options);

typedef struct plan_multi_head_options {
  plan_value mask; // as in plan_attention_options, to [batch, heads, queries, keys]
  bool causal;
  bool no_bias;
  double dropout; // of the attention weights
  // With a position, this is plan_cached_attention.
  plan_value cache_position;
  int64_t cache_capacity;
  bool f16_cache;
  uint64_t reserved[7];
} plan_multi_head_options;

PLAN_API plan_multi_head_options plan_multi_head_options_default(void);

// x[batch, queries, width] attends to memory[batch, keys, width], or to itself if that is
// PLAN_NONE. The result has x's shape. The params are NAME.in_proj_weight, NAME.in_proj_bias and
// the linear layer NAME.out_proj.
PLAN_API plan_value plan_multi_head_attention(plan_value x, plan_value memory, const char *name,
                                              int64_t heads,
                                              const plan_multi_head_options *options);

// Start from the default: zero is not a valid epsilon.
typedef struct plan_transformer_options {
  // For the self-attention. Its `dropout` and `no_bias` hold for the whole block.
  plan_multi_head_options attention;
  plan_value memory_mask;                 // for a decoder's attention to its memory
  bool norm_first;                        // normalizes each branch's input, not each sum
  double epsilon;                         // 1e-5
  plan_value (*activation)(plan_value x); // NULL stands for plan_relu
  uint64_t reserved[8];
} plan_transformer_options;

PLAN_API plan_transformer_options plan_transformer_options_default(void);

// PyTorch's TransformerEncoderLayer and TransformerDecoderLayer, with a feed-forward of `hidden`
// features. The result has the shape of x[batch, time, width]. Under NAME they keep self_attn,
// linear1, linear2, norm1 and norm2; a decoder also multihead_attn and norm3.
PLAN_API plan_value plan_transformer_encoder(plan_value x, const char *name, int64_t heads,
                                             int64_t hidden,
                                             const plan_transformer_options *options);
PLAN_API plan_value plan_transformer_decoder(plan_value x, plan_value memory, const char *name,
                                             int64_t heads, int64_t hidden,
                                             const plan_transformer_options *options);

// ---- Recurrent layers ----

// Each is [layers * directions, batch, hidden]. Only an LSTM has a cell.
typedef struct plan_rnn_state {
  plan_value hidden, cell;
  uint64_t reserved[2];
} plan_rnn_state;

typedef struct plan_rnn_options {
  plan_rnn_state initial; // PLAN_NONE stands for zeros
  int64_t layers;         // 0 stands for 1
  bool bidirectional;
  bool no_bias;
  double dropout;         // between layers
  plan_value dropout_key; // which the forms that are given their weights need for that
  int64_t projection;     // above 0: an LSTM's hidden state is cut to this size by weight_hr
  bool relu;              // an Elman layer's activation, instead of tanh
  uint64_t reserved[5];
} plan_rnn_options;

PLAN_API plan_rnn_options plan_rnn_options_default(void);

// x[batch, time, features] to [batch, time, directions * hidden], as one scan a layer and
// direction. `out_final` may be NULL. The params are NAME.weight_ih_l0, NAME.weight_hh_l0,
// NAME.bias_ih_l0, NAME.bias_hh_l0, and so on for each layer, ending in _reverse for the second
// direction.
PLAN_API plan_value plan_lstm(plan_value x, const char *name, int64_t hidden,
                              const plan_rnn_options *options, plan_rnn_state *out_final);
PLAN_API plan_value plan_gru(plan_value x, const char *name, int64_t hidden,
                             const plan_rnn_options *options, plan_rnn_state *out_final);
// PyTorch's RNN.
PLAN_API plan_value plan_elman(plan_value x, const char *name, int64_t hidden,
                               const plan_rnn_options *options, plan_rnn_state *out_final);

// `weights` has, for each layer and within it each direction: weight_ih, weight_hh, then bias_ih
// and bias_hh unless there is no bias, then weight_hr if there is a projection.
PLAN_API plan_value plan_lstm_with(plan_value x, const plan_value *weights, size_t count,
                                   const plan_rnn_options *options, plan_rnn_state *out_final);
PLAN_API plan_value plan_gru_with(plan_value x, const plan_value *weights, size_t count,
                                  const plan_rnn_options *options, plan_rnn_state *out_final);
PLAN_API plan_value plan_elman_with(plan_value x, const plan_value *weights, size_t count,
                                    const plan_rnn_options *options, plan_rnn_state *out_final);

PLAN_END_DECLS

#endif
