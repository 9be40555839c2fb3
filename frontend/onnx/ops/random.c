// Random tensors. All of a model's nodes draw their keys from one counter in the state.
#include "frontend/onnx/node.h"

#include <string.h>

// A node's seed picks another stream.
plan_value onnx_random_key(const onnx_node *n) {
  const char *prefix = onnx_text(n->importer->options->prefix);
  plan_value key = plan_random_key(n->importer->graph, arena_printf(n->arena, "%srandom", prefix));
  float seed = (float)onnx_float(n, "seed", 0);
  int32_t bits;
  memcpy(&bits, &seed, sizeof bits);
  return bits ? value_of(ir_with(OP_XOR, node_of(key), bits * 0x1p32)) : key;
}

// That of the input, or else the attributes'.
static ir_type drawn_type(const onnx_node *n) {
  const ir_node *like = onnx_optional(n, 0);
  onnx_ints sizes = onnx_int_list(n, "shape", -1);
  ONNX_REQUIRE(n, like || sizes.items, "attribute shape is missing");
  return (ir_type){onnx_dtype_attribute(n, "dtype", like ? ir_dtype(like) : PLAN_F32),
                   like ? *ir_shape(like) : onnx_shape_of(n, sizes)};
}

// offset + scale * (what `draw` gives).
static ir_node *stretched(const onnx_node *n,
                          plan_value (*draw)(plan_value, plan_dtype, plan_shape), double offset,
                          double scale) {
  ir_type type = drawn_type(n);
  ir_node *x = ir_widen(node_of(draw(onnx_random_key(n), type.dtype, type.shape)));
  return ir_cast(ir_with(OP_ADD, ir_scale(x, scale), offset), type.dtype);
}

static ir_node *normal(onnx_node *n) {
  return stretched(n, plan_random_normal, onnx_float(n, "mean", 0), onnx_float(n, "scale", 1));
}

static ir_node *uniform(onnx_node *n) {
  double low = onnx_float(n, "low", 0);
  return stretched(n, plan_random_uniform, low, onnx_float(n, "high", 1) - low);
}

static ir_node *bernoulli(onnx_node *n) {
  ir_node *p = ir_widen(onnx_input(n, 0));
  ir_node *u = node_of(plan_random_uniform(onnx_random_key(n), ir_dtype(p), *ir_shape(p)));
  return ir_cast(ir_binary(OP_LT, u, p), drawn_type(n).dtype);
}

static ir_node *multinomial(onnx_node *n) {
  ir_node *logits = onnx_ranked(n, 0, 2, 2);
  plan_shape each = PLAN_SHAPE(ir_dim(logits, 0), onnx_int(n, "sample_size", 1), ir_dim(logits, 1));
  logits = onnx_expand(ir_unsqueeze(logits, 1), each);
  return ir_cast(node_of(plan_random_categorical(onnx_random_key(n), value_of(logits))),
                 onnx_dtype_attribute(n, "dtype", PLAN_I32));
}

const onnx_op onnx_random_ops[] = {
    {"Bernoulli", "x", "dtype seed", bernoulli},
    {"Multinomial", "x", "dtype sample_size seed", multinomial},
    {"RandomNormal", "", "dtype mean scale seed shape", normal},
    {"RandomNormalLike", "t", "dtype mean scale seed", normal},
    {"RandomUniform", "", "dtype high low seed shape", uniform},
    {"RandomUniformLike", "t", "dtype high low seed", uniform},
    {0},
};
