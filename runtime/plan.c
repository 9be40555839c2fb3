#include "runtime/plan.h"

#include "runtime/system/pool.h"

#include <gradplan/host.h>
#include <stdatomic.h>

const char *plan_version(void) { return GRADPLAN_VERSION; }

// A token's one byte says whether its plan still exists.
static _Atomic bool *token_flag(const mem_blob *token) { return (_Atomic bool *)token->bytes; }

bool plan_token_is_live(const mem_blob *token) { return atomic_load(token_flag(token)); }

static void retire_token(void *token) {
  atomic_store(token_flag(token), false);
  mem_blob_release(token);
}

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
  for (int i = 0; i < whole->variables.count; i++) plan->assigns |= plan->variables[i].assigned;

  plan->token = mem_blob_new(&(bool){true}, sizeof(bool));
  if (!plan->token) arena_fail(&plan->arena, PLAN_OUT_OF_MEMORY, "out of memory for a plan");
  arena_defer(&plan->arena, retire_token, plan->token);
  pool_retain();
  arena_defer(&plan->arena, leave_pool, plan);
}

void plan_free(plan_t *plan) {
  if (!plan) return;
  for (int i = 0; i < PLAN_SPARE_RUNNERS; i++) plan_runner_free(atomic_load(&plan->spare[i]));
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
