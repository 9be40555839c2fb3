#include "codegen/cpu/scores.h"

#include <math.h>

// A count of keys is rounded up to this. More allow wider vectors, and waste more past the last
// key.
#define KEY_GRANULE 32

kir_value *scores_row_value(const attention_unit *u, recipe *b, const ir_node *node, kir_index row,
                            kir_index column) {
  evaluation e = launch_evaluation(u->generator, b);
  kir_index at[PLAN_MAX_RANK];
  attention_at_row(u, row, column, at);
  return evaluate(&e, node, at, NULL);
}

kir_value *scores_key_value(const attention_unit *u, recipe *b, const ir_node *node, kir_index key,
                            kir_index column) {
  evaluation e = launch_evaluation(u->generator, b);
  kir_index at[PLAN_MAX_RANK];
  attention_at_key(u, key, column, at);
  return evaluate(&e, node, at, NULL);
}

kir_value *scores_finish(const attention_unit *u, recipe *b, kir_value *x, kir_index row,
                         kir_index key) {
  kir_function *k = b->k;
  x = attention_math(k, OP_MUL, x, kir_real(k, x->dtype, u->node->value.real));
  if (u->of.bias) {
    kir_value *bias = scores_row_value(u, b, u->of.bias, row, key);
    x = attention_biased(k, u->node, attention_math(k, OP_ADD, x, bias), bias);
  }
  if (!u->node->attrs->causal) return x;
  kir_value *visible = kir_binary(k, OP_LE, kir_index_value(k, key, PLAN_I32),
                                  kir_index_value(k, attention_last_key(u, row), PLAN_I32));
  return kir_select(k, visible, x, kir_real(k, x->dtype, -INFINITY));
}

span scores_whole_vectors(const attention_unit *u, kir_index first, kir_index count, int64_t most) {
  kir_function *k = u->k;
  kir_index granules = kir_div(k, kir_plus(count, KEY_GRANULE - 1), KEY_GRANULE);
  span keys = span_of(most);
  keys.count = kir_min(k, kir_add_scaled(k, kir_fixed(0), granules, KEY_GRANULE),
                       kir_add_scaled(k, kir_fixed(u->of.keys), first, -1));
  for (int64_t length = KEY_GRANULE; length < most && length <= KIR_MAX_LANES;
       length += KEY_GRANULE)
    span_allow(&keys, length);
  if (u->of.keys % most) span_allow(&keys, u->of.keys % most);
  return keys;
}
