// Custom ops: a C function of the caller's as a host node.
#include "frontend/transforms/transform.h"

#include "runtime/host/custom_op.h"

#include <gradplan/grad.h>

typedef struct custom_call {
  plan_graph *graph;
  const plan_custom_op *op;
  const plan_value *args;
} custom_call;

static void check_op(transform *t, const plan_custom_op *op) {
  if (USES_RESERVED(op)) transform_fail(t, PLAN_INVALID_ARGUMENT, RESERVED_MESSAGE("the op"));
  if (!op->name || !*op->name) transform_fail(t, PLAN_BAD_NAME, "the op's name is NULL or empty");
  if (!op->run || !op->results)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "op \"%s\" lacks `run` or `results`", op->name);
  if (op->result_count == 0 || op->result_count > PLAN_MAX_CUSTOM_TENSORS ||
      op->arg_count > PLAN_MAX_CUSTOM_TENSORS - op->result_count)
    transform_fail(
        t, PLAN_INVALID_ARGUMENT,
        "op \"%s\" has %zu args and %zu results, expected a result and at most %d in all", op->name,
        op->arg_count, op->result_count, PLAN_MAX_CUSTOM_TENSORS);
}

static void record_host(transform *t, void *context) {
  const custom_call *call = context;
  const plan_custom_op *op = call->op;
  check_op(t, op);
  ir_nodes args = transform_nodes(t, "args", call->args, op->arg_count);
  custom_kernel kernel = custom_kernel_of(op, args.count, (int)op->result_count);
  ir_type types[PLAN_MAX_CUSTOM_TENSORS];
  for (int i = 0; i < kernel.result_count; i++)
    types[i] = (ir_type){op->results[i].dtype, op->results[i].shape};
  ir_attrs attrs = {.name = op->name,
                    .host = {custom_kernel_run, ir_blob(t->graph, &kernel, sizeof kernel)}};
  ir_node sketch = {OP_HOST,
                    .inputs = args.items,
                    .input_count = args.count,
                    .type = types,
                    .result_count = kernel.result_count,
                    .attrs = &attrs};
  t->results = body_results(&t->scratch, ir_record(t->graph, &sketch));
}

static void record_forward(void *context, const plan_value *args, plan_value *out_results) {
  custom_call call = *(const custom_call *)context;
  call.args = args;
  transform t = {"custom", graph_of(call.graph)};
  transform_guard(&t, record_host, &call);
  transform_finish(&t, out_results, call.op->result_count);
}

plan_status plan_custom(plan_graph *g, const plan_custom_op *op, const plan_value *args,
                        plan_value *out_results) {
  if (!op) {
    ir_fail(graph_of(g), PLAN_INVALID_ARGUMENT, "custom: the op is NULL");
    return plan_graph_status(g, NULL);
  }
  custom_call call = {g, op};
  ir_graph *owner = transform_graph_of(args, op->arg_count);
  if (op->backward.record && owner == graph_of(g))
    return plan_custom_vjp(plan_function_of(record_forward, &call, op->arg_count, op->result_count),
                           op->backward, args, out_results);
  record_forward(&call, args, out_results); // which also reports args of another graph
  return plan_graph_status(g, NULL);
}
