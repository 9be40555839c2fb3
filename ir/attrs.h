// The compile-time parameters of a node. The op table says which an op uses; the rest stay zero.
#ifndef IR_ATTRS_H
#define IR_ATTRS_H

#include "ir/base/arena.h"
#include "ir/type.h"

// A function of the host program's, run as a step of a plan. Tensors are row-major; `types` lists
// the operands' types and then the results'.
typedef struct ir_host {
  plan_status (*run)(const void *context, const ir_type *types, void *const *tensors,
                     plan_error *err);
  mem_blob *context; // its bytes are passed to `run`
} ir_host;

typedef struct ir_attrs {
  const char *name;
  int64_t axis, count, groups;
  ir_axes axes;
  bool trained, masked_zero, causal, split_ties, reverse, remat;
  bool drops, asserts;
  bool upper, unit_diagonal, transposed;
  // A collective that an optimizer recorded; a statistic of the batch, which may span the ranks.
  bool implicit, synchronized;
  int64_t order[PLAN_MAX_RANK], start[PLAN_MAX_RANK], step[PLAN_MAX_RANK];
  ir_window window;
  int64_t carried, scanned;
  const struct ir_graph *body[2];
  int64_t init; // a plan_init_kind
  double init_range[2];
  mem_blob *data;
  ir_host host;
} ir_attrs;

extern const ir_attrs ir_no_attrs;

// The plain fields by name, so that printing, parsing and comparing need no case for each op.
typedef enum ir_field_kind { FIELD_FLAG, FIELD_AXES, FIELD_INTEGERS, FIELD_REALS } ir_field_kind;

typedef struct ir_field {
  const char *name;
  ir_field_kind kind;
  size_t offset, size;
} ir_field;

extern const ir_field ir_fields[];
extern const int ir_field_count;

uint64_t ir_attrs_hash(const ir_attrs *attrs);
bool ir_attrs_equal(const ir_attrs *a, const ir_attrs *b);
// A copy in `a`, with its own name and its own references to blobs. Bodies are shared.
ir_attrs *ir_attrs_copy(arena *a, const ir_attrs *attrs);

#endif
