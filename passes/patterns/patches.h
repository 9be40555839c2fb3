// Sees a chain of views as windows over a tensor, however its axes have been merged and reordered.
#ifndef PASSES_PATTERNS_PATCHES_H
#define PASSES_PATTERNS_PATCHES_H

#include "ir/build.h"

// The view is made of strands, each running along one axis of the source: over its elements or
// window positions, or over a window's taps. A strand's label is that axis, plus TAPS for taps.
#define TAPS PLAN_MAX_RANK
#define MAX_STRANDS (2 * PLAN_MAX_RANK + 1)

// Strands in row-major order. Those of length 1 are left out.
typedef struct strands {
  int count, labels[MAX_STRANDS];
  int64_t lengths[MAX_STRANDS];
} strands;

typedef struct patches {
  ir_node *source;
  strands strands;
  ir_axes windowed; // the source's axes that have a window
  bool unfolded;    // by an unfold, and not only by a reshape
  struct patch_window {
    int64_t size, stride, dilation, before, after;
  } windows[PLAN_MAX_RANK];
} patches;

// Whether `view` is windows over some tensor, with any padding holding `padding`.
bool patches_find(ir_node *view, double padding, patches *out_patches);

void strands_add(strands *s, int label, int64_t length);
// Those that make up the `axes` of a view of this shape.
strands strands_of_axes(const strands *all, const plan_shape *shape, ir_axes axes);
// `x`, whose elements are in the order `from`, in the order `to` and with this shape.
ir_node *strands_rearrange(ir_node *x, const strands *from, const strands *to,
                           const plan_shape *shape);

// The windows alone, in the order of the source's axes.
ir_window patches_window(const patches *p);

#endif
