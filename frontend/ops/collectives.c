// The collectives, and the calls that give an entry its group.
#include "frontend/ops/call.h"
#include "runtime/collectives/group.h"

#include <math.h>

// A NaN on any rank wins. That is said here, because NCCL's maximum and minimum pass over one.
static ir_node *all_extreme(ir_op op, ir_node *x) {
  ir_node *extreme = ir_unary(op, x);
  if (!dtype_is_float(ir_dtype(x))) return extreme;
  ir_node *any_nan = ir_unary(OP_ALL_MAX, ir_binary(OP_NE, x, x));
  return ir_select(any_nan, ir_like(x, NAN), extreme);
}

plan_value plan_all_reduce(plan_value x, plan_reducer reducer) {
  static const ir_op ops[] = {OP_ALL_SUM, OP_ALL_MEAN, OP_ALL_MAX, OP_ALL_MIN};
  op_call call = OP_BEGIN("all_reduce", x);
  if (!op_require_range(call.graph, "reducer", reducer, PLAN_ALL_SUM, PLAN_ALL_MIN))
    return op_end(&call, NULL);
  ir_node *node = call.args[0];
  return op_end(&call, reducer <= PLAN_ALL_MEAN ? ir_unary(ops[reducer], node)
                                                : all_extreme(ops[reducer], node));
}

plan_value plan_broadcast(plan_value x, int32_t root) {
  op_call call = OP_BEGIN("broadcast", x);
  return op_end(&call,
                ir_apply(OP_BROADCAST, call.args[0], NULL, &(ir_attrs){.count = root}, NULL));
}

plan_value plan_rank(plan_graph *g) { return value_of(ir_own_rank(graph_of(g))); }

// ---- Entries ----

plan_data_parallel_options plan_data_parallel_options_default(void) {
  return (plan_data_parallel_options){0};
}

typedef struct joining {
  plan_entry *entry;
  plan_group *group;
  const plan_data_parallel_options *options; // NULL for collectives alone
} joining;

static void join_group(void *context) {
  const joining *job = context;
  plan_entry *entry = job->entry;
  arena *a = &entry->graph->arena;
  entry->group = NULL;
  entry->parallel = NULL;
  if (plan_group_size(job->group) == 1) return;
  entry->group = group_keep(a, job->group);
  if (!job->options) return;
  plan_data_parallel_options *options = arena_copy(a, job->options, sizeof *options);
  if (options->local_prefix) options->local_prefix = arena_strdup(a, options->local_prefix);
  entry->parallel = options;
}

static plan_status set_group(const char *op, joining job) {
  op_call call = op_begin_on(op, graph_of(job.entry ? job.entry->graph : NULL));
  if (job.options) RECORD_CHECK_OPTIONS(call.graph, job.options);
  double bucket_bytes = job.options ? (double)job.options->bucket_bytes : 0;
  if (op_require_range(call.graph, "bucket_bytes", bucket_bytes, 0, INFINITY))
    arena_guard(call.graph->arena, join_group, &job);
  return op_end_status(&call);
}

plan_status plan_data_parallel(plan_entry *entry, plan_group *group,
                               const plan_data_parallel_options *options) {
  plan_data_parallel_options chosen = options ? *options : plan_data_parallel_options_default();
  return set_group("data_parallel", (joining){entry, group, &chosen});
}

plan_status plan_entry_set_group(plan_entry *entry, plan_group *group) {
  return set_group("entry_set_group", (joining){entry, group, NULL});
}
