// Draws a graph for Graphviz, with a frame around each kernel if it has been scheduled.
#include "frontend/cli/cli.h"
#include "frontend/extract.h"
#include "frontend/lower/lower.h"
#include "passes/describe/summary.h"

#include <stdio.h>

// A graph, or a body, to draw. Its nodes are called n<number>_<id>.
typedef struct drawing {
  arena *arena;
  const ir_graph *graph;
  const sched_block *block; // its steps, if they are to be shown
  int number, *drawing_count;
} drawing;

// Graphviz takes &...; for an entity, and a whole file for Latin-1 if any of it is not UTF-8.
static void print_escaped(const char *string) {
  bool is_utf8 = text_is_utf8(string);
  for (; *string; string++) {
    if (*string == '&' || (*string & 0x80 && !is_utf8))
      printf("&#%d;", *string & 0xFF);
    else
      printf(*string == '"' || *string == '\\' ? "\\%c" : "%c", *string);
  }
}

static void draw_node(const drawing *d, const ir_node *node) {
  ir_class class = ir_class_of(node);
  printf("  n%d_%d [%slabel=\"%%%d %s", d->number, node->id,
         class == CLASS_SOURCE || class == CLASS_SINK ? "shape=ellipse, " : "", node->id,
         ir_ops[node->op].name);
  if (node->attrs->name) {
    printf("\\n");
    print_escaped(node->attrs->name);
  }
  printf("\\n%s\"];\n", class == CLASS_CONTROL ? "" : ir_type_text(node->type).text);
}

// A frame around each kernel's nodes. One that several kernels compute is drawn in the first.
static void draw_kernels(const drawing *d, bool *drawn) {
  VEC_EACH (each, d->block->steps) {
    const sched_step *step = *each;
    if (step->kind != STEP_KERNEL) continue;
    printf("  subgraph cluster_%d_%d {\n  style=filled; fillcolor=lightblue; label=\"%s%s\";\n",
           d->number, step->index, step->prepare ? "(prepare) " : "",
           summary_of_step(d->arena, d->block, step).pattern);
    VEC_EACH (node, step->covered) {
      if (!drawn[(*node)->id]) draw_node(d, *node);
      drawn[(*node)->id] = true;
    }
    printf("  }\n");
  }
}

static void draw_graph(const drawing *d);

static void draw_body(const drawing *d, const ir_node *node, int which) {
  const sched_step *step = d->block ? sched_value_of(d->block, node)->step : NULL;
  drawing body = *d;
  body.block = step ? step->bodies[which] : NULL;
  body.graph = body.block ? body.block->graph : node->attrs->body[which];
  body.number = (*d->drawing_count)++;
  printf("  subgraph cluster_%d {\n  style=dashed; label=\"body %d of %%%d\";\n", body.number,
         which, node->id);
  draw_graph(&body);
  printf("  }\n");
  ir_nodes outputs = ir_find_all(d->arena, body.graph, OP_OUTPUT);
  VEC_EACH (output, outputs)
    printf("  n%d_%d -> n%d_%d [style=dashed];\n", body.number, (*output)->id, d->number, node->id);
}

static void draw_graph(const drawing *d) {
  bool *drawn = ARENA_NEW(d->arena, bool, d->graph->nodes.count);
  if (d->block) draw_kernels(d, drawn);
  VEC_EACH (each, d->graph->nodes) {
    const ir_node *node = *each;
    if (!drawn[node->id]) draw_node(d, node);
    for (int i = 0; i < node->input_count; i++)
      printf("  n%d_%d -> n%d_%d;\n", d->number, node->inputs[i]->id, d->number, node->id);
    for (int i = 0; i < 2 && node->attrs->body[i]; i++) draw_body(d, node, i);
  }
}

void draw_stage(request *r, const plan_entry *entry, const plan_options *options, int stage,
                const char *title) {
  pass_options passes = lower_pass_options(lower_goal(options));
  ir_target target = codegen_backend_of(options->backend)->target(&r->arena, options, true);
  passes.target = &target;
  drawing d = {&r->arena, entry_extract(&r->arena, entry), .drawing_count = &(int){1}};
  if (stage >= PLAN_STAGE_PASSES) d.graph = passes_optimize(d.graph, &passes);
  if (stage == PLAN_STAGE_PLAN) {
    d.block = passes_schedule(d.graph, &passes)->blocks.items[0];
    d.graph = d.block->graph;
  }
  printf("digraph \"%s\" {\n  node [shape=box];\n", title);
  draw_graph(&d);
  printf("}\n");
}
