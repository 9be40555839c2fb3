// How tensors pass between processes: in safetensors files, named ROLE/NAME, as in "output/y".
#ifndef BENCH_TENSORS_H
#define BENCH_TENSORS_H

#include <gradplan.h>
#include <jansson.h>

// Tensors on their way to a file. A zeroed list is empty.
typedef struct tensor_list {
  plan_feed *items;
  size_t count;
} tensor_list;

size_t tensor_bytes(plan_dtype dtype, plan_shape shape);
json_t *shape_to_json(plan_shape shape);

// Returns the list's own memory for the tensor, to fill in.
void *tensors_add(tensor_list *list, const char *role, plan_tensor_info info);
// Adds a case's inputs, and its state's params and buffers: all that a peer needs to run it.
bool tensors_add_data(tensor_list *list, const plan_feed *feeds, size_t feed_count, plan_graph *g,
                      const plan_state *state, plan_error *err);
// Adds all of a file's, which have their roles already.
bool tensors_load(tensor_list *list, const plan_file *file, plan_error *err);
bool tensors_save(const tensor_list *list, const char *path, plan_error *err);
void tensors_clear(tensor_list *list);

// Compares every tensor of one file with its namesake in another. Returns NULL if they agree, or
// else a string that says how they differ. *out_error is the largest error of an output, over its
// largest magnitude or `least_scale`. An `l2_tolerance` other than 0 replaces the usual bound on
// that.
json_t *tensors_compare(const char *expected_path, const char *actual_path, double least_scale,
                        double l2_tolerance, double *out_error);

#endif
