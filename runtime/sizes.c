#include "runtime/sizes.h"

#include <stdio.h>
#include <string.h>

static const image_tensor *find(const plan_t *plan, const image_tensor *tensors,
                                image_section section, const char *name) {
  for (int64_t i = 0; name && i < section.count; i++)
    if (strcmp(plan->strings + tensors[i].name, name) == 0) return &tensors[i];
  return NULL;
}

const image_tensor *sizes_find_tensor(const plan_t *plan, bool is_input, const char *name) {
  if (!is_input) return find(plan, plan->outputs, plan->image->outputs, name);
  const image_tensor *input = find(plan, plan->inputs, plan->image->inputs, name);
  return input ? input : find(plan, plan->unused_inputs, plan->image->unused_inputs, name);
}

static ir_axes changing_axes(const plan_sizes *sizes, bool is_input, const char *name,
                             const plan_shape *shape) {
  ir_axes axes = 0;
  VEC_EACH (plan, sizes->plans) {
    const image_tensor *other = sizes_find_tensor(*plan, is_input, name);
    for (int i = 0; other && other->type.shape.rank == shape->rank && i < shape->rank; i++)
      if (other->type.shape.dims[i] != shape->dims[i]) axes |= axes_one(i);
  }
  return axes;
}

bool sizes_can_hold(const plan_sizes *sizes, bool is_input, const char *name,
                    const plan_shape *tensor, const plan_shape *shape) {
  if (shape->rank != tensor->rank) return false;
  ir_axes shorter = 0;
  for (int i = 0; i < shape->rank; i++) {
    if (shape->dims[i] < 0 || shape->dims[i] > tensor->dims[i]) return false;
    if (shape->dims[i] < tensor->dims[i]) shorter |= axes_one(i);
  }
  return !shorter || !(shorter & ~changing_axes(sizes, is_input, name, tensor));
}

// ---- Choosing ----

// The first feed whose shape this size doesn't take, or NULL.
static const plan_feed *misfit(const plan_sizes *sizes, const plan_t *plan, const plan_feed *feeds,
                               size_t count, bool padded) {
  for (const plan_feed *feed = feeds; feed < feeds + count; feed++) {
    const image_tensor *input = sizes_find_tensor(plan, true, feed->name);
    if (input &&
        !(padded ? sizes_can_hold(sizes, true, feed->name, &input->type.shape, &feed->shape)
                 : shape_equal(&input->type.shape, &feed->shape)))
      return feed;
  }
  return NULL;
}

// Names a feed that no size takes if there is one, and the shapes that it could have.
static plan_status refuse(const plan_sizes *sizes, const plan_feed *feeds, size_t count,
                          plan_error *err) {
  const plan_feed *blamed = misfit(sizes, VEC_LAST(sizes->plans), feeds, count, sizes->pads);
  bool fits_some = true;
  for (const plan_feed *feed = feeds; fits_some && feed < feeds + count; feed++) {
    fits_some = false;
    VEC_EACH (plan, sizes->plans) fits_some |= !misfit(sizes, *plan, feed, 1, sizes->pads);
    if (!fits_some) blamed = feed;
  }
  char known[200] = "";
  size_t at = 0;
  VEC_EACH (plan, sizes->plans) {
    const image_tensor *input = sizes_find_tensor(*plan, true, blamed->name);
    ir_label shape = input ? shape_text(&input->type.shape) : (ir_label){""};
    if (at < sizeof known && !strstr(known, shape.text))
      at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", at ? ", " : "", shape.text);
  }
  return error_set(err, PLAN_BAD_SHAPE,
                   "run: got %s for input \"%s\", which no size of the export %s%s; it has %s%s",
                   shape_text(&blamed->shape).text, blamed->name, sizes->pads ? "holds" : "takes",
                   fits_some ? " with the other feeds" : "", known, at < sizeof known ? "" : "...");
}

plan_status sizes_choose(const plan_sizes *sizes, const plan_feed *feeds, size_t count,
                         size_choice *out_choice, plan_error *err) {
  if (count && !feeds)
    return error_set(err, PLAN_INVALID_ARGUMENT, "run: the list of feeds is NULL");
  int matches = 0;
  for (int i = 0; i < sizes->plans.count; i++)
    if (!misfit(sizes, sizes->plans.items[i], feeds, count, false) && matches++ == 0)
      *out_choice = (size_choice){i};
  if (matches > 1) // an input may matter for its shape alone, so that no run would miss it
    return error_set(err, PLAN_BAD_NAME,
                     "run: the feeds fit %d sizes of the export; feed every input that differs",
                     matches);
  if (matches == 1) return PLAN_OK;
  for (int i = 0; sizes->pads && i < sizes->plans.count; i++) {
    *out_choice = (size_choice){i, true};
    if (!misfit(sizes, sizes->plans.items[i], feeds, count, true)) return PLAN_OK;
  }
  return refuse(sizes, feeds, count, err);
}

// ---- The public calls ----

const plan_t *plan_size_at(const plan_t *plan, size_t index) {
  if (!plan || !plan->sizes) return index == 0 ? plan : NULL;
  return index < (size_t)plan->sizes->plans.count ? plan->sizes->plans.items[index] : NULL;
}

const plan_t *plan_size_for(const plan_t *plan, const plan_feed *feeds, size_t feed_count,
                            plan_error *err) {
  if (!plan) error_set(err, PLAN_INVALID_ARGUMENT, "size: the plan is NULL");
  if (!plan || !plan->sizes) return plan;
  size_choice choice = {0};
  if (sizes_choose(plan->sizes, feeds, feed_count, &choice, err) != PLAN_OK) return NULL;
  return plan->sizes->plans.items[choice.index];
}
