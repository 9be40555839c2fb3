// The interior of a nest: the positions at which no narrow padding is read, as are nearly all of a
// stencil's, nor a thin part that is padded to the whole. Its body needs no masks and no selects.
#ifndef CODEGEN_CPU_INTERIOR_H
#define CODEGEN_CPU_INTERIOR_H

#include "codegen/common/nest.h"

// Whether it has a border along one of the recipe's axes.
bool interior_is_bounded(const recipe *b, int axis);
// Whether all the lanes of an instance at the start of its row are in it, all along that row, as a
// scalar. NULL if there is no such padding.
kir_value *interior_holds(const nest *n, instance *in, int lanes);
// Makes a new instance one of the interior.
void interior_assume(instance *in);

#endif
