// A recipe: the body of a loop nest, as what happens at one position, in scalars.
//
// A generator describes a kernel's work once, at a symbolic position, in a template of the kernel
// IR. A target's scheduler reads that to see how memory is walked, chooses the loops, and makes
// vector instances of it.
#ifndef CODEGEN_COMMON_RECIPE_H
#define CODEGEN_COMMON_RECIPE_H

#include "codegen/kir/kir.h"

#define RECIPE_MAX_AXES 20

// Instead of a pass: once for each row, after the last pass over it.
#define RECIPE_AFTER_ROW (-1)

typedef enum effect_kind { EFFECT_STORE, EFFECT_REDUCE, EFFECT_KEEP, EFFECT_CHECK } effect_kind;

typedef struct effect {
  effect_kind kind;
  int pass;
  kir_value *value;
  const kir_memory *memory; // where a store goes, or a check's report
  kir_index index;
  ir_op combiner;
  int64_t check_number, check_count;
} effect;

typedef struct recipe {
  kir_function *k;
  kir_block *block;
  kir_value *axes[RECIPE_MAX_AXES];
  VEC(effect) effects;
  int passes;
} recipe;

// ---- Describing. Within a pass, every load comes before any store. ----

// An elementwise op of the graph. Unused operands are NULL.
kir_value *recipe_math(kir_function *k, ir_op op, plan_dtype dtype, kir_value *const args[3]);
void recipe_store(recipe *b, int pass, const kir_memory *memory, kir_index index, kir_value *value);
// Combines `value` over the row. The result is for later passes.
kir_value *recipe_reduce(recipe *b, int pass, ir_op combiner, kir_value *value);
// `value`, for later passes to read back instead of computing it again.
kir_value *recipe_keep(recipe *b, int pass, kir_value *value);
// Reports to `status` as check `number` if `value` is outside [0, count).
void recipe_check(recipe *b, int pass, const kir_memory *status, kir_value *value, int number,
                  int64_t count);

// ---- Making instances ----

typedef struct instance {
  const recipe *recipe;
  const kir_index *at; // by axis; one of them may be a vector
  // Gives the value of a KIR_RESULT.
  kir_value *(*result)(struct instance *in, int effect_number);
  void *context;
  kir_value *mask;    // the lanes that are positions of the nest, or NULL for all
  kir_value **values; // by the template's values, from its first id
  kir_index **indices;
} instance;

instance instance_new(const recipe *b, const kir_index *at);
// The instance's version of a template value or index, emitted at first need.
kir_value *instance_value(instance *in, kir_value *v);
kir_index instance_index(instance *in, const kir_index *index);
// Uses `value` for a template value.
void instance_set(instance *in, const kir_value *v, kir_value *value);
// Emits a check effect on `value`, its instance.
void instance_check(kir_function *k, const effect *check, kir_value *value);

#endif
