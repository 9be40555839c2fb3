// ONNX asks for nodes in topological order, but tools don't all write them so, and its runtimes
// sort them. So does this, and it moves no node that is in order.
#include "frontend/onnx/model.h"

// What `defined` has for a name that no node makes.
static const char from_outside;

onnx_body *onnx_body_of(const plan_onnx_model *model, const void *proto) {
  return map_get_address(&model->bodies, proto);
}

// A name that is defined twice is reported when it is converted.
static void define(arena *a, onnx_body *body, const char *name, const void *maker) {
  if (*onnx_text(name) && !map_get_name(&body->defined, name))
    map_put_name(a, &body->defined, name, (void *)maker);
}

static void add_free_names(arena *a, const onnx_body *inner, onnx_names names, onnx_names *reads) {
  VEC_EACH (name, names)
    if (!map_get_name(&inner->defined, *name)) VEC_PUSH(a, *reads, *name);
}

static onnx_body *order_graph(plan_onnx_model *model, const Onnx__GraphProto *graph);

static onnx_step step_of(plan_onnx_model *model, const Onnx__NodeProto *node) {
  arena *a = &model->arena;
  onnx_step step = {node};
  for (size_t i = 0; i < node->n_input; i++)
    if (*node->input[i]) VEC_PUSH(a, step.reads, node->input[i]);
  for (size_t i = 0; i < node->n_attribute; i++) {
    if (!node->attribute[i]->g) continue;
    const onnx_body *inner = order_graph(model, node->attribute[i]->g);
    VEC_EACH (each, inner->steps) add_free_names(a, inner, each->reads, &step.reads);
    add_free_names(a, inner, inner->results, &step.reads);
  }
  return step;
}

typedef struct visit {
  onnx_step step;
  int next_read;
  bool has_begun;
} visit;

// Depth first, so each node follows its makers. In a circle, one comes too early and is reported.
static void order_nodes(plan_onnx_model *model, onnx_body *body, Onnx__NodeProto *const *nodes,
                        size_t count) {
  arena *a = &model->arena;
  visit *visits = ARENA_NEW(a, visit, count), **path = ARENA_NEW(a, visit *, count);
  for (size_t i = 0; i < count; i++) {
    visits[i].step = step_of(model, nodes[i]);
    for (size_t k = 0; k < nodes[i]->n_output; k++)
      define(a, body, nodes[i]->output[k], &visits[i]);
  }
  for (size_t i = 0, depth = 0; i < count; i++) {
    if (!visits[i].has_begun) path[depth++] = &visits[i];
    while (depth) {
      visit *v = path[depth - 1];
      v->has_begun = true;
      if (v->next_read == v->step.reads.count) {
        VEC_PUSH(a, body->steps, v->step);
        depth--;
        continue;
      }
      void *maker = map_get_name(&body->defined, v->step.reads.items[v->next_read++]);
      if (maker && maker != &from_outside && !((visit *)maker)->has_begun) path[depth++] = maker;
    }
  }
}

static onnx_body *new_body(plan_onnx_model *model, const void *proto) {
  onnx_body *body = ARENA_NEW(&model->arena, onnx_body, 1);
  map_put_address(&model->arena, &model->bodies, proto, body);
  return body;
}

static onnx_body *order_graph(plan_onnx_model *model, const Onnx__GraphProto *graph) {
  arena *a = &model->arena;
  onnx_body *body = new_body(model, graph);
  for (size_t i = 0; i < graph->n_input; i++) define(a, body, graph->input[i]->name, &from_outside);
  for (size_t i = 0; i < graph->n_initializer; i++)
    define(a, body, graph->initializer[i]->name, &from_outside);
  for (size_t i = 0; i < graph->n_output; i++)
    VEC_PUSH(a, body->results, onnx_text(graph->output[i]->name));
  order_nodes(model, body, graph->node, graph->n_node);
  return body;
}

void onnx_order(plan_onnx_model *model) {
  model->body = order_graph(model, model->proto->graph);
  for (size_t i = 0; i < model->proto->n_functions; i++) {
    const Onnx__FunctionProto *function = model->proto->functions[i];
    onnx_body *body = new_body(model, function);
    for (size_t k = 0; k < function->n_output; k++)
      VEC_PUSH(&model->arena, body->results, function->output[k]);
    order_nodes(model, body, function->node, function->n_node);
  }
}
