// Finds what a plan's runners need to know of its steps: whether they can be a graph, and which of
// them leave the variables alone.
#include "runtime/cuda/run.h"

// A graph has a node for each launch, with scans unrolled. One launch gains nothing from it, and
// very many take longer to capture, and more of the driver's memory, than replaying saves.
#define FEWEST_GRAPH_LAUNCHES 2
#define MOST_GRAPH_LAUNCHES 16384

static bool needs_host(const plan_t *plan, const image_step *step) {
  return step->kind == RUN_WHILE || step->kind == RUN_COND ||
         (step->kind == RUN_HOST && !plan->hosts[step->code].enqueue);
}

// Gives more than MOST_GRAPH_LAUNCHES for steps that can't be a graph.
static int64_t count_launches(const plan_t *plan, image_range steps) {
  const int64_t too_many = MOST_GRAPH_LAUNCHES + 1;
  int64_t count = 0;
  for (int i = 0; i < steps.count; i++) {
    const image_step *step = &plan->steps[steps.first + i];
    if (step->kind == RUN_SCAN) {
      const image_block *body = &plan->blocks[step->body[0]];
      count += count_launches(plan, body->prepare) +
               min_i64(step->count, too_many) * count_launches(plan, body->steps);
    } else {
      count += needs_host(plan, step) ? too_many : 1;
    }
  }
  return min_i64(count, too_many);
}

static const char *why_no_graph(const plan_t *plan) {
  if (plan->ranks) return "the entry runs in a group";
  int64_t launches = count_launches(plan, plan->blocks[0].steps);
  if (launches < FEWEST_GRAPH_LAUNCHES) return "the entry has too few launches";
  if (launches <= MOST_GRAPH_LAUNCHES) return NULL;
  return "the entry has too many launches, or a cond, a while or a step on the host";
}

// Variables are written for good only after the last step that can fail, by steps that list them.
static int32_t count_steps_before_writes(arena *a, const plan_t *plan) {
  bool *assigned = ARENA_NEW(a, bool, plan->image->buffers.count);
  for (int i = 0; i < plan->image->variables.count; i++)
    assigned[plan->variables[i].buffer] = plan->variables[i].assigned;
  const image_step *steps = plan->steps + plan->blocks[0].steps.first;
  int32_t before = plan->blocks[0].steps.count;
  for (int32_t i = before - 1; i >= 0 && !steps[i].checks; i--) {
    bool goes_with_next = before == i + 1 && before < plan->blocks[0].steps.count &&
                          steps[i].report == steps[before].report;
    if (goes_with_next) before = i;
    for (int j = 0; j < steps[i].buffers.count; j++)
      if (assigned[plan->lists[steps[i].buffers.first + j]]) before = i;
  }
  return before;
}

void cuda_survey_steps(plan_t *plan, cuda_plan *loaded) {
  loaded->reports_status = plan->image->checks.count > 0;
  for (const image_step *step = plan->steps; step < plan->steps + plan->image->steps.count;
       step++) {
    if (step->kind == RUN_KERNEL && step->undoes)
      loaded->undoable_end = (int32_t)(step - plan->steps) + 1;
    if (step->kind != RUN_HOST) continue;
    int64_t bytes = 0;
    for (int i = 0; i < step->buffers.count; i++)
      bytes += round_up(plan->buffers[plan->lists[step->buffers.first + i]].bytes, MEM_ALIGNMENT);
    if (needs_host(plan, step))
      loaded->host_step_bytes = max_i64(loaded->host_step_bytes, bytes);
    else
      loaded->reports_status = true;
  }
  loaded->why_no_graph = why_no_graph(plan);
  loaded->steps_before_writes = count_steps_before_writes(&plan->arena, plan);
}
