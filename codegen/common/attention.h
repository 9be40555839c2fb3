// What every target's attention kernels share: finding a task's operands, and joining the parts of
// a softmax whose keys were split between tasks.
#ifndef CODEGEN_COMMON_ATTENTION_H
#define CODEGEN_COMMON_ATTENTION_H

#include "codegen/common/launch.h"
#include "ir/attention.h"

// The work of a step is cut into *units*: the heads of q, or with few queries, the groups of them
// that share keys. A unit's *rows* are the queries of its heads, one head after another.
typedef struct attention_unit {
  generator *generator;
  const ir_node *node;
  ir_attention of;
  int64_t count, heads, rows; // the step's units, and what each has

  // Those of a kernel's task.
  kir_function *k;
  kir_index number, batch[PLAN_MAX_RANK];
  kir_index position, end; // of the first query, and of the keys that count
} attention_unit;

attention_unit attention_units(generator *g);
// Makes it unit `number`, in a kernel.
void attention_enter(attention_unit *u, kir_function *k, kir_index number);

// The half float that the operands come from and the results are rounded to, or else the node's own
// dtype. Rounding the weights to it loses little more.
plan_dtype attention_precision(const attention_unit *u);

// Coordinates in q, dy, the bias or the result; and in k or v.
void attention_at_row(const attention_unit *u, kir_index row, kir_index column, kir_index *out_at);
void attention_at_key(const attention_unit *u, kir_index key, kir_index column, kir_index *out_at);
// The last key that a row sees under a causal mask.
kir_index attention_last_key(const attention_unit *u, kir_index row);

// How many of `blocks` go to `part`, if each of `parts` takes one in turn.
static inline kir_index attention_share(kir_function *k, kir_index blocks, kir_index part,
                                        int64_t parts) {
  return kir_div(k, kir_add_scaled(k, kir_plus(blocks, parts - 1), part, -1), parts);
}

// ---- Keys that are split between tasks ----

// For each row, each part leaves its highest score, and its sums of exp(score - that) and of that
// times the values.
typedef enum attention_partial {
  PARTIAL_PEAK,
  PARTIAL_TOTAL,
  PARTIAL_SUMS,
  PARTIALS
} attention_partial;

typedef struct attention_parts {
  const attention_unit *unit;
  int64_t count;
  int buffers[PARTIALS]; // none for one part
} attention_parts;

attention_parts attention_parts_new(const attention_unit *u, int64_t count);

typedef struct attention_place {
  const kir_memory *memory;
  kir_index index;
} attention_place;

// Where the unit's task for `part` stores something of a row. Only the sums have columns.
attention_place attention_partial_at(const attention_parts *parts, attention_partial what,
                                     kir_index part, kir_index row, kir_index column);

// The nest that joins them has this shape, of which axis 0 is reduced. Its context is the parts.
plan_shape attention_join_shape(const attention_parts *parts);
void describe_attention_join(recipe *b, const kir_index *at, void *context);

// ---- In a recipe ----

kir_value *attention_math(kir_function *k, ir_op op, kir_value *a, kir_value *b);
// The score that is `sum` once it has `bias` added, by the node's rule. It serves outside one too.
kir_value *attention_biased(kir_function *k, const ir_node *node, kir_value *sum, kir_value *bias);
// exp(x - peak). Where nothing has been seen, the peak is -inf, and this is 0.
kir_value *attention_weight(kir_function *k, kir_value *x, kir_value *peak);
// 1 / total; or for a row that saw nothing, what the node's rule asks.
kir_value *attention_factor(kir_function *k, const ir_node *node, kir_value *total);

#endif
