// Writing tensors for another process, and checking one contestant's against the interpreter's.
#include "tensors.h"

#include "recording.h"
#include "util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A training step's gradients are compared in the L2 norm, and loosely: when rounding puts one
// activation on the other side of a ReLU or a max, its whole term comes or goes. In mlp-step, one
// such term is over 1% of a gradient.
#define MOMENT_TOLERANCE 3e-2

size_t tensor_bytes(plan_dtype dtype, plan_shape shape) {
  return (size_t)plan_shape_count(shape) * plan_dtype_size(dtype);
}

json_t *shape_to_json(plan_shape shape) {
  json_t *dims = json_array();
  for (int i = 0; i < shape.rank; i++) json_array_append_new(dims, json_integer(shape.dims[i]));
  return dims;
}

// ---- Writing ----

void *tensors_add(tensor_list *list, const char *role, plan_tensor_info info) {
  plan_feed *items = allocate(list->count + 1, sizeof *items);
  if (list->count) memcpy(items, list->items, list->count * sizeof *items);
  free(list->items);
  list->items = items;
  size_t capacity = strlen(role) + strlen(info.name) + sizeof "/";
  char *name = allocate(capacity, 1);
  snprintf(name, capacity, "%s%s%s", role, *role ? "/" : "", info.name);
  void *data = allocate(tensor_bytes(info.dtype, info.shape), 1);
  items[list->count++] = plan_feed_of(name, info.dtype, info.shape, data);
  return data;
}

bool tensors_add_data(tensor_list *list, const plan_feed *feeds, size_t feed_count, plan_graph *g,
                      const plan_state *state, plan_error *err) {
  for (const plan_feed *x = feeds; x < feeds + feed_count; x++)
    memcpy(tensors_add(list, "input", (plan_tensor_info){x->name, x->dtype, x->shape}), x->data,
           tensor_bytes(x->dtype, x->shape));
  for (size_t i = 0; i < plan_state_count(state); i++) {
    plan_tensor_info info = plan_state_info(state, i);
    if (strncmp(info.name, OPTIMIZER_PREFIX, strlen(OPTIMIZER_PREFIX)) == 0) continue;
    bool is_param = plan_params_of(plan_find_variable(g, info.name), NULL, 0) > 0;
    void *data = tensors_add(list, is_param ? "param" : "buffer", info);
    if (plan_state_read(state, info.name, info.dtype, info.shape, data, err) != PLAN_OK)
      return false;
  }
  return true;
}

bool tensors_load(tensor_list *list, const plan_file *file, plan_error *err) {
  for (size_t i = 0; i < plan_file_count(file); i++) {
    plan_tensor_info t = plan_file_info(file, i);
    if (plan_file_read(file, t.name, t.dtype, t.shape, tensors_add(list, "", t), err) != PLAN_OK)
      return false;
  }
  return true;
}

bool tensors_save(const tensor_list *list, const char *path, plan_error *err) {
  return plan_file_write(path, list->items, list->count, NULL, err) == PLAN_OK;
}

void tensors_clear(tensor_list *list) {
  for (size_t i = 0; i < list->count; i++) {
    free((void *)list->items[i].name);
    free((void *)list->items[i].data);
  }
  free(list->items);
  *list = (tensor_list){0};
}

// ---- Comparing ----

typedef struct comparison {
  plan_file *expected, *actual;
  double least_scale, l2_tolerance;
  double worst; // the largest error of an output so far
} comparison;

static bool measure(const comparison *c, plan_tensor_info t, plan_difference *out_difference,
                    plan_error *err) {
  size_t bytes = tensor_bytes(t.dtype, t.shape);
  void *want = allocate(bytes, 1), *got = allocate(bytes, 1);
  bool done = plan_file_find(c->actual, t.name).dtype == t.dtype &&
              plan_file_read(c->expected, t.name, t.dtype, t.shape, want, err) == PLAN_OK &&
              plan_file_read(c->actual, t.name, t.dtype, t.shape, got, err) == PLAN_OK &&
              plan_compare_tensors(t.dtype, t.shape, got, want, 0, c->least_scale, out_difference,
                                   err) == PLAN_OK;
  free(want);
  free(got);
  return done;
}

static json_t *compare_tensor(comparison *c, plan_tensor_info t) {
  int role = (int)strcspn(t.name, "/");
  const char *name = t.name + role + 1;
  if (!plan_file_find(c->actual, t.name).name)
    return text_of("the %.*s '%s' is missing", role, t.name, name);
  plan_difference d;
  if (!measure(c, t, &d, NULL))
    return text_of("the %.*s '%s' differs from the reference's in dtype or shape", role, t.name,
                   name);
  bool is_moment = strncmp(t.name, "moment/", strlen("moment/")) == 0;
  if (!is_moment) c->worst = fmax(c->worst, d.error);
  double l2_tolerance = is_moment ? MOMENT_TOLERANCE : c->l2_tolerance;
  bool by_norm = l2_tolerance > 0;
  if (by_norm ? d.l2_error <= l2_tolerance : d.first < 0) return NULL;
  return text_of("wrong result: the %.*s '%s' is off the reference's by %.2g, and %.0e is allowed",
                 role, t.name, name, by_norm ? d.l2_error : d.error,
                 by_norm ? l2_tolerance : d.tolerance);
}

json_t *tensors_compare(const char *expected_path, const char *actual_path, double least_scale,
                        double l2_tolerance, double *out_error) {
  plan_error err;
  comparison c = {plan_file_open(expected_path, &err), plan_file_open(actual_path, &err),
                  least_scale, l2_tolerance};
  json_t *problem = c.expected && c.actual ? NULL : text_of("%s", err.message);
  for (size_t i = 0; !problem && i < plan_file_count(c.expected); i++)
    problem = compare_tensor(&c, plan_file_info(c.expected, i));
  plan_file_close(c.expected);
  plan_file_close(c.actual);
  *out_error = c.worst;
  return problem;
}
