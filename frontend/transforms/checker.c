#include "frontend/transforms/checker.h"

#include "ir/base/text.h"
#include "runtime/interp/interp.h"

#include <gradplan/state.h>
#include <stdio.h>

plan_check_options plan_check_options_default(void) {
  return (plan_check_options){plan_options_default()};
}

plan_status checker_finish(checker *c, const char *name, void (*work)(void *context), void *context,
                           plan_mismatch *out_mismatch, plan_error *err) {
  if (!out_mismatch)
    return error_set(err, PLAN_INVALID_ARGUMENT, "%s: `out_mismatch` is NULL", name);
  *out_mismatch = (plan_mismatch){0};
  const plan_check_options *options = &c->options;
  if (USES_RESERVED(options))
    return error_set(err, PLAN_INVALID_ARGUMENT, "%s: " RESERVED_MESSAGE("the options"), name);
  if (!(options->tolerance >= 0 && options->step >= 0 && options->max_elements >= 0))
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "%s: tolerance, step and max_elements must be 0 or more", name);
  if (c->feed_count && !c->feeds)
    return error_set(err, PLAN_INVALID_ARGUMENT, "%s: `feeds` is NULL", name);
  for (size_t i = 0; i < c->feed_count; i++)
    if (c->feeds[i].on_device)
      return error_set(err, PLAN_INVALID_ARGUMENT, "%s: feed %zu is not in host memory", name, i);
  if (plan_graph_status(c->graph, NULL) != PLAN_OK) return plan_graph_status(c->graph, err);

  plan_status status = PLAN_OK;
  if (arena_guard(&c->arena, work, context))
    *out_mismatch = c->mismatch;
  else
    status = error_set(err, c->arena.error.code, "%s: %s", name, c->arena.error.message);
  arena_free(&c->arena);
  return status;
}

// ---- Plans and states ----

void checker_require(checker *c, plan_status status, const plan_error *err) {
  if (status != PLAN_OK) arena_fail_with(&c->arena, err);
}

static void free_plan(void *plan) { plan_free(plan); }
static void free_state(void *state) { plan_state_free(state); }

const plan_t *checker_lower(checker *c, const plan_entry *entry, const plan_options *options) {
  plan_error err;
  checker_require(c, plan_graph_status(c->graph, &err), &err);
  plan_t *plan = plan_lower(entry, options, &err);
  if (!plan) arena_fail_with(&c->arena, &err);
  arena_defer(&c->arena, free_plan, plan);
  return plan;
}

plan_state *checker_state(checker *c, const plan_t *plan) {
  plan_error err;
  plan_state *state = c->state ? plan_state_copy(c->state, &err) : plan_state_new(NULL, 0, &err);
  if (state && plan_state_extend_for_plan(state, plan, &err) == PLAN_OK) return state;
  plan_state_free(state);
  arena_fail_with(&c->arena, &err);
}

plan_state *checker_keep(checker *c, plan_state *state) {
  arena_defer(&c->arena, free_state, state);
  return state;
}

plan_fetch checker_buffer(checker *c, plan_tensor_info info) {
  size_t bytes = (size_t)ir_type_bytes(&(ir_type){info.dtype, info.shape});
  return plan_fetch_of(info.name, info.dtype, info.shape, arena_alloc(&c->arena, bytes));
}

const plan_fetch *checker_fetches(checker *c, const plan_t *plan) {
  plan_fetch *fetches = ARENA_NEW(&c->arena, plan_fetch, plan_output_count(plan));
  for (size_t i = 0; i < plan_output_count(plan); i++)
    fetches[i] = checker_buffer(c, plan_output_info(plan, i));
  return fetches;
}

// ---- Numbers ----

void checker_report(checker *c, const char *what, const plan_shape *shape, plan_mismatch found,
                    const char *actual_source, const char *expected_source) {
  plan_shape place = *shape;
  int64_t rest = found.index;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    place.dims[axis] = rest % shape->dims[axis];
    rest /= shape->dims[axis];
  }
  text message = {.arena = &c->arena};
  text_printf(&message, "%.200s, at %s: ", what, shape_text(&place).text);
  text_number(&message, found.actual, 9);
  text_printf(&message, " %s, but ", actual_source);
  text_number(&message, found.expected, 9);
  text_printf(&message, " %s", expected_source);
  c->mismatch = found;
  c->mismatch.found = true;
  snprintf(c->mismatch.message, sizeof c->mismatch.message, "%s", text_string(&message));
}
