// A plan of several sizes, as an export may hold: each size is a plan, and the feeds pick one.
#ifndef RUNTIME_SIZES_H
#define RUNTIME_SIZES_H

#include "runtime/plan.h"

#include <gradplan/export.h>

typedef struct plan_sizes {
  VEC(const plan_t *) plans; // two or more, from the least input to the most
  bool pads;
  VEC(plan_padding) paddings;
} plan_sizes;

typedef struct size_choice {
  int index;
  bool is_padded;
} size_choice;

// The size that has these feeds' shapes or, if the plan pads, the least that holds them. All else
// that can be wrong with a feed is left for that size's run to find.
plan_status sizes_choose(const plan_sizes *sizes, const plan_feed *feeds, size_t count,
                         size_choice *out_choice, plan_error *err);

// An input, used or not, or an output. NULL if the plan has none of that name.
const image_tensor *sizes_find_tensor(const plan_t *plan, bool is_input, const char *name);
// Whether `shape` is the tensor's, or falls short of it only along axes that differ between sizes.
bool sizes_can_hold(const plan_sizes *sizes, bool is_input, const char *name,
                    const plan_shape *tensor, const plan_shape *shape);

#endif
