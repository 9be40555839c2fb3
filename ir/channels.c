#include "ir/channels.h"

// How many nodes one search may visit.
#define SEARCH_BUDGET 64

bool ir_brings_channels_forward(const ir_node *x) {
  int rank = ir_rank(x);
  if (x->op != OP_PERMUTE || rank < 4 || ir_dim(x, 1) < IR_MIN_CHANNELS_LAST) return false;
  for (int i = 0; i < rank; i++)
    if (x->attrs->order[i] != (i == 1 ? rank - 1 : i - (i > 1))) return false;
  return true;
}

static bool search(const ir_node *x, int *budget) {
  if (--*budget < 0 || ir_rank(x) < 3 || ir_dim(x, 1) < IR_MIN_CHANNELS_LAST) return false;
  if (x->op == OP_CONV || x->op == OP_CONV_INPUT || ir_brings_channels_forward(x)) return true;
  bool keeps_shape = ir_class_of(x) == CLASS_ELEMENTWISE || ir_class_of(x) == CLASS_COMPOSITE;
  for (int i = 0; keeps_shape && i < x->input_count; i++)
    if (shape_equal(ir_shape(x), ir_shape(x->inputs[i])) && search(x->inputs[i], budget))
      return true;
  return false;
}

bool ir_seems_channels_last(const ir_node *x) { return search(x, &(int){SEARCH_BUDGET}); }
