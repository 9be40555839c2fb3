#include "codegen/common/launch.h"

#include "codegen/kir/form.h"

#include <string.h>

static void verify(const schedule *s, const kir_function *k) {
  int64_t *bytes = ARENA_NEW(k->arena, int64_t, k->buffers.count);
  for (int i = 0; i < k->buffers.count; i++) {
    int buffer = k->buffers.items[i];
    bytes[i] = buffer == s->status ? (1 + s->checks.count) * (int64_t)sizeof(int64_t)
                                   : s->buffers.items[buffer].place.bytes;
  }
  kir_verify(k, bytes);
}

typedef struct known_kernel {
  digest content;
  int number;
} known_kernel;

static bool has_content(const void *kernel, const void *content) {
  return memcmp(&((const known_kernel *)kernel)->content, content, sizeof(digest)) == 0;
}

static int number_of_kernel(codegen_kernels *kernels, kir_function *k, digest content) {
  uint64_t hash = hash_bytes(0, &content, sizeof content);
  const known_kernel *known = map_find(&kernels->by_content, hash, has_content, &content);
  if (known) return known->number;
  known_kernel fresh = {content, kernels->functions.count};
  map_add(k->arena, &kernels->by_content, hash, arena_copy(k->arena, &fresh, sizeof fresh));
  VEC_PUSH(k->arena, kernels->functions, k);
  return fresh.number;
}

void launch_end(generator *g, kir_function *k, bool prepare) {
  arena *a = k->arena;
  const kir_value *loop = k->current->owner;
  kir_end(k);
  if (GRADPLAN_VERIFY && !k->target->has_thread_blocks) verify(g->schedule, k);

  digest content = kir_digest(k);
  int number = number_of_kernel(g->kernels, k, content);
  sched_launch launch = {RUN_KERNEL, prepare || g->step->prepare, number,
                         loop->op == KIR_TASKS ? loop->index->constant : 1};
  launch.undoes = g->undoing;
  launch.content = content;
  VEC_EACH (buffer, k->buffers) VEC_PUSH(a, launch.buffers, *buffer);
  if (k->threads) {
    launch.tasks = min_i64(launch.tasks, KIR_MAX_BLOCKS);
    launch.threads = k->threads;
    launch.shared_bytes = (int)k->scratch_bytes;
  } else {
    g->schedule->scratch_bytes = max_i64(g->schedule->scratch_bytes, k->scratch_bytes);
  }
  VEC_PUSH(a, g->step->launches, launch);
}

int launch_workspace(generator *g, plan_dtype dtype, int64_t count, bool prepared) {
  image_space space = prepared && !g->step->prepare ? sched_prepared_space(g->block) : SPACE_ARENA;
  return sched_add_buffer(g->schedule, space, count * (int64_t)plan_dtype_size(dtype), NULL);
}

evaluation launch_evaluation(generator *g, recipe *b) {
  return evaluation_new(b, g->schedule, g->block, g->step);
}

const int *launch_partials(generator *g, int64_t parts) {
  int *partials = ARENA_NEW(g->schedule->arena, int, g->step->members.count);
  for (int i = 0; i < g->step->members.count; i++) {
    const ir_node *node = g->step->members.items[i];
    if (sched_value_of(g->block, node)->level == LEVEL_REDUCE)
      partials[i] = launch_workspace(g, ir_dtype(node), parts * ir_count(node), false);
  }
  return partials;
}

// ---- Bodies ----

void describe_members(recipe *b, const kir_index *at, void *context) {
  members_job *job = context;
  evaluation e = launch_evaluation(job->generator, b);
  evaluate_members(&e, &job->plan, at);
}

void describe_finish(recipe *b, const kir_index *at, void *context) {
  members_job *job = context;
  evaluation e = launch_evaluation(job->generator, b);
  evaluate_row_members(&e, job->plan.partials, at[0], at[1]);
}

// Where along its axis an update or a scatter puts the element of its source that is at `at`.
static kir_index indexed_place(evaluation *e, const ir_node *node, const kir_index *at) {
  int axis = (int)node->attrs->axis;
  kir_value *index = evaluate(e, node->inputs[1], at, NULL);
  if (node->op != OP_UPDATE_AT)
    return evaluate_clamped(e->recipe->k, index, ir_dim(node, axis) - 1);
  kir_index start =
      evaluate_clamped(e->recipe->k, index, ir_dim(node, axis) - ir_dim(node->inputs[2], axis));
  return kir_add_scaled(e->recipe->k, at[axis], start, 1);
}

kir_value *scatter_lands(evaluation *e, const kir_index *at) {
  kir_function *k = e->recipe->k;
  const ir_node *node = e->step->anchor;
  if (!node->attrs->drops || node->op == OP_UPDATE_AT) return NULL;
  kir_value *index = kir_convert(k, evaluate(e, node->inputs[1], at, NULL), PLAN_I64);
  kir_value *end = kir_int(k, PLAN_I64, ir_dim(node, node->attrs->axis));
  return kir_both(k, kir_binary(k, OP_LE, kir_int(k, PLAN_I64, 0), index),
                  kir_binary(k, OP_LT, index, end));
}

void describe_placing(recipe *b, const kir_index *at, void *context) {
  const placing *p = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(p->generator, b);
  const ir_node *node = p->generator->step->anchor;
  const kir_memory *out = evaluate_memory(&e, node);
  int axis = (int)node->attrs->axis;
  kir_value *x = evaluate(&e, p->source, at, NULL);

  kir_index to[PLAN_MAX_RANK];
  memcpy(to, at, (size_t)ir_rank(node) * sizeof *at);
  to[axis] = kir_plus(at[axis], p->offset);
  if (p->indexed) to[axis] = indexed_place(&e, node, at);
  kir_index offset = evaluate_offset(&e, node, to);
  ir_op combiner = ir_ops[node->op].combiner;
  if (p->indexed && combiner)
    x = recipe_math(k, combiner, x->dtype,
                    (kir_value *[]){kir_load(k, out, offset, NULL), x, NULL});
  kir_value *lands = p->indexed ? scatter_lands(&e, at) : NULL;
  if (lands) x = kir_select(k, lands, x, kir_load(k, out, offset, NULL));
  recipe_store(b, 0, out, offset, x);
}

saving saving_new(generator *g) {
  const ir_node *source = g->step->anchor->inputs[2];
  return (saving){g, launch_workspace(g, ir_dtype(source), ir_count(source), false)};
}

void describe_saving(recipe *b, const kir_index *at, void *context) {
  const saving *job = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(job->generator, b);
  const ir_node *node = e.step->anchor;
  bool back = job->generator->undoing;
  const kir_memory *whole =
                       kir_buffer(k, sched_value_of(e.block, node)->buffer, ir_dtype(node), back),
                   *saved = kir_buffer(k, job->buffer, ir_dtype(node), !back);
  kir_index to[PLAN_MAX_RANK];
  memcpy(to, at, (size_t)ir_rank(node) * sizeof *at);
  to[node->attrs->axis] = indexed_place(&e, node, at);
  kir_index in_whole = evaluate_offset(&e, node, to),
            in_saved = kir_flatten(k, at, ir_shape(node->inputs[2]));
  if (back)
    recipe_store(b, 0, whole, in_whole, kir_load(k, saved, in_saved, NULL));
  else
    recipe_store(b, 0, saved, in_saved, kir_load(k, whole, in_whole, NULL));
}
