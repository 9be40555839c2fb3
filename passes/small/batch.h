// Finds the batches in a control node: the classes of axes along which it is many independent
// programs. A vmap makes them, and they arrive ready made from JAX.
#ifndef PASSES_SMALL_BATCH_H
#define PASSES_SMALL_BATCH_H

#include "passes/small/program.h"

typedef struct batch_axis {
  int class;
  int64_t size;
  const bool *summed, *starts_sum; // as in program_batch
} batch_axis;

typedef struct batch_choices {
  batch_axis axes[MOST_BATCH_AXES]; // those that the most elements lie along
  int count;
  const bool *selects; // as in program_batch
} batch_choices;

// The tree is of one control node, and has its classes.
batch_choices batch_find(const tree *t);

#endif
