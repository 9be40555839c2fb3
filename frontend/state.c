// States made from a graph's variables.
#include "runtime/state/state.h"
#include "frontend/record.h"

static state_variable variable_of(const ir_node *node) {
  const ir_attrs *attrs = node->attrs;
  plan_init init =
      plan_init_of((plan_init_kind)attrs->init, attrs->init_range[0], attrs->init_range[1]);
  return (state_variable){attrs->name, *node->type,
                          .values = attrs->init == PLAN_INIT_DATA ? attrs->data : NULL,
                          .init = init};
}

plan_status plan_state_extend(plan_state *state, const plan_graph *g, plan_error *err) {
  if (!state) return error_set(err, PLAN_INVALID_ARGUMENT, "state: the state is NULL");
  plan_status status = plan_graph_status(g, err);
  if (status != PLAN_OK) return status;

  size_t count = 0;
  VEC_EACH (node, g->ir.nodes) count += (*node)->op == OP_VARIABLE;
  state_variable *variables = mem_alloc(count * sizeof *variables), *next = variables;
  if (!variables) return error_out_of_memory(err, count * sizeof *variables);
  VEC_EACH (node, g->ir.nodes)
    if ((*node)->op == OP_VARIABLE) *next++ = variable_of(*node);

  status = state_extend(state, variables, count, err);
  mem_free(variables);
  return status;
}

plan_state *plan_state_new(const plan_graph *g, uint64_t seed, plan_error *err) {
  plan_state *state = state_new(NULL, seed, err);
  if (!state || !g || plan_state_extend(state, g, err) == PLAN_OK) return state;
  plan_state_free(state);
  return NULL;
}
