#include "codegen/common/small/small.h"

#include "codegen/common/small/control.h"
#include "codegen/kir/prune.h"

// A result of the kernel.
typedef struct delivery {
  const ir_node *port;
  place to;
  struct delivery *next; // of the same value
} delivery;

// Where `port` of the program lies in the buffer of `node`.
static place place_of(emitter *e, const small_position *position, const ir_node *port,
                      const ir_node *node) {
  kir_function *k = e->k;
  const sched_value *value = sched_value_of(e->generator->block, node);
  const plan_shape *batch = &e->kernel->batch;
  bool written = port->op == OP_OUTPUT;
  place at = {kir_buffer(k, value->buffer, ir_dtype(node), written),
              .home = written ? ++e->homes : 0};
  sched_strides(ir_shape(node), value->minor, at.strides);
  for (int i = 0; i < batch->rank; i++) {
    int axis = small_port_axis(port, i);
    kir_index lanes = kir_lanes(k, i == batch->rank - 1 ? e->kernel->lanes : 1);
    if (axis >= 0)
      at.origin = kir_add_scaled(k, at.origin, kir_add_scaled(k, position->at[i], lanes, 1),
                                 at.strides[axis] * ir_dim(port, axis));
  }
  return at;
}

// Along a batch axis that a result lacks, the first position alone writes it. NULL if it lacks
// none.
static kir_value *is_writer(const emitter *e, const small_position *position, const ir_node *port) {
  kir_value *writes = NULL;
  for (int i = 0; i < e->kernel->batch.rank; i++)
    if (small_port_axis(port, i) < 0)
      writes = kir_both(e->k, writes, kir_within(e->k, position->at[i], 0, 1));
  return writes;
}

static bool has_whole_batch(const emitter *e, const ir_node *port) {
  for (int i = 0; i < e->kernel->batch.rank; i++)
    if (small_port_axis(port, i) < 0) return false;
  return true;
}

// By the id of the value that each delivers. A loop builds a stack, or carries a large value, right
// in its result's buffer.
static delivery **plan_deliveries(emitter *e, const frame *f, const small_position *position) {
  arena *a = e->k->arena;
  const ir_nodes *members = &e->generator->step->members;
  delivery **deliveries = ARENA_NEW(a, delivery *, f->body->graph->nodes.count);
  for (int i = 1; i < members->count; i++) {
    const ir_node *port = f->body->outputs.items[members->items[i]->attrs->count],
                  *x = port->inputs[0];
    delivery d = {port, place_of(e, position, port, members->items[i]), deliveries[x->id]};
    deliveries[x->id] = arena_copy(a, &d, sizeof d);
    if (x->op != OP_RESULT || !has_whole_batch(e, port)) continue;
    tensor **results = &f->results[x->inputs[0]->id];
    if (!*results) *results = ARENA_NEW(a, tensor, x->inputs[0]->result_count);
    (*results)[x->attrs->count].at = d.to;
  }
  return deliveries;
}

static void deliver(const emitter *e, const small_position *position, const delivery *d,
                    const tensor *t) {
  kir_value *writes = is_writer(e, position, d->port);
  if (writes) kir_if(e->k, writes);
  tensor_store(e, &d->to, t);
  if (writes) kir_end(e->k);
}

void small_emit(generator *g, kir_function *k, const small_position *position) {
  emitter e = {g, k, g->step->small, position->thread, max_i64(position->threads, 1)};
  kir_hold_values(k); // or all that the positions share would be loaded ahead, and spilled
  frame f = frame_new(&e, e.kernel->body);
  for (int i = 0; i < f.body->args.count; i++) {
    const ir_node *arg = f.body->args.items[i];
    frame_set_arg(
        &e, &f, i,
        (tensor){arg->type, .at = place_of(&e, position, arg, g->step->anchor->inputs[i])});
  }
  delivery **deliveries = plan_deliveries(&e, &f, position);
  VEC_EACH (each, f.body->graph->nodes) {
    const ir_node *node = *each;
    if (node->op != OP_ARG) frame_run_node(&e, &f, node);
    for (const delivery *d = deliveries[node->id]; d; d = d->next) {

      bool is_built_there =
          node->op == OP_RESULT &&
          f.results[node->inputs[0]->id][node->attrs->count].at.home == d->to.home;
      if (!is_built_there) deliver(&e, position, d, &f.values[node->id]);
    }
  }
  while (k->current->owner->op != KIR_TASKS) kir_end(k);
  const int *uses = kir_prune(k);
  VEC_EACH (sum, e.sums) kir_contract(*sum, uses);
  kir_prune(k);
}
