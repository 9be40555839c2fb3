#include "runtime/plan.h"

#include "runtime/system/pool.h"
#include "runtime/weights.h"
#include "runtime/workspace.h"

#include <gradplan/host.h>
#include <stdatomic.h>

const char *plan_version(void) { return GRADPLAN_VERSION; }

static void leave_pool(void *plan) {
  (void)plan;
  pool_release();
}

void plan_attach(plan_t *plan, const image *whole) {
  plan->image = whole;
  plan->buffers = image_items(whole, whole->buffers);
  plan->inputs = image_items(whole, whole->inputs);
  plan->unused_inputs = image_items(whole, whole->unused_inputs);
  plan->outputs = image_items(whole, whole->outputs);
  plan->variables = image_items(whole, whole->variables);
  plan->blocks = image_items(whole, whole->blocks);
  plan->steps = image_items(whole, whole->steps);
  plan->lists = image_items(whole, whole->lists);
  plan->products = image_items(whole, whole->products);
  plan->checks = image_items(whole, whole->checks);
  plan->reports = image_items(whole, whole->reports);
  plan->strings = image_items(whole, whole->strings);

  weights_attach(plan);
  pool_retain();
  arena_defer(&plan->arena, leave_pool, plan);
}

void plan_free(plan_t *plan) {
  if (!plan) return;
  for (int i = 0; i < PLAN_SPARE_RUNNERS; i++) plan_runner_free(atomic_load(&plan->spare[i]));
  workspace_forget(plan);
  arena_free(&plan->arena);
  mem_free(plan);
}

const char *plan_describe(const plan_t *plan) { return plan ? plan->description : "(no plan)"; }

plan_stats plan_get_stats(const plan_t *plan) { return plan ? plan->stats : (plan_stats){0}; }

uint64_t plan_allocation_count(void) { return mem_allocation_count(); }

size_t plan_input_count(const plan_t *plan) { return plan ? (size_t)plan->image->inputs.count : 0; }
size_t plan_output_count(const plan_t *plan) {
  return plan ? (size_t)plan->image->outputs.count : 0;
}

static plan_tensor_info info_of(const plan_t *plan, const image_tensor *tensor) {
  return (plan_tensor_info){plan->strings + tensor->name, tensor->type.dtype, tensor->type.shape};
}

plan_tensor_info plan_input_info(const plan_t *plan, size_t index) {
  return index < plan_input_count(plan) ? info_of(plan, &plan->inputs[index])
                                        : (plan_tensor_info){0};
}

plan_tensor_info plan_output_info(const plan_t *plan, size_t index) {
  return index < plan_output_count(plan) ? info_of(plan, &plan->outputs[index])
                                         : (plan_tensor_info){0};
}

size_t plan_own_bytes(const plan_t *plan) {
  size_t bytes = sizeof *plan + arena_size(&plan->arena);
  for (int i = 0; i < plan->image->buffers.count; i++) {
    const image_buffer *buffer = &plan->buffers[i];
    if (buffer->space == SPACE_CONSTANT && plan->blobs[buffer->offset]->references == 1)
      bytes += (size_t)buffer->bytes;
  }
  for (int i = 0; i < plan->preparation_count; i++)
    if (plan->preparations[i].variables.count == 0 && !plan->prepared[i].constant)
      bytes += (size_t)plan->preparations[i].bytes;
  return bytes;
}
