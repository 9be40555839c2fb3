#include "runtime/plan.h"

#include "runtime/state/prepared.h"
#include "runtime/system/pool.h"
#include "runtime/workspace.h"

#include <gradplan/host.h>
#include <stdatomic.h>
#include <string.h>

const char *plan_version(void) { return GRADPLAN_VERSION; }

// An older image has no preparations. Its prepare steps become one, which no other plan shares.
static void make_one_preparation(plan_t *plan) {
  const image *whole = plan->image;
  int32_t *lists = ARENA_NEW(&plan->arena, int32_t, whole->variables.count + whole->buffers.count);
  image_preparation all = {.steps = plan->blocks[0].prepare, .bytes = whole->prepared_bytes};
  memcpy(&all.key, (const void *)&plan->token, sizeof(mem_blob *));
  for (int i = 0; i < whole->variables.count; i++)
    if (plan->variables[i].prepared) lists[all.variables.count++] = i;
  all.buffers.first = all.variables.count;
  for (int i = 0; i < whole->buffers.count; i++)
    if (plan->buffers[i].space == SPACE_PREPARED)
      lists[all.buffers.first + all.buffers.count++] = i;
  plan->preparations = arena_copy(&plan->arena, &all, sizeof all);
  plan->preparation_count = 1;
  plan->preparation_lists = lists;
}

static void clear_own_prepared(void *context) {
  const plan_t *plan = context;
  for (int i = 0; i < plan->preparation_count; i++) prepared_clear(&plan->own_prepared[i]);
}

static void attach_preparations(plan_t *plan) {
  image_section section = IMAGE_ADDED(plan->image, preparations);
  plan->preparations = image_items(plan->image, section);
  plan->preparation_count = (int)section.count;
  plan->preparation_lists = plan->lists;
  if (!section.count && plan->blocks[0].prepare.count) make_one_preparation(plan);
  plan->own_prepared = ARENA_NEW(&plan->arena, state_prepared, plan->preparation_count);
  arena_defer(&plan->arena, clear_own_prepared, plan);
}

// A variable that is prepared together with others is needed whenever one of those changes.
static void find_uses(plan_t *plan) {
  const image *whole = plan->image;
  bool *is_read = ARENA_NEW(&plan->arena, bool, whole->buffers.count);
  const image_step *first = plan->steps + plan->blocks[0].steps.first;
  for (const image_step *step = first; step < first + plan->blocks[0].steps.count; step++)
    for (int i = 0; i < step->buffers.count; i++)
      is_read[plan->lists[step->buffers.first + i]] = true;
  for (int p = 0; p < plan->preparation_count; p++) {
    image_range read = plan->preparations[p].variables;
    for (int i = 0; read.count > 1 && i < read.count; i++)
      is_read[plan->variables[plan->preparation_lists[read.first + i]].buffer] = true;
  }
  plan->uses = ARENA_NEW(&plan->arena, unsigned char, whole->variables.count);
  for (int i = 0; i < whole->variables.count; i++) {
    const image_tensor *v = &plan->variables[i];
    plan->uses[i] = v->assigned ? USE_WRITE : is_read[v->buffer] ? USE_READ : USE_NONE;
    plan->assigns |= v->assigned;
  }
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

  plan->token = prepared_token_new();
  if (!plan->token) arena_fail(&plan->arena, PLAN_OUT_OF_MEMORY, "out of memory for a plan");
  arena_defer(&plan->arena, prepared_token_retire, plan->token);
  attach_preparations(plan);
  find_uses(plan);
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
    if (plan->preparations[i].variables.count == 0) bytes += (size_t)plan->preparations[i].bytes;
  return bytes;
}
