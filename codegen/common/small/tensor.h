// The tensors of a fused node's program, while its kernel is built: each is an array of kernel IR
// values, or a place in memory, or both.
//
// In a batch an item is a vector, with a lane for each position, or a scalar that they share.
// Otherwise it is a scalar, which may be one lane of a vector: see tensor_pack.
#ifndef CODEGEN_COMMON_SMALL_TENSOR_H
#define CODEGEN_COMMON_SMALL_TENSOR_H

#include "codegen/common/launch.h"
#include "ir/small.h"

typedef struct emitter {
  generator *generator;
  kir_function *k;
  const small_kernel *kernel;
  kir_index thread; // which of `threads` this is, where each has its own part of a workspace
  int64_t threads;
  kir_value *active; // the lanes that take the current branch or turn; NULL for all
  int homes;
  int workspaces[DTYPE_COUNT]; // buffers, or 0
  VEC(kir_value *) sums;       // that may become FMAs
} emitter;

typedef struct place {
  const kir_memory *memory; // NULL if there is no place
  kir_index origin;
  int64_t strides[PLAN_MAX_RANK];
  int home; // tells the pieces of written memory apart; 0 for an operand of the kernel
} place;

typedef struct tensor {
  const ir_type *type;
  kir_value **items; // in row-major order, or NULL
  place at;
  bool owned; // its place is a whole home, which its last user may write over
} tensor;

static inline int64_t tensor_count(const tensor *t) { return shape_count(&t->type->shape); }
tensor tensor_new(const emitter *e, const ir_type *type);
// How far element number `flat` of a shape lies along `strides`.
int64_t tensor_offset(const plan_shape *shape, const int64_t *strides, int64_t flat);

// ---- Vectors ----

// Elements that are computed at once: `count` of them from `first`, `stride` apart.
typedef struct group {
  int64_t first, stride;
  int count;
} group;

typedef VEC(group) group_list;

// Runs along `axis`, or with -1, single elements.
group_list tensor_groups(const emitter *e, const plan_shape *shape, int axis);
// A group's items as one value: a vector, or a scalar if they are all the same. It takes the fewest
// shuffles that it can, and none if they are the lanes of one vector already.
kir_value *tensor_pack(const emitter *e, kir_value *const *items, group g);
void tensor_unpack(const emitter *e, kir_value *x, kir_value **out_items, group g);

// ---- Memory ----

// Loads it, unless it has items.
kir_value **tensor_items(const emitter *e, const tensor *t);
// New memory, with a copy for each lane.
place tensor_new_home(emitter *e, const ir_type *type);
// `t`, stored somewhere if it has no place.
tensor tensor_in_memory(emitter *e, tensor t);
// These write only the active lanes. The two places of a copy must not overlap.
void tensor_store_item(const emitter *e, const place *to, kir_index offset, kir_value *x);
void tensor_store(const emitter *e, const place *to, const tensor *t);

#endif
