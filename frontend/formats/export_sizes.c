// What the entries of one export must have in common, and how they must differ.
#include "frontend/formats/exporting.h"
#include "ir/base/map.h"
#include "ir/base/reserved.h"

#include <string.h>

// ---- Inputs and outputs ----

static void check_present(arena *a, const plan_t *plan, const plan_t *other, bool is_input) {
  const image_tensor *tensors = is_input ? plan->inputs : plan->outputs;
  int64_t count = is_input ? plan->image->inputs.count : plan->image->outputs.count;
  const char *role = is_input ? "input" : "output";
  for (const image_tensor *t = tensors; t < tensors + count; t++) {
    const char *name = plan->strings + t->name;
    const image_tensor *found = sizes_find_tensor(other, is_input, name);
    if (!found)
      arena_fail(a, PLAN_BAD_NAME, "export: only some of the sizes have the %s \"%s\"", role, name);
    if (found->type.dtype != t->type.dtype)
      arena_fail(a, PLAN_BAD_DTYPE, "export: the %s \"%s\" is %s in one size, and %s in another",
                 role, name, plan_dtype_name(t->type.dtype), plan_dtype_name(found->type.dtype));
  }
}

static bool shapes_differ(const plan_t *plan, const image_tensor *inputs, int64_t count,
                          const plan_t *other) {
  for (const image_tensor *t = inputs; t < inputs + count; t++) {
    const image_tensor *found = sizes_find_tensor(other, true, plan->strings + t->name);
    if (found && !shape_equal(&found->type.shape, &t->type.shape)) return true;
  }
  return false;
}

static void check_pair(arena *a, const plan_t *const *plans, int first, int second) {
  const plan_t *x = plans[first], *y = plans[second];
  for (int is_input = 0; is_input < 2; is_input++) {
    check_present(a, x, y, is_input);
    check_present(a, y, x, is_input);
  }
  if (!shapes_differ(x, x->inputs, x->image->inputs.count, y) &&
      !shapes_differ(x, x->unused_inputs, x->image->unused_inputs.count, y))
    arena_fail(a, PLAN_BAD_SHAPE,
               "export: the inputs of sizes %d and %d have the same shapes, so no feeds could "
               "choose between them",
               first, second);
}

static int64_t input_bytes(const plan_t *plan) {
  int64_t bytes = 0;
  for (int i = 0; i < plan->image->inputs.count; i++)
    bytes = saturating_sum(bytes, ir_type_bytes(&plan->inputs[i].type));
  for (int i = 0; i < plan->image->unused_inputs.count; i++)
    bytes = saturating_sum(bytes, ir_type_bytes(&plan->unused_inputs[i].type));
  return bytes;
}

// ---- Padding ----

plan_padding plan_padding_of(const char *input, double value) {
  return (plan_padding){input, value};
}

static void add_padding(exporting *job, const plan_padding *padding) {
  arena *a = &job->arena;
  if (USES_RESERVED(padding))
    arena_fail(a, PLAN_INVALID_ARGUMENT, "export: " RESERVED_MESSAGE("a padding"));
  const image_tensor *input = sizes_find_tensor(job->sizes.plans.items[0], true, padding->input);
  if (!input)
    arena_fail(a, PLAN_BAD_NAME, "export: there is no input \"%s\" to pad",
               padding->input ? padding->input : "(NULL)");
  plan_dtype dtype = input->type.dtype;
  if (!dtype_is_float(dtype) &&
      (double)ir_scalar_of(dtype, padding->value).integer != padding->value)
    arena_fail(a, PLAN_BAD_DTYPE, "export: input \"%s\" is %s, which cannot hold its padding",
               padding->input, plan_dtype_name(dtype));
  VEC_PUSH(a, job->sizes.paddings, *padding);
}

static void add_paddings(exporting *job) {
  const plan_export_options *how = &job->how;
  if (how->padding_count && (!how->pad || !how->paddings))
    arena_fail(&job->arena, PLAN_INVALID_ARGUMENT, "export: paddings need a list, and `pad`");
  if (how->pad && job->count == 1)
    arena_fail(&job->arena, PLAN_INVALID_ARGUMENT,
               "export: padding needs two sizes or more, which show the axes that may be padded");
  job->sizes.pads = how->pad;
  for (size_t i = 0; i < how->padding_count; i++) add_padding(job, &how->paddings[i]);
}

void export_arrange_sizes(exporting *job) {
  const plan_t **plans = job->sizes.plans.items;
  int count = job->sizes.plans.count;
  for (int i = 1; i < count; i++)
    for (int j = 0; j < i; j++) check_pair(&job->arena, plans, j, i);
  for (int i = 1; i < count; i++) { // equals stay in the caller's order, which qsort may not do
    const plan_t *plan = plans[i];
    int at = i;
    for (; at > 0 && input_bytes(plans[at - 1]) > input_bytes(plan); at--)
      plans[at] = plans[at - 1];
    plans[at] = plan;
  }
  add_paddings(job);
}

// ---- Variables ----

typedef struct variable {
  const image_tensor *tensor;
  const mem_blob *data;
} variable;

static void check_same(arena *a, const char *name, const variable *first, const variable *second) {
  const image_tensor *x = first->tensor, *y = second->tensor;
  if (!ir_type_equal(&x->type, &y->type))
    arena_fail(a, PLAN_BAD_SHAPE,
               "export: the variable \"%s\" is %s in one size and %s in another, but all sizes run "
               "on one state",
               name, ir_type_text(&x->type).text, ir_type_text(&y->type).text);
  if (x->init != y->init || first->data != second->data || x->init_range[0] != y->init_range[0] ||
      x->init_range[1] != y->init_range[1])
    arena_fail(a, PLAN_INVALID_ARGUMENT,
               "export: the sizes start the variable \"%s\" from different values", name);
}

void export_check_variables(exporting *job) {
  arena *a = &job->arena;
  map known = {0};
  VEC_EACH (size, job->sizes.plans) {
    const plan_t *plan = *size;
    for (int i = 0; i < plan->image->variables.count; i++) {
      const image_tensor *tensor = &plan->variables[i];
      const char *name = plan->strings + tensor->name;
      variable v = {tensor, tensor->blob < 0 ? NULL : plan->blobs[tensor->blob]};
      const variable *first = map_get_name(&known, name);
      if (first)
        check_same(a, name, first, &v);
      else
        map_put_name(a, &known, name, arena_copy(a, &v, sizeof v));
    }
  }
}
