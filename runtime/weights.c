#include "runtime/weights.h"

#include <string.h>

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

static tensor_use use_by(const image_step *step) {
  return step->kind == RUN_KERNEL || step->kind == RUN_COPY ? USE_IN_KERNELS : USE_READ;
}

// Raises the use of each buffer that the steps read to theirs.
static void note_uses(const plan_t *plan, image_range steps, unsigned char *uses) {
  for (int s = steps.first; s < steps.first + steps.count; s++) {
    const image_step *step = &plan->steps[s];
    for (int i = 0; i < step->buffers.count; i++) {
      unsigned char *use = &uses[plan->lists[step->buffers.first + i]];
      *use = (unsigned char)max_i64(*use, use_by(step));
    }
  }
}

// A variable that is prepared together with others is needed whenever one of those changes.
static void find_uses(plan_t *plan) {
  unsigned char *by_buffer = ARENA_NEW(&plan->arena, unsigned char, plan->image->buffers.count);
  note_uses(plan, plan->blocks[0].steps, by_buffer);
  for (int i = 0; i < plan->preparation_count; i++)
    if (plan->preparations[i].variables.count > 1)
      note_uses(plan, plan->preparations[i].steps, by_buffer);
  plan->uses = ARENA_NEW(&plan->arena, unsigned char, plan->image->variables.count);
  for (int i = 0; i < plan->image->variables.count; i++) {
    const image_tensor *v = &plan->variables[i];
    plan->uses[i] = v->assigned ? USE_WRITE : by_buffer[v->buffer];
    plan->assigns |= v->assigned;
  }
}

static void survey(const plan_t *plan, const image_preparation *p, plan_prepared *out) {
  out->key = p->key;
  for (int s = p->steps.first; s < p->steps.first + p->steps.count; s++) {
    const image_step *step = &plan->steps[s];
    out->use = (tensor_use)max_i64(out->use, use_by(step));
    for (int i = 0; i < step->buffers.count; i++) {
      const image_buffer *buffer = &plan->buffers[plan->lists[step->buffers.first + i]];
      if (buffer->space != SPACE_CONSTANT || buffer->bytes < IMAGE_LARGE_CONSTANT_BYTES) continue;
      out->constant = plan->blobs[buffer->offset];
      struct {
        digest key;
        uint64_t identity;
      } both = {out->key, mem_blob_identity(out->constant)};
      out->key = digest_of(&both, sizeof both);
    }
  }
}

static void detach(void *context) {
  const plan_t *plan = context;
  bool has_constants = false;
  for (int i = 0; i < plan->preparation_count; i++) {
    prepared_clear(&plan->prepared[i].own);
    has_constants |= plan->prepared[i].constant != NULL;
  }
  prepared_token_retire(plan->token);
  if (has_constants) prepared_sweep_constants();
}

void weights_attach(plan_t *plan) {
  plan->token = prepared_token_new();
  if (!plan->token) arena_fail(&plan->arena, PLAN_OUT_OF_MEMORY, "out of memory for a plan");
  arena_defer(&plan->arena, detach, plan);
  image_section section = IMAGE_ADDED(plan->image, preparations);
  bool is_older = !section.count && plan->blocks[0].prepare.count;
  plan->prepared = ARENA_NEW(&plan->arena, plan_prepared, section.count + is_older);
  plan->preparations = image_items(plan->image, section);
  plan->preparation_count = (int)section.count;
  plan->preparation_lists = plan->lists;
  if (is_older) make_one_preparation(plan);
  for (int i = 0; i < plan->preparation_count; i++)
    survey(plan, &plan->preparations[i], &plan->prepared[i]);
  find_uses(plan);
}
