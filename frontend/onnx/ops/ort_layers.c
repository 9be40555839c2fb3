// The norms, activations and products that ONNX Runtime's optimizers fuse standard ops into.
#include "frontend/onnx/ops/activation.h"
#include "frontend/onnx/quantized.h"

static ir_node *plus_input(const onnx_node *n, ir_node *x, int index) {
  ir_node *term = onnx_optional(n, index);
  return term ? ir_add(x, ir_expand(term, ir_shape(x))) : x;
}

// What a standard op makes of the same inputs and attributes.
static ir_node *as_standard(onnx_node *n, const char *name) {
  onnx_node standard = *n;
  standard.op = onnx_find_op(name);
  return standard.op->convert(&standard);
}

// ---- Norms ----

enum { CENTRED, SIMPLIFIED };

static double epsilon(const onnx_node *n) { return onnx_float(n, "epsilon", 1e-12F); }

// Over the last axis. The weight is input `index`, and the bias of a centred one the next.
static ir_node *normalize(const onnx_node *n, ir_node *x, int index) {
  plan_value weight = value_of(onnx_input(n, index)), bias = value_of(onnx_optional(n, index + 1));
  return node_of(n->op->variant == SIMPLIFIED
                     ? plan_rms_norm_with(value_of(x), 1, weight, epsilon(n))
                     : plan_layer_norm_with(value_of(x), 1, weight, bias, epsilon(n)));
}

static ir_node *simplified_norm(onnx_node *n) {
  if (n->output_count > 1) onnx_unsupported(n, "that gives its statistics");
  return as_standard(n, "RMSNormalization");
}

static ir_node *skip_norm(onnx_node *n) {
  bool centred = n->op->variant == CENTRED;
  ir_node *sum = plus_input(n, plus_input(n, onnx_ranked(n, 0, 2, 3), 1), centred ? 4 : 3);
  if (n->output_count > 1) {
    ir_node *wide = ir_widen(sum);
    ir_axes row = axes_one(ir_rank(sum) - 1);
    ir_node *spread =
        centred ? ir_over(OP_VARIANCE, wide, row) : ir_over(OP_MEAN, ir_square(wide), row);
    onnx_set_output(n, 1, centred ? ir_over(OP_MEAN, wide, row) : ir_like(spread, 0));
    onnx_set_output(n, 2, ir_reciprocal(ir_unary(OP_SQRT, ir_with(OP_ADD, spread, epsilon(n)))));
    onnx_set_output(n, 3, sum);
  }
  return normalize(n, sum, 2);
}

static ir_node *embedded(const onnx_node *n, int table, ir_node *ids) {
  return onnx_dequantize_late(onnx_take(onnx_ranked(n, table, 2, 2), 0, ids));
}

// BERT's first layer. Its second output counts each sample's tokens.
static ir_node *embed_norm(onnx_node *n) {
  enum { WORDS, SEGMENTS, WORD_TABLE, PLACE_TABLE, SEGMENT_TABLE, WEIGHT, BIAS, MASK, PLACES };
  ir_node *words = onnx_ranked(n, WORDS, 2, 2), *places = onnx_optional(n, PLACES);
  if (!places) places = ir_iota(n->graph, PLAN_I64, &(plan_shape){1, {ir_dim(words, 1)}}, 0);
  ir_node *sum = ir_add(embedded(n, WORD_TABLE, words), embedded(n, PLACE_TABLE, places));
  if (onnx_optional(n, SEGMENTS))
    sum = ir_add(sum, embedded(n, SEGMENT_TABLE, onnx_input(n, SEGMENTS)));
  ir_node *mask = onnx_optional(n, MASK) ? onnx_ranked(n, MASK, 2, 2) : ir_like(words, 0);
  ir_node *counts = ir_over(OP_SUM, ir_cast(ir_with(OP_EQ, mask, 1), PLAN_I32), axes_one(1));
  onnx_set_output(n, 1, ir_squeeze(counts, axes_one(1)));
  onnx_set_output(n, 2, sum);
  return normalize(n, sum, WEIGHT);
}

// ---- Activations ----

static ir_node *biased(onnx_node *n) {
  return ir_unary((ir_op)n->op->variant, plus_input(n, onnx_input(n, 0), 1));
}

static ir_node *quick_gelu(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  return ir_mul(x, ir_unary(OP_SIGMOID, ir_scale(x, onnx_float(n, "alpha", 1.702F))));
}

// These two were dropped from the standard, except as a recurrent layer's activations.
static ir_node *affine(onnx_node *n) {
  ir_node *scaled = ir_scale(onnx_input(n, 0), onnx_float(n, "alpha", 1));
  return ir_with(OP_ADD, scaled, onnx_float(n, "beta", 0));
}

static ir_node *scaled_tanh(onnx_node *n) {
  ir_node *inner = ir_scale(onnx_input(n, 0), onnx_float(n, "beta", 1));
  return ir_scale(ir_unary(OP_TANH, inner), onnx_float(n, "alpha", 1));
}

// ---- Products ----

static ir_node *turned(const onnx_node *n, int index, const char *batch, const char *matrix) {
  ir_node *x = onnx_input(n, index);
  if (ir_rank(x) < 2) return x;
  if (onnx_int(n, batch, 0)) x = ir_move_axis(x, 0, ir_rank(x) - 2);
  return onnx_int(n, matrix, 0) ? ir_transpose(x) : x;
}

static ir_node *fused_matmul(onnx_node *n) {
  ir_node *a = turned(n, 0, "transBatchA", "transA"), *b = turned(n, 1, "transBatchB", "transB");
  return ir_scale(onnx_matmul(a, b), onnx_float(n, "alpha", 1));
}

static ir_node *activated(const onnx_node *n, ir_node *y, onnx_reals *alphas, onnx_reals *betas) {
  const Onnx__AttributeProto *name = ONNX_ATTRIBUTE(n, "activation", STRING);
  if (!name) return y;
  return onnx_activate(onnx_activation_of(n, onnx_string(n->arena, name->s), alphas, betas), y);
}

static ir_node *fused_gemm(onnx_node *n) {
  double alpha = onnx_float(n, "activation_alpha", 0), beta = onnx_float(n, "activation_beta", 0);
  return activated(n, as_standard(n, "Gemm"),
                   &(onnx_reals){&alpha, ONNX_ATTRIBUTE(n, "activation_alpha", FLOAT) != NULL},
                   &(onnx_reals){&beta, ONNX_ATTRIBUTE(n, "activation_beta", FLOAT) != NULL});
}

static ir_node *fused_conv(onnx_node *n) {
  ir_node *y = plus_input(n, as_standard(n, "Conv"), 3);
  onnx_reals settings = onnx_real_list(n, "activation_params", -1);
  if (!onnx_is(n, "activation", "Clip")) return activated(n, y, &settings, &settings);
  ONNX_REQUIRE(n, settings.count == 2, "Clip needs 2 activation_params");
  return ir_with(OP_MIN, ir_with(OP_MAX, y, settings.items[0]), settings.items[1]);
}

const onnx_op onnx_ort_layer_ops[] = {
    {"Affine", "x", "alpha beta", affine},
    {"ScaledTanh", "x", "alpha beta", scaled_tanh},
    {"SimplifiedLayerNormalization", "xw", "axis epsilon stash_type", simplified_norm},
    {"com.microsoft.BiasGelu", "xw", "", biased, OP_GELU},
    {"com.microsoft.EmbedLayerNormalization", "x|xwwwwwkk", "epsilon mask_index_type", embed_norm},
    {"com.microsoft.FastGelu", "x|w", "", biased, OP_GELU_TANH},
    {"com.microsoft.FusedConv", "xw|wx",
     ONNX_WINDOW_ATTRIBUTES " group activation_params activation=" ONNX_ACTIVATIONS "|Clip",
     fused_conv},
    {"com.microsoft.FusedGemm", "xw|w",
     "alpha beta transA transB activation_alpha activation_beta activation=" ONNX_ACTIVATIONS,
     fused_gemm},
    {"com.microsoft.FusedMatMul", "xw", "alpha transA transB transBatchA transBatchB",
     fused_matmul},
    {"com.microsoft.Gelu", "x", "", biased, OP_GELU},
    {"com.microsoft.QuickGelu", "x", "alpha", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", "xxw|ww", "epsilon", skip_norm, CENTRED},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "xxw|w", "epsilon", skip_norm, SIMPLIFIED},
    {0},
};
