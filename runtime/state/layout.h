// Reading a tensor back from where it lies in another order.
#ifndef RUNTIME_STATE_LAYOUT_H
#define RUNTIME_STATE_LAYOUT_H

#include "ir/base/memory.h"
#include "ir/image.h"

// Copies the elements to the row-major `out_data`. A layout of rank 0 is row-major itself. The
// blob may have any alignment, and if it is mapped, its pages are given back.
void layout_copy_out(const mem_blob *from, const image_layout *layout, const ir_type *type,
                     void *out_data);

#endif
